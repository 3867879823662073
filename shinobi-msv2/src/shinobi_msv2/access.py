"""What a step declares of its strict datasets, resolved against its values."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from shinobi.dataset_access import DatasetAccess, DatasetMode, DatasetTable
from shinobi.datasets import DatasetType, dataset_declarations
from shinobi.exceptions import DatasetAccessError, unknown
from shinobi.schema.params import Mutability
from shinobi.schema.paths import declared_output, mutated_path_fields, readonly_path_fields
from shinobi.schema.scope import Scope
from shinobi.schema.templates import Unknown, leaves
from shinobi_msv2.closure import ClosureStatus, Search
from shinobi_msv2.inspection import MS_TYPE, Record


class DatasetFallback(StrEnum):
    """Why less is known of an access than its path and its columns."""

    UNDECLARED = "undeclared"
    UNKNOWN_COLUMNS = "unknown-columns"
    UNKNOWN_PATH = "unknown-path"


@dataclass(frozen=True)
class DatasetAddress:
    """A field, or one item of a list."""

    field: str
    element_index: int | None = None

    @property
    def label(self) -> str:
        """For messages."""
        return self.field if self.element_index is None else f"{self.field}[{self.element_index}]"


class ResolvedDatasetAccess(Record):
    """One access to one dataset. Its `declaration` has the columns' real names, or no columns."""

    field: str
    element_index: int | None = None
    declaration: DatasetAccess
    requested_path: Path | None
    root: Path | None
    resources: tuple[Path, ...]
    mode: DatasetMode
    whole_dataset: bool
    path_known: bool
    columns_known: bool
    fallback: DatasetFallback | None = None
    closure_status: ClosureStatus | None = None
    reason: str

    @property
    def address(self) -> DatasetAddress:
        """Where the step has it."""
        return DatasetAddress(self.field, self.element_index)

    @property
    def writes(self) -> bool:
        """Whether it changes or creates the dataset."""
        return self.mode is not DatasetMode.READ


class Use(NamedTuple):
    """An access as far as it is known without opening a table. No `root` means no path yet."""

    address: DatasetAddress
    declaration: DatasetAccess
    is_declared: bool
    expected: DatasetType
    #: The field's path as it was given, and its real path.
    shown: str = ""
    path: Path | None = None
    root: Path | None = None

    def resolved(
        self, resources: Collection[Path], status: ClosureStatus | None = None
    ) -> ResolvedDatasetAccess:
        """With the tables that it covers."""
        declared, fallback = self.declaration, None
        if self.root is None:
            fallback = DatasetFallback.UNKNOWN_PATH
        elif not self.is_declared:
            fallback = DatasetFallback.UNDECLARED
        elif declared.columns is None:
            fallback = DatasetFallback.UNKNOWN_COLUMNS
        what = f"all ({fallback})" if fallback else declared.table
        return ResolvedDatasetAccess(
            field=self.address.field,
            element_index=self.address.element_index,
            declaration=declared,
            requested_path=self.path,
            root=self.root,
            resources=tuple(resources),
            mode=declared.mode,
            whole_dataset=fallback is not None,
            path_known=self.root is not None,
            columns_known=declared.columns is not None,
            fallback=fallback,
            closure_status=status,
            reason=f"{declared.mode} {what} of {self.root or 'a dataset that is not known yet'}",
        )

    def refusal(self, problem: str) -> DatasetAccessError:
        """For a dataset that is not what the field is declared to be."""
        kind = "MSv2" if self.expected == MS_TYPE else "CasaTab"
        return DatasetAccessError(
            f"{self.address.label} names {self.shown}, which is no usable {kind}: {problem}"
        )


_fields: WeakKeyDictionary[type[BaseModel], dict[str, DatasetType]] = WeakKeyDictionary()


def strict_fields(model: type[BaseModel]) -> dict[str, DatasetType]:
    """Those that are a strict dataset, or a list of them."""
    if model not in _fields:
        found = dataset_declarations(model, error=DatasetAccessError)
        for where in found:
            if where.removesuffix("[]") not in model.model_fields:
                raise DatasetAccessError(
                    f"{where} is a strict dataset inside another value; make it a field of its"
                    " own, or a list of them"
                )
        _fields[model] = {where.removesuffix("[]"): kind for where, kind in found.items()}
    return _fields[model]


def uses_of(scope: Scope, values: Mapping[str, Any], workspace: str | Path = "") -> list[Use]:
    """One for each declaration and item, and one for each strict field that has no declaration."""
    kinds = strict_fields(scope.outputs_model) | strict_fields(scope.inputs_model)
    declared = [a for a in scope.dataset_accesses if a.field in kinds or a.root_field in kinds]
    named = {access.field for access in declared}
    implied = [DatasetAccess(field=n, mode=_implied(scope, n)) for n in kinds if n not in named]
    uses: list[Use] = []
    for access in (*declared, *implied):
        kind = kinds[access.root_field if access.root_field in kinds else access.field]
        use = Use(
            DatasetAddress(access.field),
            _filled(access, scope, values),
            access.field in named,
            kind,
        )
        uses += _located(use, scope, values, workspace)
    # An output with no contract of its own may just pass on one of the step's datasets.
    others = {use.root for use in uses if use.is_declared or scope.accepts(use.address.field)}
    return [
        use
        for use in uses
        if use.is_declared or scope.accepts(use.address.field) or use.root not in others - {None}
    ]


def _implied(scope: Scope, name: str) -> DatasetMode:
    """The mode of a field that no `DatasetAccess` names."""
    meta = scope.field_meta.get(name)
    if scope.mutability_of(name) is Mutability.MUTABLE:
        return DatasetMode.WRITE
    if name in readonly_path_fields(scope.inputs_model, scope.field_meta):
        return DatasetMode.READ
    if name not in strict_fields(scope.inputs_model) or (meta and meta.write_path):
        return DatasetMode.CREATE
    return DatasetMode.WRITE if name in mutated_path_fields(scope) else DatasetMode.READ


def _filled(access: DatasetAccess, scope: Scope, values: Mapping[str, Any]) -> DatasetAccess:
    """With the inputs in its columns' names. If one of them has no value, all are unknown."""
    if access.columns is None:
        return access
    for name in access.columns.inputs():
        if not scope.accepts(name):
            where = f"in the columns of {access.field}"
            raise DatasetAccessError(unknown("input", name, scope.input_names(), where))
    return access.model_copy(update={"columns": access.columns.filled(values)})


def _located(
    use: Use, scope: Scope, values: Mapping[str, Any], workspace: str | Path
) -> Iterator[Use]:
    access = use.declaration
    value = declared_output(scope, access.field, values)
    if value is None and not scope.accepts(access.field):
        # Only the step can say what this output is, unless it is optional and nothing is reserved.
        field = scope.outputs_model.model_fields.get(access.field)
        if access.reservation or (field and field.is_required()):
            yield use
    outer = _root_field(access, scope, values)
    is_list = isinstance(value, list | tuple)
    for index, item in enumerate(leaves(value)):
        each = use._replace(address=DatasetAddress(access.field, index if is_list else None))
        if isinstance(item, Unknown) or isinstance(outer, Unknown):
            yield each
        elif isinstance(item, str | os.PathLike):
            given = os.path.abspath(os.path.join(workspace, item))
            root = os.path.join(workspace, outer or item)
            if not outer and access.table != DatasetTable.MAIN and Path(given).name == access.table:
                root = os.path.dirname(given)
            path, real = (Path(os.path.realpath(p)) for p in (os.path.join(workspace, item), root))
            expected = use.expected if path == real else MS_TYPE
            yield each._replace(shown=str(item), path=path, root=real, expected=expected)


def _root_field(access: DatasetAccess, scope: Scope, values: Mapping[str, Any]) -> Any:
    if (name := access.root_field) is None:
        return None
    if not scope.accepts(name) and not scope.provides(name):
        raise DatasetAccessError(unknown("root_field", name, scope.input_names()))
    if not isinstance(value := declared_output(scope, name, values), str | os.PathLike | Unknown):
        raise DatasetAccessError(f"{name} is the root_field of {access.field}, so it needs a path")
    return value


def resolve_scope_dataset_accesses(
    scope: Scope,
    values: Mapping[str, Any],
    *,
    workspace: Path,
    planned_roots: Mapping[Path, Collection[Path]] | None = None,
    unresolved_inputs: Collection[str] = frozenset(),
    allow_existing_create: bool = False,
) -> tuple[ResolvedDatasetAccess, ...]:
    """The accesses of one step, each with the tables of its dataset. Raises DatasetAccessError.

    The datasets in `planned_roots` are taken to have those tables, without a look at the disk.
    """
    known = {**values, **{name: Unknown(f"<{name}>") for name in unresolved_inputs}}
    resolved, closures = [], {}
    for use in uses_of(scope, known, workspace):
        if use.root is None:
            resolved.append(use.resolved([reservation_of(use, workspace)]))
        elif use.declaration.mode is DatasetMode.CREATE:
            if os.path.lexists(use.root) and not allow_existing_create:
                raise DatasetAccessError(f"it creates {use.shown}, which exists already")
            resolved.append(use.resolved([use.root]))
        elif planned_roots and use.root in planned_roots:
            resolved.append(use.resolved(planned_roots[use.root]))
        else:
            if use.root not in closures:
                closures[use.root] = Search().closure(use.root, use.expected)
            if not (closure := closures[use.root]).valid:
                raise use.refusal(closure.message)
            tables = [resource.path for resource in closure.resources]
            if use.path not in tables:
                raise DatasetAccessError(f"{use.shown} is no subtable of {use.root}")
            resolved.append(use.resolved(tables, closure.status))
    return tuple(resolved)


def reservation_of(use: Use, workspace: str | Path = "") -> Path:
    """The directory that a dataset with no known path is to be in."""
    label, access = use.address.label, use.declaration
    if access.reservation is None:
        raise DatasetAccessError(
            f"the path of {label} is not known before the step runs; take it as an input of the"
            " same name, or declare a DatasetAccess with reservation=DIRECTORY"
        )
    return Path(os.path.realpath(os.path.join(workspace, access.reservation)))
