"""What of the host a step must see, for any runtime that hides the rest."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shinobi.backends.jobs import Mount
from shinobi.exceptions import BackendError
from shinobi.schema.paths import declared_output_dirs, readonly_path_fields
from shinobi.schema.scope import Scope
from shinobi.schema.templates import paths_in

# Mounting one of these would hide the image's own.
_SYSTEM = re.compile(r"/(usr/(local/)?)?(s?bin|lib\w*|share|etc|dev|proc|sys|var|opt|usr|local)?")
_TEXT = re.compile(rb"\x00\x00(..)(?=((?:\./|/)[^\x00-\x1f]+))", re.DOTALL)
_MAX_METADATA = 16 << 20


def mounts_for(
    scope: Scope,
    inputs: Mapping[str, Any],
    cwd: str,
    more: Iterable[tuple[str, bool]] = (),
    dataset_plan: Any = None,
) -> list[Mount]:
    """Those for a step that runs in `cwd`: parents first, and none that another makes needless.

    `more` are further paths, each with whether it may be written. The mounts of a
    `dataset_plan` have the last word.
    """
    read_only = readonly_path_fields(scope.inputs_model, scope.field_meta)
    read_only |= {a.field for a in scope.dataset_accesses if a.mode == "read"}
    read_only -= {a.field for a in scope.dataset_accesses if a.mode != "read"}
    needs = _Needs()
    needs.directory(cwd, writable=True)
    for name, value in inputs.items():
        meta = scope.match_pattern(name)
        writable = name not in read_only and not (meta and meta.writable is False)
        for path in paths_in(value):
            needs.path(os.path.join(cwd, path), writable)
    for other, writable in more:
        needs.path(os.path.join(cwd, other), writable)
    for directory, _ in declared_output_dirs(scope, inputs):
        needs.directory(os.path.join(cwd, directory), writable=True)
    for mount in dataset_plan.mounts if dataset_plan else ():
        needs.fix(str(mount.source), mount.writable)
    return needs.merged()


class _Needs:
    def __init__(self) -> None:
        self._modes: dict[str, bool] = {}
        #: The paths that were asked for themselves. They stay read-only in a writable directory.
        self._inputs: dict[str, bool] = {}
        self._links: set[str] = set()

    def directory(self, path: str, *, writable: bool) -> None:
        real = self._resolve(path)
        if os.path.isdir(real) and _SYSTEM.fullmatch(real):
            raise BackendError(f"{real} can't be mounted over the image's own; use a subdirectory")
        if os.path.exists(real):
            self._modes[real] = self._modes.get(real, False) or writable

    def path(self, path: str, writable: bool) -> None:
        """An input, with the directory around it, where tools put such as `.flagversions`."""
        real = self._resolve(path)
        if self._inputs.get(real) in (True, writable) or re.match(r"/(dev|proc|sys)/", real):
            return
        self._inputs[real] = writable
        parent, home = os.path.dirname(real), os.path.realpath(os.path.expanduser("~"))
        is_too_wide = _SYSTEM.fullmatch(parent) or Path(home).is_relative_to(parent)
        if is_too_wide and (os.path.exists(real) or not writable):
            for each in (real, f"{real}.flagversions"):
                self.directory(each, writable=writable)
        else:
            self.directory(parent, writable=writable)
        for part in _parts_elsewhere(real):
            if not Path(os.path.realpath(part)).is_relative_to(real):
                self.path(part, writable)

    def fix(self, path: str, writable: bool) -> None:
        """Likewise, whatever else has been asked of it."""
        self.path(path, writable)
        self._inputs[self._resolve(path)] = writable

    def _resolve(self, path: str, depth: int = 0) -> str:
        """Its real path. Each link on the way is noted, since it must work inside too."""
        real = "/"
        for name in Path(path).parts[1:]:
            real = os.path.dirname(real) if name == ".." else os.path.join(real, name)
            if depth < 40 and os.path.islink(real):
                self._links.add(real)
                target = os.path.join(os.path.dirname(real), os.readlink(real))
                real = self._resolve(target, depth + 1)
        return real

    def merged(self) -> list[Mount]:
        modes = dict(self._modes)
        for path in self._modes:
            # Read-only was only asked of what is in it.
            modes[path] |= any(self._modes.get(str(above)) for above in Path(path).parents)
        modes |= {
            p: False for p, writable in self._inputs.items() if not writable and os.path.exists(p)
        }
        mounts: dict[str, Mount] = {}
        for path in sorted(modes):
            around = _around(path, mounts)
            if around is None or around.writable != modes[path]:
                mounts[path] = Mount(path, path, modes[path])
        real_mounts = dict(mounts)
        for link in sorted(self._links):
            if _around(link, mounts) is None:
                mounts |= {mount.target: mount for mount in _aliases(link, real_mounts)}
        return sorted(mounts.values(), key=lambda mount: mount.target)


def _around(path: str, mounts: Mapping[str, Mount]) -> Mount | None:
    return next((mounts[p] for p in map(str, Path(path).parents) if p in mounts), None)


def _aliases(link: str, mounts: Mapping[str, Mount]) -> Iterator[Mount]:
    """A link that isn't itself mounted is stood in for by mounts of what it leads to."""
    real = os.path.realpath(link)
    if real not in mounts and (around := _around(real, mounts)) and os.path.exists(real):
        yield Mount(real, link, around.writable)
    for path, mount in mounts.items():
        if Path(path).is_relative_to(real):
            yield mount._replace(target=link + path.removeprefix(real))


def _parts_elsewhere(path: str) -> Iterator[str]:
    """For a casacore table: its links, and the tables that it and its subtables refer to."""
    if not os.path.isfile(f"{path}/table.dat"):
        return
    for entry in os.scandir(path):
        if entry.is_symlink():
            yield entry.path
        elif entry.is_dir():
            yield from _parts_elsewhere(entry.path)
    with open(f"{path}/table.dat", "rb") as file:
        metadata = file.read(_MAX_METADATA)
    # Names are stored after their length. "././x" is inside the table, and "./x" beside it.
    for length, text in _TEXT.findall(metadata):
        name = os.fsdecode(text[: int.from_bytes(length)])
        table = os.path.join(path if name.startswith("././") else os.path.dirname(path), name)
        if os.path.isfile(f"{table}/table.dat"):
            yield table
