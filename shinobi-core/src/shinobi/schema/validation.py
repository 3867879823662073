"""Checking the values that a step is given, and those that it gives."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from shinobi.declaration import explain
from shinobi.exceptions import ParameterError, unknown
from shinobi.schema.annotations import field_adapter, path_fields, values_of
from shinobi.schema.dtypes import dtype_adapter, dtype_to_type
from shinobi.schema.params import Mutability
from shinobi.schema.scope import CALL_OPTIONS, Scope
from shinobi.schema.templates import is_known, leaves, placeholders, render

# What a model's own checks raise. They may look at files that an earlier step has yet to make.
_PREMATURE = {"value_error", "assertion_error", "path_not_file", "path_not_directory"}


class Inputs(NamedTuple):
    """A step's inputs. `model` is None while some of `values` are still `Unknown`."""

    model: BaseModel | None
    values: dict[str, Any]


def validate_inputs(scope: Scope, given: Mapping[str, Any], early: bool = False) -> Inputs:
    """Check `given` against `scope`, as far as it is known.

    `early` says that steps have yet to run which may make the files that it names.
    """
    model, fields = scope.inputs_model, scope.inputs_model.__pydantic_fields__
    dynamic = {name: _dynamic(scope, name, v) for name, v in given.items() if name not in fields}
    declared = {name: value for name, value in given.items() if name in fields}
    implicit = _implicit_inputs(scope)
    for name in implicit:
        if name in given and not scope.provides(name):
            raise ParameterError(f"{name} is set by the cab itself, and can't be given")
        if fields[name].is_required() and not scope.computes(name):
            declared.setdefault(name, implicit[name])

    instance = None
    if all(map(is_known, declared.values())):
        extra = dynamic if model.model_config.get("extra") == "allow" else {}
        try:
            instance = model.model_validate(declared | extra, by_name=True)
        except ValidationError as error:
            errors = error.errors()
            if not early or any(each["type"] not in _PREMATURE for each in errors):
                raise ParameterError(explain(errors)) from None
    values = (values_of(instance) if instance else _field_by_field(model, declared)) | dynamic
    if implicit:
        chosen = {name: values[name] for name in implicit if given.get(name) is not None}
        values = _with_implicit(scope, values | dict.fromkeys(implicit) | chosen)
    if scope.resolver:
        values = scope.resolver.inputs(scope, values, early)
        instance = instance.model_copy(update=values) if instance and is_known(values) else None
    for name, mutability in scope.input_mutability.items():
        if mutability is Mutability.MUTABLE and name not in path_fields(model):
            same_type = name in given and isinstance(given[name], type(values[name]))
            values[name] = given[name] if same_type else values.get(name)
    return Inputs(instance, values)


def _implicit_inputs(scope: Scope) -> dict[str, Any]:
    fields = scope.inputs_model.__pydantic_fields__
    metas = scope.field_meta.items()
    return {name: m.implicit for name, m in metas if m.implicit is not None and name in fields}


def completed(scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, with those that the scope supplies itself."""
    filled = _with_implicit(scope, values)
    return scope.resolver.inputs(scope, filled) if scope.resolver else filled


def _with_implicit(scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    filled = dict(values)
    for name, implicit in _implicit_inputs(scope).items():
        if scope.computes(name):
            continue
        if filled.get(name) is None or not scope.provides(name):
            value = _fill_implicit(scope, implicit, filled)
            is_path = name in path_fields(scope.inputs_model)
            filled[name] = validate_field(scope.inputs_model, name, value) if is_path else value
    return filled


def _fill_implicit(scope: Scope, implicit: Any, values: Mapping[str, Any]) -> Any:
    """Braces that don't name inputs are the tool's own, as in an awk program."""
    try:
        names = placeholders(implicit) if isinstance(implicit, str) else ()
    except ValueError:
        return implicit
    if not names or not all(map(scope.accepts, names)):
        return implicit
    try:
        return None if any(values.get(n) is None for n in names) else render(implicit, values)
    except ValueError as error:
        raise ParameterError(str(error)) from None


def _dynamic(scope: Scope, name: str, value: Any) -> Any:
    if not scope.accepts(name):
        raise ParameterError(unknown("input", name, scope.input_names(name), also=CALL_OPTIONS))
    meta = scope.match_pattern(name)
    if meta is None or value is None or not is_known(value):
        return value
    if meta.dtype:
        try:
            if scope.resolver:
                value = scope.resolver.convert(dtype_to_type(meta.dtype), value)
            value = _validated(name, dtype_adapter(meta.dtype), value)
        except ValueError as error:
            raise ParameterError(f"{name}: {error}") from None
    for item in leaves(value) if meta.choices and value not in meta.choices else ():
        if item not in (choices := meta.choices or ()):
            raise ParameterError(unknown("value", item, map(str, choices), f"for {name}"))
    return value


def _field_by_field(model: type[BaseModel], given: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if name in given:
            values[name] = validate_field(model, name, given[name])
        elif field.is_required():
            raise ParameterError(f"{name} is required")
        else:
            value = field.get_default(call_default_factory=True, validated_data=values)
            values[name] = validate_field(model, name, value) if field.validate_default else value
    return values


def validate_field(model: type[BaseModel], name: str, value: Any) -> Any:
    """`value` as the field `name` would hold it. What isn't known yet passes as it is."""
    if is_known(value):
        return _validated(name, field_adapter(model, name), value)
    return value


def _validated(name: str, adapter: TypeAdapter[Any], value: Any) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        errors = error.errors()
    if all(each["type"].startswith("path_not_") for each in errors):
        return value
    raise ParameterError(f"{name}: {explain(errors)}")


def private_copy(scope: Scope, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` for a function to use. Only the MUTABLE ones are the caller's own objects."""
    return {
        name: value
        if isinstance(value, str | int | float | PurePath | None)
        or scope.mutability_of(name) is Mutability.MUTABLE
        else deepcopy(value)
        for name, value in values.items()
    }


def validate_outputs(scope: Scope, values: Mapping[str, Any]) -> BaseModel:
    """An instance of the scope's outputs model. An output that is None counts as absent."""
    fields = scope.outputs_model.__pydantic_fields__
    present = {
        name: value
        for name, value in values.items()
        if value is not None or (name in fields and _takes_none(scope.outputs_model, name))
    }
    try:
        return scope.outputs_model.model_validate(present, by_name=True)
    except ValidationError as error:
        raise ParameterError(f"its outputs are wrong: {explain(error.errors())}") from None


def _takes_none(model: type[BaseModel], name: str) -> bool:
    annotation = model.__pydantic_fields__[name].annotation
    return annotation is Any or type(None) in getattr(annotation, "__args__", ())
