"""The schema of a pipeline worker's settings, as CARACal writes it, as nested pydantic models."""

import re
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, TypeAdapter

from shinobi.exceptions import ConfigLoadError, unknown
from shinobi.loaders import sanitize_unique
from shinobi.schema.annotations import alternatives
from shinobi.schema.modelgen import model_of, sanitize
from shinobi.yaml_text import Section
from shinobi_loaders.composition import Document
from shinobi_loaders.entries import Entry, raising
from shinobi_loaders.includes import finder
from shinobi_loaders.parameters import Parameter, is_parameter
from shinobi_loaders.sections import copy
from shinobi_loaders.values import guess


class ConfigSchema(BaseModel):
    """What a worker's section of a configuration may hold."""

    name: str
    info: str | None = None
    inputs_model: type[BaseModel]
    outputs_model: type[BaseModel]


def load_worker_schema(
    path: str | Path, *, package_roots: dict[str, Path] | None = None
) -> ConfigSchema:
    """Read a schema. `package_roots` is as for cabs. Raises `ConfigLoadError`."""
    with raising(ConfigLoadError):
        document = Document(Path(path), finder(package_roots))
        root = document.resolved(document.root)
        # Any other key may hold sections for `_use`.
        root.refuse_slips("inputs", "outputs")
        name = root.at("name").required_text()
        return ConfigSchema(
            name=name,
            info=root.at("info").text(),
            inputs_model=_group(f"{name}_Inputs", root.at("inputs")),
            outputs_model=_group(f"{name}_Outputs", root.at("outputs")),
        )


def _group(title: str, group: Entry) -> type[BaseModel]:
    fields, seen = {}, dict[str, str]()
    for key, entry in group.items():
        with entry.blamed():
            name = sanitize_unique(key, seen)
            fields[name] = _field(f"{title}_{name}", key, entry)
        if name != key:
            annotation, field = fields[name]
            either = Field(validation_alias=AliasChoices(name, key))
            fields[name] = Annotated[annotation, either], field
    return model_of(title, fields)


def _field(title: str, key: str, entry: Entry) -> tuple[Any, Any]:
    if isinstance(entry.value, Section) and entry.value.keys() & {"_each", "_key_pattern"}:
        return _mapping(title, entry)
    if is_parameter(entry.value):
        parameter = Parameter(key, entry, native=True)
        required = parameter.required and parameter.implicit is None
        return parameter.field(parameter.default, required)
    info = entry.at("info").text() if isinstance(entry.value.get("info"), str) else None
    members = entry if info is None else entry._replace(value=copy(entry.value, without=("info",)))
    model = _group(title, members)
    if any(field.is_required() for field in model.model_fields.values()):
        return model, Field(description=info)
    return model, Field(default_factory=model, description=info)


def _mapping(title: str, entry: Entry) -> tuple[Any, Any]:
    """A group whose keys the user chooses."""
    entry.only(("_each", "_key_pattern", "info", "default"))
    each = entry.at("_each")
    if is_parameter(each.value):
        raise each.error("expected a group of parameters, as in _each: {name: {dtype: str}}")
    try:
        pattern = re.compile(entry.at("_key_pattern").text() or "")
    except re.error as error:
        raise entry.at("_key_pattern").error(f"not a regular expression: {error}") from None
    model = _group(f"{title}_entry", each)
    annotation: Any = Annotated[dict[str, model], BeforeValidator(partial(_check_keys, pattern))]  # type: ignore[valid-type]
    default = entry.at("default")
    with default.blamed():
        given = {key: _settings(model, value) for key, value in default.items()}
        entries = TypeAdapter(annotation).validate_python(given)
    info = entry.at("info").text()
    return annotation, Field(default_factory=partial(deepcopy, entries), description=info)


def _settings(model: type[BaseModel], entry: Entry) -> dict[str, Any]:
    """The values in `entry`, read as the types that `model` gives them."""
    values: dict[str, Any] = {}
    for key, value in entry.items():
        if (field := model.model_fields.get(sanitize(key))) is None:
            raise value.error(unknown("parameter", key, model.model_fields))
        inner = field.annotation
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            values[key] = _settings(inner, value)
        else:
            is_text = isinstance(value.value, str) and str in alternatives(inner)
            values[key] = value.text() if is_text else guess(value.value)
    return values


def _check_keys(pattern: re.Pattern[str], value: Any) -> Any:
    for key in value if isinstance(value, dict) else ():
        if not pattern.match(str(key)):
            raise ValueError(f"the name {key!r} must match {pattern.pattern}")
    return value
