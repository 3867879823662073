"""All the tables that a dataset consists of, wherever they are."""

import errno
import os
import stat
from collections import deque
from enum import StrEnum
from pathlib import Path
from typing import Any

from shinobi.datasets import DatasetType
from shinobi_msv2.inspection import MS_TYPE, Record, describe
from shinobi_msv2.metadata import NoCasacoreError, Table, TableError, Tables

MAIN = "MAIN"


class ClosureStatus(StrEnum):
    """How the search for a dataset's tables ended."""

    VALID = "valid"
    INVALID_ROOT = "invalid-root"
    MISSING_RESOURCE = "missing-resource"
    UNREADABLE_RESOURCE = "unreadable-resource"
    DANGLING_REFERENCE = "dangling-reference"
    CYCLIC_REFERENCE = "cyclic-reference"
    ESCAPED_NAMESPACE = "escaped-namespace"
    CHANGED_DURING_RESOLUTION = "changed-during-resolution"
    UNSUPPORTED = "unsupported"


class ClosureRequirement(StrEnum):
    """Something that an operation must do for the dataset to stay whole."""

    TABLE_MEMBERS = "table-members"
    PRESERVE_NAMESPACE_PATHS = "preserve-namespace-paths"
    REWRITE_KEYWORD_REFERENCES = "rewrite-keyword-references"


class ClosureCapabilities(Record):
    """The requirements of each operation."""

    copy_requirements: tuple[ClosureRequirement, ...]
    mount_requirements: tuple[ClosureRequirement, ...]
    stage_requirements: tuple[ClosureRequirement, ...]
    materialize_requirements: tuple[ClosureRequirement, ...]
    restore_requirements: tuple[ClosureRequirement, ...]


class ClosureResource(Record):
    """One table, by its real path.

    Its `members` are its names in the dataset: "MAIN", "FIELD", "FIELD/EPHEM0", or "MAIN[0]" for
    the first table that holds rows of a reference table or a multi-MS.
    """

    path: Path
    namespace_path: Path
    members: tuple[str, ...]
    table_files: tuple[str, ...]
    external_to_root: bool
    storage_managers: tuple[str, ...]


class DatasetClosure(Record):
    """The tables of a dataset, the main one first. There are none unless it is `valid`."""

    profile: str = "msv2-dataset-closure/v2"
    requested_root: Path
    storage_namespace: Path
    root: Path | None = None
    status: ClosureStatus
    message: str
    resources: tuple[ClosureResource, ...] = ()
    capabilities: ClosureCapabilities | None = None
    unsupported_features: tuple[str, ...] = ()

    @property
    def valid(self) -> bool:
        """Whether every table was found, and can be read."""
        return self.status is ClosureStatus.VALID


def resolve_dataset_closure(
    path: str | Path,
    *,
    storage_namespace: str | Path,
    max_resources: int = 32,
    max_entries_per_resource: int = 100000,
) -> DatasetClosure:
    """Find the tables of the Measurement Set at `path`, which must all be in `storage_namespace`.

    The answer holds only while nobody writes the dataset.
    """
    if min(max_resources, max_entries_per_resource) < 1:
        raise ValueError("max_resources and max_entries_per_resource must be at least 1")
    search = Search(storage_namespace, max_resources, max_entries_per_resource)
    return search.closure(path, MS_TYPE)


class _StopError(Exception):
    def __init__(self, status: ClosureStatus, message: str) -> None:
        self.status, self.message = status, message


class Search:
    """One resolution. Afterwards, `tables` has the metadata of each resource."""

    def __init__(
        self,
        namespace: str | Path = "/",
        max_resources: int = 100000,
        max_entries: int = 100000,
    ) -> None:
        self.tables = Tables()
        self._namespace = Path(os.path.realpath(namespace))
        self._max_resources, self._max_entries = max_resources, max_entries
        self._members: dict[Path, list[str]] = {}
        #: The status of each table's files, from just before it was read.
        self.files: dict[Path, dict[str, os.stat_result]] = {}

    def closure(self, path: str | Path, expected: DatasetType) -> DatasetClosure:
        """That of the dataset at `path`."""
        found: dict[str, Any] = {"requested_root": path, "storage_namespace": self._namespace}
        try:
            root = self._locate(path, "it", ClosureStatus.MISSING_RESOURCE)
            found["root"] = root
            if not os.path.isfile(root / "table.dat"):
                raise _StopError(ClosureStatus.INVALID_ROOT, "it is no table: it has no table.dat")
            try:
                self._walk(root)
            finally:
                # A write under our feet is also the likeliest cause of any other trouble.
                self._confirm()
            if not (descriptor := describe(root, expected, self.tables)).valid:
                raise _StopError(ClosureStatus.INVALID_ROOT, descriptor.message)
        except _StopError as stop:
            features = [stop.message] if stop.status is ClosureStatus.UNSUPPORTED else []
            found.update(status=stop.status, message=stop.message, unsupported_features=features)
            return DatasetClosure(**found)
        return DatasetClosure(
            **found,
            status=ClosureStatus.VALID,
            message=f"it has {len(self._members)} tables",
            resources=tuple(self._resource(each, root) for each in self._members),
            capabilities=_capabilities(),
        )

    def _walk(self, root: Path) -> None:
        unvisited = deque[tuple[str, str, tuple[Path, ...]]]([(MAIN, str(root), ())])
        while unvisited:
            member, link, above = unvisited.popleft()
            what = f"its table {member}"
            path = self._locate(link, what, ClosureStatus.DANGLING_REFERENCE)
            if path in above:
                raise _StopError(ClosureStatus.CYCLIC_REFERENCE, f"{what} leads back to {path}")
            if path in self._members:
                self._members[path].append(member)
                continue
            self._members[path] = [member]
            if len(self._members) > self._max_resources:
                problem = f"it has more than {self._max_resources} tables (max_resources)"
                raise _StopError(ClosureStatus.UNSUPPORTED, problem)
            table = self._read(path, what)
            prefix = "" if member == MAIN else f"{member}/"
            # A view, such as SORTED_TABLE, shows the keywords of the table that it is a view of.
            links = sorted(table.links.items()) if member == MAIN or not table.parts else ()
            unvisited += ((prefix + name, to, (*above, path)) for name, to in links)
            parts = (part for part in table.parts if Path(os.path.realpath(part)) not in above)
            unvisited += ((f"{member}[{n}]", part, ()) for n, part in enumerate(parts))

    def _locate(self, path: str | Path, what: str, if_missing: ClosureStatus) -> Path:
        try:
            real = Path(os.path.realpath(path, strict=True))
        except OSError as error:
            by_cause = {
                errno.ELOOP: ClosureStatus.CYCLIC_REFERENCE,
                errno.EACCES: ClosureStatus.UNREADABLE_RESOURCE,
            }
            status = by_cause.get(error.errno or 0, if_missing)
            raise _StopError(status, f"{what} can't be found at {path}: {error.strerror}") from None
        if not real.is_relative_to(self._namespace):
            problem = f"{what} is at {real}, outside {self._namespace}"
            raise _StopError(ClosureStatus.ESCAPED_NAMESPACE, problem)
        return real

    def _read(self, path: Path, what: str) -> Table:
        try:
            self.files[path] = self._list(path)
            table = self.tables.read(path)
        except NoCasacoreError as error:
            raise _StopError(ClosureStatus.UNSUPPORTED, f"it can't be read: {error}") from None
        except (OSError, TableError) as error:
            problem = f"{what} at {path} can't be read: {error}"
            raise _StopError(ClosureStatus.UNREADABLE_RESOURCE, problem) from None
        for manager in table.managers:
            if manager.kind.startswith("Forward"):
                problem = f"{what} takes columns from another table, by {manager.kind}"
                raise _StopError(ClosureStatus.UNSUPPORTED, problem)
        return table

    def _list(self, table: Path) -> dict[str, os.stat_result]:
        names = os.listdir(table)
        if len(names) > self._max_entries:
            problem = (
                f"{table} has more than {self._max_entries} entries (max_entries_per_resource)"
            )
            raise _StopError(ClosureStatus.UNSUPPORTED, problem)
        files = {}
        for name in sorted(name for name in names if not name.startswith(".nfs")):
            status = os.lstat(path := f"{table}/{name}")
            if stat.S_ISLNK(status.st_mode):
                what = f"its link {name}"
                status = self._locate(path, what, ClosureStatus.DANGLING_REFERENCE).stat()
            if stat.S_ISREG(status.st_mode):
                files[name] = status
            elif not stat.S_ISDIR(status.st_mode):
                raise _StopError(ClosureStatus.UNSUPPORTED, f"{path} is a pipe, socket or device")
        return files

    def _confirm(self) -> None:
        for table, before in self.files.items():
            try:
                is_same = _stamps(self._list(table)) == _stamps(before)
            except OSError:
                is_same = False
            if not is_same:
                problem = f"{table} changed while it was being read"
                raise _StopError(ClosureStatus.CHANGED_DURING_RESOLUTION, problem)

    def _resource(self, path: Path, root: Path) -> ClosureResource:
        return ClosureResource(
            path=path,
            namespace_path=path.relative_to(self._namespace),
            members=tuple(self._members[path]),
            table_files=tuple(self.files[path]),
            external_to_root=not path.is_relative_to(root),
            storage_managers=tuple(sorted({m.kind for m in self.tables.read(path).managers})),
        )


def _stamps(files: dict[str, os.stat_result]) -> dict[str, tuple[int, ...]]:
    # Every reader may write table.lock.
    return {n: (s.st_ino, s.st_size, s.st_ctime_ns) for n, s in files.items() if n != "table.lock"}


def _capabilities() -> ClosureCapabilities:
    whole = ClosureRequirement.TABLE_MEMBERS
    in_place = (whole, ClosureRequirement.PRESERVE_NAMESPACE_PATHS)
    return ClosureCapabilities(
        copy_requirements=in_place,
        mount_requirements=in_place,
        stage_requirements=in_place,
        materialize_requirements=(whole, ClosureRequirement.REWRITE_KEYWORD_REFERENCES),
        restore_requirements=in_place,
    )
