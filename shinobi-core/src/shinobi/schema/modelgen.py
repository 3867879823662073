"""Building a cab's pydantic models from a table of dtypes."""

import keyword
import re
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from shinobi.exceptions import unknown
from shinobi.schema.annotations import holds_paths
from shinobi.schema.dtypes import dtype_to_type, narrow_choices


def build_model(
    name: str,
    fields: Mapping[str, tuple[str, bool, Any]],
    *,
    allow_extra: bool = False,
    choices: Mapping[str, list[Any]] | None = None,
    extras: Mapping[str, dict[str, Any]] | None = None,
    string_patterns: Mapping[str, str] | None = None,
    nullable: Mapping[str, bool] | None = None,
    error: type[Exception] = ValueError,
) -> type[BaseModel]:
    """Make a model from `{field: (dtype, required, default)}`.

    A field must be given only if it is required and has no default. Any other accepts None,
    unless `nullable` says otherwise. `choices` and `string_patterns` limit a field's values,
    and `extras` becomes its `json_schema_extra`. A bad table raises `error`.
    """
    choices, extras, patterns, nullable = (
        choices or {},
        extras or {},
        string_patterns or {},
        nullable or {},
    )
    for field in {*choices, *extras, *patterns, *nullable} - fields.keys():
        raise error(unknown("field", field, fields, f"in {name}"))
    definitions: dict[str, Any] = {}
    for field, (dtype, required, default) in fields.items():
        try:
            annotation = narrow_choices(dtype_to_type(dtype), choices.get(field))
        except ValueError as problem:
            raise error(f"{name}.{field}: {problem}") from None
        if field in patterns:
            annotation = Annotated[annotation, Field(pattern=patterns[field])]
        needed = required and default is None
        # A path's default is written as text, and must become a Path like any given value.
        checked = field in patterns or nullable.get(field) is False or holds_paths(annotation)
        definitions[field] = (
            annotation | None if nullable.get(field, not needed) else annotation,
            Field(
                ... if needed else default,
                validate_default=checked and default is not None,
                json_schema_extra=extras.get(field),
            ),
        )
    return model_of(name, definitions, extra="allow" if allow_extra else "ignore")


def model_of(name: str, definitions: dict[str, Any], **config: Any) -> type[BaseModel]:
    """`create_model`, for fields that are named by a tool and not with pydantic in mind."""
    settings: Any = ConfigDict(protected_namespaces=(), defer_build=True) | config
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Field name .* shadows an attribute")
        return create_model(name, __config__=settings, **definitions)


def sanitize(name: str) -> str:
    """`name` as a field name: `data.ms` becomes `data_ms`, and `continue` `continue_`."""
    field = re.sub(r"\W", "_", name)
    if not field[:1].isalpha():
        field = f"p_{field}"
    taken = keyword.iskeyword(field) or (field.startswith("model_") and hasattr(BaseModel, field))
    return f"{field}_" if taken else field


def sanitize_unique(name: str, seen: dict[str, str]) -> str:
    """`sanitize`, refusing a second name that gives the same field. `seen` is updated."""
    field = sanitize(name)
    if seen.setdefault(field, name) != name:
        raise ValueError(f"{seen[field]!r} and {name!r} would both be the field {field!r}")
    return field
