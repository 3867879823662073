"""Values that were typed on a command line."""

import json
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from shinobi.schema.annotations import alternatives, is_path, item_types
from shinobi.schema.dtypes import dtype_to_type
from shinobi.schema.scope import Scope


def annotation_of(scope: Scope, name: str) -> Any:
    """The type of an input, declared or dynamically named."""
    if field := scope.inputs_model.model_fields.get(name):
        return field.annotation
    meta = scope.match_pattern(name)
    return dtype_to_type(meta.dtype) if meta and meta.dtype else Any


def split_types(annotation: Any) -> tuple[list[Any], list[Any]]:
    """The types that a single value may have, and those of the items of a list."""
    types = alternatives(annotation)
    single = [each for each in types if item_types(each) is None]
    return single, [item for each in types for item in item_types(each) or ()]


def choices_of(types: Sequence[Any]) -> dict[str, Any]:
    """The values that these types list, by how they are typed."""
    choices: dict[str, Any] = {}
    for each in types:
        if get_origin(each) is Literal:
            choices |= {str(value): value for value in get_args(each)}
        elif isinstance(each, type) and issubclass(each, Enum):
            choices |= {str(member.value): member for member in each}
    return choices


def from_texts(annotation: Any, texts: Sequence[str], *, brackets: bool = False) -> Any:
    """The value of an option that was given once for each of `texts`, ready to be validated.

    "[a,b]" is a list if its items can't be names, or else only with `brackets`.
    """
    single, items = split_types(annotation)
    last = texts[-1]
    if items and len(texts) == 1 and last.startswith("[") and last.endswith("]"):
        if brackets or last == "[]" or not _takes_text(items):
            return [_value(items, text.strip()) for text in last[1:-1].split(",") if last != "[]"]
    if last == "null" and not _takes_text(single + items):
        return None
    if items and (len(texts) > 1 or not single):
        return [_value(items, text) for text in texts]
    return _value(single, last)


def _takes_text(types: Sequence[Any]) -> bool:
    return any(each in (str, Any) or is_path(each) for each in types)


def _value(types: Sequence[Any], text: str) -> Any:
    if text in (choices := choices_of(types)):
        return choices[text]
    if text.startswith(("{", "[")) and any(map(_is_structure, types)):
        try:
            return json.loads(text)
        except ValueError:
            return text
    return text


def _is_structure(annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    return isinstance(origin, type) and issubclass(origin, Mapping | BaseModel | list | tuple)
