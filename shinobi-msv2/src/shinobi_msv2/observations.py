"""A dataset at one moment: its structure, its tables and the status of their files."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from shinobi.datasets import DatasetType
from shinobi_msv2.access import ResolvedDatasetAccess
from shinobi_msv2.closure import ClosureResource, DatasetClosure, Search
from shinobi_msv2.inspection import DatasetDescriptor, Record, describe
from shinobi_msv2.metadata import Manager

STRUCTURAL_SIGNATURE_COVERAGE = (
    "MAIN row count; MAIN column, keyword and subtable names; closure membership, table files and"
    " storage managers. Cell values, keyword values and visibility data are not examined."
)
#: Every reader may write this file. The row count in it is compared by itself.
LOCK = "table.lock"


class DatasetFileObservation(Record):
    """One file of a table."""

    path: Path
    device: int
    inode: int
    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    #: A fingerprint, by which a file that is written again as it was is the same.
    content: str | None = None

    def is_same(self, other: "DatasetFileObservation") -> bool:
        """Whether it holds what `other` does, as far as can be told."""
        if self.content and other.content:
            return self.content == other.content
        status = {"inode", "size", "mtime_ns", "ctime_ns"}
        return self.model_dump(include=status) == other.model_dump(include=status)


class DatasetObservation(Record):
    """The `table_` fields are keyed by each table's first name in the closure."""

    structural_profile: Literal["msv2-structural/v1", "casa-table/v1"] = "msv2-structural/v1"
    closure_profile: Literal["msv2-dataset-closure/v1", "msv2-dataset-closure/v2"] = (
        "msv2-dataset-closure/v2"
    )
    root: Path
    descriptor: DatasetDescriptor
    closure: DatasetClosure
    files: tuple[DatasetFileObservation, ...]
    table_columns: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    table_rows: dict[str, int] = {}  # noqa: RUF012
    table_definitions: dict[str, str] = {}  # noqa: RUF012
    table_managers: dict[str, tuple[Manager, ...]] = {}  # noqa: RUF012
    #: A hash of what lies in each table's directories that no keyword leads to: an ephemeris, say.
    table_extras: dict[str, str] = {}  # noqa: RUF012

    def tables(self) -> dict[str, ClosureResource]:
        """By those names."""
        return {resource.members[0]: resource for resource in self.closure.resources}


class DatasetLifecycleSnapshot(Record):
    """A step's accesses, and what is on disk of each dataset: an observation, or nothing."""

    accesses: tuple[ResolvedDatasetAccess, ...]
    observations: tuple[DatasetObservation, ...]
    absent_roots: tuple[Path, ...] = ()

    def by_root(self) -> dict[Path, DatasetObservation | None]:
        """None stands for an absent one."""
        return dict.fromkeys(self.absent_roots) | {each.root: each for each in self.observations}


def observe(root: Path, expected: DatasetType, contents: Mapping[str, str]) -> DatasetObservation:
    """Valid or not. `contents` has the fingerprints of files, by their real paths."""
    search = Search()
    closure = search.closure(root, expected)
    tables = {each.members[0]: search.tables.read(each.path) for each in closure.resources}
    files = [
        DatasetFileObservation(
            path=table.path / name,
            device=status.st_dev,
            inode=status.st_ino,
            mode=status.st_mode,
            size=status.st_size,
            mtime_ns=status.st_mtime_ns,
            ctime_ns=status.st_ctime_ns,
            content=_content(f"{table.path}/{name}", contents),
        )
        for table in closure.resources
        for name, status in search.files[table.path].items()
        if name != LOCK
    ]
    profile: Any = expected.profile
    return DatasetObservation(
        structural_profile=profile,
        root=root,
        descriptor=describe(root, expected, search.tables),
        closure=closure,
        files=tuple(files),
        table_columns={name: tuple(table.columns) for name, table in tables.items()},
        table_rows={name: table.rows for name, table in tables.items()},
        table_definitions={name: t.definition for name, t in tables.items() if not t.parts},
        table_managers={name: tuple(table.managers) for name, table in tables.items()},
        table_extras=_extras(closure, contents),
    )


def _extras(closure: DatasetClosure, contents: Mapping[str, str]) -> dict[str, str]:
    names = {str(table.path): table.members[0] for table in closure.resources}
    found: dict[str, Any] = defaultdict(hashlib.sha256)
    for file in sorted(file for file in contents if os.path.dirname(file) not in names):
        if owner := next((names[p] for p in map(str, Path(file).parents) if p in names), None):
            found[owner].update(os.fsencode(f"{file}\0{_content(file, contents)}\0"))
    return {name: hasher.hexdigest()[:32] for name, hasher in found.items()}


def _content(path: str, contents: Mapping[str, str]) -> str | None:
    # Every opening for writing writes these again, and in a large dataset the store goes by times.
    if path.endswith(("/table.dat", "/table.info")):
        with suppress(OSError), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return contents.get(path) or contents.get(os.path.realpath(path))


def structural_signature(observation: DatasetObservation) -> str:
    """A hash of what STRUCTURAL_SIGNATURE_COVERAGE lists. A copy elsewhere has the same one."""
    main = observation.descriptor
    tables = [
        (
            os.path.relpath(table.path, observation.root),
            table.members,
            [name for name in table.table_files if name != LOCK],
            table.storage_managers,
        )
        for table in observation.closure.resources
    ]
    text = json.dumps([main.nrows, main.columns, main.keywords, main.subtables, sorted(tables)])
    return hashlib.sha256(text.encode()).hexdigest()
