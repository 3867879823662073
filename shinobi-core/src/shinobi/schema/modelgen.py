"""Building a cab's pydantic models from a table of dtypes."""

import keyword
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from shinobi.exceptions import unknown
from shinobi.schema.annotations import alternatives, holds_paths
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
            if field in patterns and alternatives(annotation) != [str] and field not in choices:
                raise ValueError(f"a string pattern is for the dtype str, not {dtype}")
            constraints = [Field(pattern=re.compile(patterns[field]))] if field in patterns else []
        except (ValueError, re.error) as problem:
            raise error(f"{name}.{field}: {problem}") from None
        definitions[field] = define_field(
            annotation,
            required,
            default,
            nullable=nullable.get(field),
            constraints=constraints,
            json_schema_extra=extras.get(field),
        )
    return model_of(name, definitions, extra="allow" if allow_extra else "ignore")


def define_field(
    annotation: Any,
    required: bool,
    default: Any,
    *,
    nullable: bool | None = None,
    constraints: Sequence[Any] = (),
    before: BeforeValidator | None = None,
    check_default: bool | None = None,
    **options: Any,
) -> tuple[Any, Any]:
    """One definition for `model_of`, by the rules of `build_model`. `options` go to `Field`."""
    needed = required and default is None
    if check_default is None:
        # A path's default is written as text, and must become a Path like any given value.
        check_default = bool(constraints) or nullable is False or holds_paths(annotation)
    if constraints:
        annotation = Annotated[annotation, *constraints]
    if nullable or (nullable is None and not needed):
        annotation = annotation | None
    check_default = check_default and default is not None
    field = Field(... if needed else default, validate_default=check_default, **options)
    return Annotated[annotation, before] if before else annotation, field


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
