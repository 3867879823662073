"""Writing the MSv4.

xarray-ms works out all its metadata, from a stand-in table with one row for each time. The large
arrays are filled here, so that the data is read once and memory doesn't grow with it.
"""

import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray
import zarr
from casacore import tables
from xarray_ms.backend.msv2.antenna_selection import unique_antenna_names

from shinobi_msv2.standard import MAIN_COLUMNS
from shinobi_msv2.state.cells import Array, Column, Shape, Span
from shinobi_msv2.state.chunks import Chunks
from shinobi_msv2.state.codecs import LosslessProfile
from shinobi_msv2.state.grid import Batch, Part
from shinobi_msv2.state.shell import open_table

_RENAMED = {
    "DATA": "VISIBILITY",
    "CORRECTED_DATA": "VISIBILITY_CORRECTED",
    "MODEL_DATA": "VISIBILITY_MODEL",
    "WEIGHT_SPECTRUM": "WEIGHT",
    "SIGMA_SPECTRUM": "SIGMA_SPECTRUM",
}
# The column that each comes from, if that isn't a plain copy.
_COMPUTED = {
    "EFFECTIVE_INTEGRATION_TIME": "EXPOSURE",
    "INTEGRATION_TIME": "INTERVAL",
    "TIME": "TIME",
    "TIME_CENTROID": "TIME_CENTROID",
    "WEIGHT": "WEIGHT",
}
# Padding a grid that is emptier than this would take time out of all proportion to the data.
_SPARSEST, _SMALL_GRID = 64, 1 << 16


class Variable(NamedTuple):
    """An array on a grid, which takes those cells of `column` that have `shape`."""

    array: Chunks
    column: str
    shape: Shape
    #: Whether it has the very values, so that they needn't be stored anywhere else.
    is_exact: bool
    offset: float = 0

    def put(self, batch: Batch, spans: list[Span]) -> None:
        """Write one chunk. A slot with no cell is NaN, or flagged."""
        cell, dtype = self.array.cell, self.array.dtype
        extent = tuple(each.stop - each.start for each in batch.window)
        cells = extent[0] * extent[1]
        if self.is_exact and [span[:2] for span in spans] == [(cells, self.shape)]:
            chunk = spans[0].values
        else:
            blank = {"b": True, "f": np.nan, "c": complex(np.nan, np.nan)}.get(dtype.kind, 0)
            chunk = np.full((cells, *cell), blank, dtype)
            for slots, span in placed(batch, spans):
                if span.shape == self.shape:
                    values = span.values + self.offset if self.offset else span.values
                    chunk[slots] = values if self.shape == cell else values[:, None]
        self.array.write(batch.window, chunk.reshape(extent + cell))


def placed(batch: Batch, spans: list[Span]) -> Iterator[tuple[Array, Span]]:
    """Each span, with the slots of its cells."""
    start = 0
    for span in spans:
        yield batch.slots[start : start + span.rows], span
        start += span.rows


class NoPartitionError(Exception):
    """Some rows can't be put in an MSv4."""


class Writer:
    """Of the MSv4 at `path`, for `main`. `shell` lends its subtables."""

    def __init__(self, path: Path, main: Any, shell: Path, profile: LosslessProfile) -> None:
        self._path, self._main, self._shell, self._profile = path, main, shell, profile
        self._root = zarr.create_group(path, zarr_format=2, attributes={"type": "processing_set"})
        #: What xarray-ms had to assume or leave out.
        self.remarks: dict[str, None] = {}

    def add(
        self, part: Part, columns: dict[str, Column], shapes: dict[str, Shape | None], cells: int
    ) -> list[Variable]:
        """Write a partition, but for the variables returned. `shapes` are of its first row."""
        self._check(part, shapes)
        name = f"partition_{part.number:03}"
        datasets = self._metadata(part, name)
        own, first = datasets[name], int(part.rows[0])
        spectrum = own.VISIBILITY.shape[2:]
        if shapes["DATA"] != spectrum:
            raise NoPartitionError(
                f"their DATA is {shapes['DATA']}, and its subtables say {spectrum}"
            )
        # MSv4 counts from 1970, and MSv2 from 1858.
        epoch = round(float(own.time[0]) - self._main.getcell("TIME", first))
        sources = {key: each for key, each in _COMPUTED.items() if key in own}
        sources |= {"UVW": "UVW", "FLAG": "FLAG"}
        for column, shape in shapes.items():
            is_free = column.isidentifier() and column not in (*own.variables, *_RENAMED.values())
            if shape == spectrum and columns[column].dtype and (is_free or column in _RENAMED):
                sources[_RENAMED.get(column, column)] = column
        groups = own.attrs["data_groups"]
        for kind in ("CORRECTED", "MODEL"):
            if (key := f"VISIBILITY_{kind}") in sources:
                about = {"correlated_data": key, "description": f"From {kind}_DATA"}
                groups[kind.lower()] = groups["base"] | about
        self._write_small(datasets | {name: self._with_own_baselines(own, part)})
        variables = []
        for key, column in sources.items():
            like = own[key] if key in own else own["FLAG"]
            like = own["VISIBILITY"] if key.startswith("VISIBILITY") else like
            array = self._create(f"{name}/{key}", like, columns[column].dtype, part, cells)
            is_exact = _COMPUTED.get(key) != column
            shape = like.shape[2:] if is_exact else like.shape[3:]
            offset = epoch if key in ("TIME", "TIME_CENTROID") else 0
            variables.append(Variable(array, column, shape, is_exact, offset))
        return variables

    def _check(self, part: Part, shapes: dict[str, Shape | None]) -> None:
        with open_table(f"{self._shell}::ANTENNA") as antennas:
            has_strays = part.baselines.min() < 0 or part.baselines.max() >= antennas.nrows()
        size, latest = part.times * len(part.baselines), int(part.rows[-1])
        for is_so, why in (
            (not shapes.get("DATA"), "they have no DATA"),
            (has_strays, "some have antennas that ANTENNA lacks"),
            (not np.isfinite(self._main.getcell("TIME", latest)), "some have no valid TIME"),
            (not np.diff(part.slots).all(), "too many have the same time and baseline"),
            (size > max(_SPARSEST * len(part.rows), _SMALL_GRID), "few of them share a time"),
        ):
            if is_so:
                raise NoPartitionError(why)

    def _create(self, path: str, like: Any, dtype: Any, part: Part, cells: int) -> Chunks:
        self._root.create_array(
            path,
            shape=(part.times, len(part.baselines), *like.shape[2:]),
            chunks=(*part.chunk(cells), *like.shape[2:]),
            dtype=dtype,
            # xarray would mask every value that equals a fill value.
            fill_value=None,
            attributes={**like.attrs, "_ARRAY_DIMENSIONS": list(like.dims)},
            **self._profile.encoding(dtype),
        )
        return Chunks(self._path, path)

    def _metadata(self, part: Part, name: str) -> dict[str, Any]:
        """The datasets of a partition, by their paths."""
        stand_in = self._shell.with_name(f"{name}.ms")
        self._make_stand_in(part, stand_in)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                options: Any = {"auto_corrs": True, "driver_kwargs": {"ninstances": 1}}
                with xarray.open_datatree(stand_in, engine="xarray-ms:msv2", **options) as tree:
                    (top,) = tree.children.values()
                    datasets = {name: top.to_dataset()} | {
                        f"{name}/{key}": child.to_dataset(inherit=False).load()
                        for key, child in top.children.items()
                    }
            except OSError:
                raise
            except Exception as error:
                raise NoPartitionError(f"xarray-ms says: {str(error) or repr(error)}") from None
        shutil.rmtree(stand_in)
        for each in caught:
            # The stand-in has one baseline, so its grid is bound to have gaps.
            if each.category.__name__ != "IrregularBaselineGridWarning":
                self.remarks[str(each.message).replace(f"{stand_in}/", "")] = None
        base = datasets[name].attrs["data_groups"]["base"]
        # Absolute, since xradio looks for it from the partition, and xarray-ms from the root.
        base["field_and_source"] = base["field_and_source"].replace(str(top.name), f"/{name}")
        return datasets

    def _make_stand_in(self, part: Part, path: Path) -> None:
        names = sorted(MAIN_COLUMNS | {"DATA"})
        description = {name: self._main.getcoldesc(name) for name in names}
        for each in description.values():
            each.update(dataManagerType="StandardStMan", dataManagerGroup="plain", option=0)
            each.pop("shape", None)
        with (
            tables.table(str(path), description, nrow=part.times, ack=False) as table,
            self._main.selectrows(part.first_rows()) as rows,
            open_table(self._shell) as shell,
        ):
            for name in filter(table.isscalarcol, names):
                table.putcol(name, rows.getcol(name))
            for name, value in shell.getkeywords().items():
                if name == "MS_VERSION" or str(value).startswith("Table: "):
                    table.putkeyword(name, value)

    def _with_own_baselines(self, dataset: Any, part: Part) -> Any:
        """xarray-ms offers every pair of antennas, and would turn some round unconjugated."""
        with open_table(f"{self._shell}::ANTENNA") as antenna, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names = unique_antenna_names(np.array(antenna.getcol("NAME"), str))
        values = {
            "baseline_id": np.arange(len(part.baselines)),
            "baseline_antenna1_name": names[part.baselines[:, 0]],
            "baseline_antenna2_name": names[part.baselines[:, 1]],
        }
        coordinates = {
            key: ("baseline_id", each, dataset[key].attrs) for key, each in values.items()
        }
        return dataset.drop_dims("baseline_id").assign_coords(coordinates)

    def _write_small(self, datasets: dict[str, Any]) -> None:
        for path, dataset in datasets.items():
            encoding = {
                key: self._profile.encoding(v.dtype) for key, v in dataset.variables.items()
            }
            dataset.drop_encoding().to_zarr(
                self._path, group=path, zarr_format=2, consolidated=False, encoding=encoding
            )

    def finish(self) -> None:
        """Gather the metadata in one file, so that it opens quickly."""
        zarr.consolidate_metadata(self._path, zarr_format=2)
