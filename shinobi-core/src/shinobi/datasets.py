"""Annotations that mark a path as a strict dataset."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from shinobi.exceptions import borrowed

if TYPE_CHECKING:
    from shinobi_msv2.inspection import (
        DatasetDescriptor as DatasetDescriptor,
        DatasetStatus as DatasetStatus,
        InspectionLimits as InspectionLimits,
        inspect_casa_table as inspect_casa_table,
        inspect_dataset as inspect_dataset,
        inspect_measurement_set_v2 as inspect_measurement_set_v2,
    )
else:
    __getattr__ = borrowed(
        __name__,
        inspection="DatasetDescriptor DatasetStatus InspectionLimits inspect_casa_table"
        " inspect_dataset inspect_measurement_set_v2",
    )


class DatasetKind(StrEnum):
    """The kinds of dataset that can be declared."""

    CASA_TABLE = "casa-table"
    MEASUREMENT_SET_V2 = "measurement-set-v2"


@dataclass(frozen=True)
class DatasetType:
    """A kind of dataset, and the versioned profile that it must satisfy."""

    kind: DatasetKind
    profile: str


CasaTab = Annotated[Path, DatasetType(DatasetKind.CASA_TABLE, "casa-table/v1")]
MSv2 = Annotated[Path, DatasetType(DatasetKind.MEASUREMENT_SET_V2, "msv2-structural/v1")]
CasaTable = CasaTab
MeasurementSetV2 = MSv2


def dataset_declarations(
    model: type[BaseModel], *, error: type[Exception] = TypeError
) -> dict[str, DatasetType]:
    """Every strict dataset in `model`, by a path such as `groups.*.members[].ms`.

    Raises `error` if one path is declared as two different things.
    """
    found: dict[str, DatasetType] = {}
    for where, declared in _declarations(model, "", ()):
        if found.setdefault(where, declared) != declared:
            raise error(f"{where} is declared as both {found[where].kind} and {declared.kind}")
    return found


def dataset_fields(model: type[BaseModel]) -> dict[str, DatasetType]:
    """Another name for `dataset_declarations`."""
    return dataset_declarations(model)


def _declarations(
    annotation: Any, where: str, ancestors: tuple[type, ...]
) -> Iterator[tuple[str, DatasetType]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, DatasetType):
        yield where, annotation
    elif origin is not None:
        if isinstance(origin, type) and issubclass(origin, Mapping):
            where, arguments = f"{where}.*", arguments[1:]
        elif origin not in (Annotated, Union, UnionType):
            where += "[]"
        for argument in arguments:
            yield from _declarations(argument, where, ancestors)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in () if annotation in ancestors else annotation.model_fields.items():
            inner = f"{where}.{name}" if where else name
            for part in (field.annotation, *field.metadata):
                yield from _declarations(part, inner, (*ancestors, annotation))
