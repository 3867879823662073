"""Rounding the arrays of an MSv4, and checking how far they moved."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import BitRound

from shinobi.exceptions import unknown
from shinobi.store.dataset import Meters
from shinobi_msv2.state.cells import Array
from shinobi_msv2.state.codecs import LosslessProfile
from shinobi_msv2.state.pack import in_threads
from shinobi_msv2.state.policy import PrecisionPolicy
from shinobi_msv2.state.records import StateError
from shinobi_msv2.state.shelf import files_in

# Rounding leaves whole bytes zero, which compress only once they are side by side.
_ROUNDED = LosslessProfile(codec="blosc-zstd", shuffle="byte")


def chosen_arrays(msv4: Path, policy: PrecisionPolicy) -> dict[str, Any]:
    """Those that `policy` names, by their paths."""
    members = zarr.open_group(msv4, mode="r").members(max_depth=None)
    arrays = {path: each for path, each in members if isinstance(each, zarr.Array)}
    chosen = {}
    for name in policy.arrays:
        paths = [path for path in arrays if name in (path, path.partition("/")[2])]
        if not paths:
            floats = [path for path, each in arrays.items() if each.dtype.kind in "fc"]
            known = floats if "/" in name else {path.partition("/")[2] for path in floats}
            raise StateError(
                "invalid-argument", unknown("array", name, sorted(known), "in the MSv4")
            )
        for path in paths:
            if arrays[path].dtype.kind not in "fc":
                problem = f"{path} holds {arrays[path].dtype}, and only floats can be rounded"
                raise StateError("invalid-argument", problem)
            chosen[path] = arrays[path]
    return dict(sorted(chosen.items()))


def _numbers(array: Any, chunk: tuple[int, ...]) -> Array:
    """A complex value is two."""
    values = np.ascontiguousarray(array.blocks[chunk])
    return values.view(values.real.dtype)


def _each_chunk(work: Any, arrays: dict[str, Any], doing: str, meters: Meters) -> Iterator[Any]:
    meter = meters(doing, sum(array.nbytes for array in arrays.values()))
    for path, array in arrays.items():
        results: Any = in_threads(partial(work, path, at) for at in np.ndindex(array.cdata_shape))
        with closing(results):
            for result in results:
                meter(array.nbytes // array.nchunks)
                yield path, result


def derive(exact: Path, rounded: Path, policy: PrecisionPolicy, meters: Meters) -> None:
    """Copy the MSv4 `exact`, rounding as it goes."""
    arrays, copies = chosen_arrays(exact, policy), {}
    others = {n: (exact / n).stat().st_size for n in files_in(exact) if is_kept(n, arrays)}
    meter = meters("copying", sum(others.values()))
    for name, size in others.items():
        (rounded / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(exact / name, rounded / name)
        meter(size)
    for path, array in arrays.items():
        copies[path] = zarr.create_array(
            rounded / path,
            shape=array.shape,
            chunks=array.chunks,
            dtype=array.dtype,
            fill_value=array.fill_value,
            attributes={**array.attrs, "precision_policy": policy.model_dump(mode="json")},
            config={"write_empty_chunks": True},
            zarr_format=2,
            **_ROUNDED.encoding(array.dtype),
        )

    def round_chunk(path: str, chunk: tuple[int, ...]) -> None:
        numbers = _numbers(arrays[path], chunk)
        bits = min(policy.keep_bits, np.finfo(numbers.dtype).nmant)
        result = BitRound(bits).encode(numbers).view(numbers.dtype).reshape(numbers.shape)
        # Rounding would turn some NaNs into numbers, and the very largest numbers into infinities.
        np.copyto(result, numbers, where=~(np.isfinite(numbers) & np.isfinite(result)))
        copies[path].blocks[chunk] = result.view(arrays[path].dtype)

    for _ in _each_chunk(round_chunk, arrays, "rounding", meters):
        pass
    zarr.consolidate_metadata(rounded, zarr_format=2)


def is_kept(file: str, arrays: dict[str, Any]) -> bool:
    """Whether that file of an MSv4 stays as it is when `arrays` are rounded."""
    return file != ".zmetadata" and file.rpartition("/")[0] not in arrays


def largest_errors(
    exact: Path, rounded: Path, policy: PrecisionPolicy, meters: Meters
) -> dict[str, float]:
    """For each rounded array. Raises StateError if any number is out of tolerance."""
    arrays, copies = chosen_arrays(exact, policy), chosen_arrays(rounded, policy)

    def compare(path: str, chunk: tuple[int, ...]) -> float:
        before, after = (_numbers(each[path], chunk).reshape(-1) for each in (arrays, copies))
        bits, largest = f"u{before.itemsize}", 0.0
        # In slices, since doubles take room.
        for start in range(0, len(before), 1 << 16):
            old, new = before[start : start + (1 << 16)], after[start : start + (1 << 16)]
            moved = old.view(bits) != new.view(bits)
            old, new = old[moved].astype(float), new[moved].astype(float)
            errors = np.abs(new - old)
            fits = np.isfinite(old) & (errors <= policy.atol + policy.rtol * np.abs(old))
            if not fits.all():
                raise _out_of_tolerance(path, old[~fits][0], new[~fits][0], policy)
            largest = max(largest, float(errors.max(initial=0)))
        return largest

    found = dict.fromkeys(arrays, 0.0)
    for path, error in _each_chunk(compare, arrays, "comparing", meters):
        found[path] = max(found[path], error)
    return found


def _out_of_tolerance(path: str, old: float, new: float, policy: PrecisionPolicy) -> StateError:
    return StateError(
        "out-of-tolerance",
        f"{old:.9g} in {path} becomes {new:.9g}, which is beyond atol {policy.atol:g} + rtol"
        f" {policy.rtol:g}; keep more bits, or allow more: {policy.keep_bits} bits need an rtol of"
        f" {2.0 ** -(policy.keep_bits + 1)!r}",
        details={"array": path},
    )
