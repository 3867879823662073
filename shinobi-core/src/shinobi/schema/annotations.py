"""Questions about the type annotations of a model."""

from collections import abc
from functools import lru_cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter

COLLECTIONS = (list, tuple, set, frozenset)


def alternatives(annotation: Any) -> list[Any]:
    """The types that a value may have, without None, unions and `Annotated`."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [each for member in get_args(annotation) for each in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def item_types(annotation: Any) -> list[Any] | None:
    """The types of the items of a list, tuple or set; None for any other type."""
    origin = get_origin(annotation) or annotation
    if origin not in (*COLLECTIONS, abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet):
        return None
    items = [item for item in get_args(annotation) if item is not ...] or [Any]
    return [each for item in items for each in alternatives(item)]


def is_path(annotation: Any) -> bool:
    """Whether this very type is a path."""
    return isinstance(annotation, type) and issubclass(annotation, PurePath)


def holds_paths(annotation: Any) -> bool:
    """Whether a value of this type may be a path, or a collection of them."""
    return any(
        is_path(each)
        or hasattr(each, "held_paths")
        or any(map(holds_paths, item_types(each) or ()))
        for each in alternatives(annotation)
    )


def may_hide_paths(annotation: Any) -> bool:
    """Whether only a value can tell if it holds paths, as for a dict, a model or `Any`."""
    for each in alternatives(annotation):
        if (items := item_types(each)) is not None:
            if any(map(may_hide_paths, items)):
                return True
        elif each not in (str, int, float, bool) and get_origin(each) is not Literal:
            return True
    return False


@lru_cache(maxsize=4096)
def _path_fields(model: type[BaseModel]) -> frozenset[str]:
    fields = model.model_fields.items()
    return frozenset(name for name, field in fields if holds_paths(field.annotation))


def path_fields(model: type[BaseModel]) -> set[str]:
    """The fields of `model` that hold a path, alone or in a list, tuple or set."""
    return set(_path_fields(model))


@lru_cache(maxsize=4096)
def field_adapter(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    """Validates one field of `model`, for when the others are not known yet."""
    field = model.model_fields[name]
    # In an Annotated, so that a field which is itself a model accepts a config.
    annotation: Any = Annotated[field.annotation, None, *field.metadata]
    return TypeAdapter(annotation | None, config=ConfigDict(arbitrary_types_allowed=True))


def values_of(instance: BaseModel) -> dict[str, Any]:
    """The fields and extras of a model instance, as they are."""
    return {**instance.__dict__, **(instance.__pydantic_extra__ or {})}


def field_extra(model: type[BaseModel], name: str, key: str) -> Any:
    """A hint that a loader left in a field's `json_schema_extra`."""
    extra = model.model_fields[name].json_schema_extra
    return extra.get(key) if isinstance(extra, dict) else None
