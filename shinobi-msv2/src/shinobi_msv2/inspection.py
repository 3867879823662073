"""Whether a path is the kind of dataset that it is declared to be. No cell is read."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict

from shinobi.datasets import CasaTab, DatasetType, MSv2
from shinobi_msv2.metadata import NoCasacoreError, Table, TableError, Tables
from shinobi_msv2.standard import DATA_COLUMNS, MAIN_COLUMNS, SUBTABLES

MS_TYPE: DatasetType = get_args(MSv2)[1]
TABLE_TYPE: DatasetType = get_args(CasaTab)[1]


class Record(BaseModel):
    """The base of what is observed, and kept as JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class DatasetStatus(StrEnum):
    """What an inspection found."""

    MISSING_PATH = "missing-path"
    NOT_A_DIRECTORY = "not-a-directory"
    INSPECTOR_UNAVAILABLE = "inspector-unavailable"
    NOT_A_CASA_TABLE = "not-a-casa-table"
    NOT_A_MEASUREMENT_SET = "not-a-measurement-set"
    INCOMPLETE_MEASUREMENT_SET_V2 = "incomplete-measurement-set-v2"
    UNSUPPORTED = "unsupported"
    VALID = "valid"


@dataclass(frozen=True)
class InspectionLimits:
    """A table with more names than this is UNSUPPORTED. None is ever left out."""

    max_columns: int = 4096
    max_keywords: int = 4096

    def __post_init__(self) -> None:
        if min(self.max_columns, self.max_keywords) < 1:
            raise ValueError("max_columns and max_keywords must be at least 1")


class DatasetDescriptor(Record):
    """The structure of a table, and what it lacks to be what was `expected`."""

    path: Path
    expected: DatasetType
    status: DatasetStatus
    message: str
    nrows: int | None = None
    columns: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    subtables: tuple[str, ...] = ()
    missing_columns: tuple[str, ...] = ()
    missing_primary_data_columns: tuple[str, ...] = ()
    missing_subtables: tuple[str, ...] = ()
    unreadable_subtables: tuple[str, ...] = ()
    missing_subtable_columns: dict[str, tuple[str, ...]] = {}
    unsupported_features: tuple[str, ...] = ()

    @property
    def valid(self) -> bool:
        """Whether it is what was expected."""
        return self.status is DatasetStatus.VALID


def inspect_dataset(
    path: str | Path, expected: DatasetType = MS_TYPE, *, limits: InspectionLimits | None = None
) -> DatasetDescriptor:
    """Look at the table at `path`. A bad one gives a status, never an exception."""
    return describe(Path(path), expected, Tables(), limits)


def inspect_casa_table(
    path: str | Path, *, limits: InspectionLimits | None = None
) -> DatasetDescriptor:
    """`inspect_dataset`, for a `CasaTab`."""
    return inspect_dataset(path, TABLE_TYPE, limits=limits)


def inspect_measurement_set_v2(
    path: str | Path, *, limits: InspectionLimits | None = None
) -> DatasetDescriptor:
    """`inspect_dataset`, for an `MSv2`."""
    return inspect_dataset(path, MS_TYPE, limits=limits)


def describe(
    path: Path, expected: DatasetType, tables: Tables, limits: InspectionLimits | None = None
) -> DatasetDescriptor:
    """`inspect_dataset`, with the tables that have been read already."""

    def found(status: DatasetStatus, message: str, **more: Any) -> DatasetDescriptor:
        if status is DatasetStatus.UNSUPPORTED:
            more["unsupported_features"] = (message,)
        return DatasetDescriptor(
            path=path, expected=expected, status=status, message=message, **more
        )

    if expected not in (MS_TYPE, TABLE_TYPE):
        return found(DatasetStatus.UNSUPPORTED, f"{expected.profile!r} is no known profile")
    if not os.path.exists(path):
        return found(DatasetStatus.MISSING_PATH, "it doesn't exist")
    if not os.path.isdir(path):
        return found(DatasetStatus.NOT_A_DIRECTORY, "it is a file, and a table is a directory")
    try:
        table = tables.read(path)
    except NoCasacoreError as error:
        return found(DatasetStatus.INSPECTOR_UNAVAILABLE, f"it can't be inspected: {error}")
    except TableError as error:
        return found(DatasetStatus.NOT_A_CASA_TABLE, f"it can't be opened as a table: {error}")
    limits = limits or InspectionLimits()
    for kind, limit in (("columns", limits.max_columns), ("keywords", limits.max_keywords)):
        if (count := len(getattr(table, kind))) > limit:
            return found(DatasetStatus.UNSUPPORTED, f"it has {count} {kind}, over max_{kind}")
    names = {"columns": table.columns, "keywords": table.keywords, "subtables": sorted(table.links)}
    if expected == TABLE_TYPE:
        return found(DatasetStatus.VALID, "it is a casacore table", nrows=table.rows, **names)
    status, message, lacks = _as_measurement_set(table, tables)
    return found(status, message, nrows=table.rows, **names, **lacks)


def _as_measurement_set(table: Table, tables: Tables) -> tuple[DatasetStatus, str, dict[str, Any]]:
    if table.version is None:
        return DatasetStatus.NOT_A_MEASUREMENT_SET, "it is a table with no MS_VERSION keyword", {}
    if table.version not in ("2", "2.0"):
        return DatasetStatus.UNSUPPORTED, f"its MS_VERSION is {table.version}, not 2", {}
    unreadable, incomplete = [], {}
    for name in sorted(SUBTABLES.keys() & table.links.keys()):
        try:
            if absent := SUBTABLES[name].difference(tables.read(table.links[name]).columns):
                incomplete[name] = sorted(absent)
        except TableError:
            unreadable.append(name)
    columns = sorted(MAIN_COLUMNS.difference(table.columns))
    data = DATA_COLUMNS if set(DATA_COLUMNS).isdisjoint(table.columns) else ()
    subtables = sorted(SUBTABLES.keys() - table.links.keys())
    wordings = [
        ("it lacks the columns {}", columns),
        ("it has none of the columns {}", data),
        ("it lacks the subtables {}", subtables),
        ("its subtables {} can't be opened", unreadable),
        *((f"its {name} lacks the columns {{}}", absent) for name, absent in incomplete.items()),
    ]
    if problems := [wording.format(", ".join(names)) for wording, names in wordings if names]:
        lacks = {
            "missing_columns": columns,
            "missing_primary_data_columns": data,
            "missing_subtables": subtables,
            "unreadable_subtables": unreadable,
            "missing_subtable_columns": incomplete,
        }
        return DatasetStatus.INCOMPLETE_MEASUREMENT_SET_V2, "; ".join(problems), lacks
    return DatasetStatus.VALID, "it is a Measurement Set of version 2", {}
