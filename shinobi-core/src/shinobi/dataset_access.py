"""What a step declares that it does to a dataset."""

import re
from collections.abc import Mapping
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, NonNegativeInt, field_validator, model_validator

from shinobi.declaration import Declaration
from shinobi.exceptions import borrowed

if TYPE_CHECKING:
    from shinobi_msv2.access import (
        DatasetAddress as DatasetAddress,
        DatasetFallback as DatasetFallback,
        ResolvedDatasetAccess as ResolvedDatasetAccess,
        resolve_scope_dataset_accesses as resolve_scope_dataset_accesses,
    )
    from shinobi_msv2.planning import (
        RecipeAccessPlan as RecipeAccessPlan,
        plan_recipe_accesses as plan_recipe_accesses,
    )
else:
    __getattr__ = borrowed(
        __name__,
        access="DatasetAddress DatasetFallback ResolvedDatasetAccess"
        " resolve_scope_dataset_accesses",
        planning="RecipeAccessPlan plan_recipe_accesses",
    )


class DatasetMode(StrEnum):
    """How a step uses a dataset."""

    READ = "read"
    WRITE = "write"
    CREATE = "create"


class DatasetTable(StrEnum):
    """The standard tables of a Measurement Set."""

    MAIN = "MAIN"
    ANTENNA = "ANTENNA"
    DATA_DESCRIPTION = "DATA_DESCRIPTION"
    DOPPLER = "DOPPLER"
    FEED = "FEED"
    FIELD = "FIELD"
    FLAG_CMD = "FLAG_CMD"
    FREQ_OFFSET = "FREQ_OFFSET"
    HISTORY = "HISTORY"
    OBSERVATION = "OBSERVATION"
    POINTING = "POINTING"
    POLARIZATION = "POLARIZATION"
    PROCESSOR = "PROCESSOR"
    SOURCE = "SOURCE"
    SPECTRAL_WINDOW = "SPECTRAL_WINDOW"
    STATE = "STATE"
    SYSCAL = "SYSCAL"
    WEATHER = "WEATHER"


class DatasetColumns(Declaration):
    """The columns that a step uses. A name may hold an input of the step: "MODEL_{suffix}"."""

    model_config = ConfigDict(frozen=True)

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    create: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()

    @field_validator("*")
    @classmethod
    def _check_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not re.fullmatch(r"(?:[^\s{}]|\{[A-Za-z_]\w*\})+", name):
                raise ValueError(f"{name!r} is not a column name or a plain {{input}} template")
        return names

    def inputs(self) -> list[str]:
        """The inputs that its names hold."""
        return re.findall(r"\{(\w+)\}", " ".join(name for _, names in self for name in names))

    def filled(self, values: Mapping[str, Any]) -> Self | None:
        """With those inputs' values; None if one has none. A list gives a name for each item."""
        items = {name: values.get(name) for name in self.inputs()}
        lists = {n: v if isinstance(v, list | tuple) else [v] for n, v in items.items()}
        if not all(isinstance(v, str | int) and v != "" for each in lists.values() for v in each):
            return None

        def names_for(template: str) -> list[str]:
            used = [name for name in lists if f"{{{name}}}" in template]
            choices = product(*(lists[name] for name in used))
            return [template.format_map(dict(zip(used, each, strict=True))) for each in choices]

        update = {use: tuple(n for t in names for n in names_for(t)) for use, names in self}
        return self.model_copy(update=update)


class DatasetSelection(Declaration):
    """The rows that a step uses: half-open row ranges, and sets of ids."""

    model_config = ConfigDict(frozen=True)

    row_ranges: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    data_description_ids: tuple[NonNegativeInt, ...] = ()
    field_ids: tuple[NonNegativeInt, ...] = ()
    observation_ids: tuple[NonNegativeInt, ...] = ()
    scan_numbers: tuple[NonNegativeInt, ...] = ()
    array_ids: tuple[NonNegativeInt, ...] = ()

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for start, stop in self.row_ranges:
            if stop <= start:
                raise ValueError(f"the row range ({start}, {stop}) must stop after it starts")
        return self


class DatasetAccess(Declaration):
    """The contract between a step and the dataset in its input or output `field`."""

    model_config = ConfigDict(frozen=True)

    field: str
    mode: DatasetMode
    table: DatasetTable = DatasetTable.MAIN
    columns: DatasetColumns | None = None
    selection: DatasetSelection | None = None
    allow_row_count_change: bool = False
    allow_schema_change: bool = False
    allow_keyword_change: bool = False
    allow_subtable_change: tuple[str, ...] = ()
    allow_present_subtable_rewrite: bool = False
    #: Whether other readers must keep away too.
    exclusive: bool = False
    root_field: str | None = None
    reservation: Path | None = None

    @model_validator(mode="after")
    def _check_permissions(self) -> Self:
        columns = self.columns or DatasetColumns()
        reshapes = columns.create or columns.remove
        if self.mode is DatasetMode.READ:
            granted = [name for name, value in self if name.startswith("allow_") and value]
            if granted or reshapes or columns.write:
                asked = granted[0] if granted else "columns to write, create or remove"
                raise ValueError(f"a read access can't have {asked}; use mode='write'")
        elif self.mode is DatasetMode.WRITE and reshapes and not self.allow_schema_change:
            raise ValueError("creating or removing columns needs allow_schema_change=True")
        return self
