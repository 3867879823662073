"""Giving a value its declared type, whether it was typed in a document or given by a caller."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter

from shinobi.schema.annotations import alternatives, holds_paths, is_path
from shinobi.yaml_text import Plain

_WORDS: dict[str, Any] = {"true": True, "false": False}
_WORDS |= {".inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan")}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,99})(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")
_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def guess(value: Any) -> Any:
    """A value that has no declared type, as plain data. `010`, `no` and `12:30` stay text."""
    if isinstance(value, Plain):
        if number := _NUMBER.fullmatch(value):
            return float(value) if any(number.groups()) else int(value)
        return _WORDS.get(value.lower(), str(value))
    if isinstance(value, dict):
        return {key: guess(item) for key, item in value.items()}
    return [guess(item) for item in value] if isinstance(value, list) else value


def coerce(annotation: Any, value: Any) -> Any:
    """`value` as the first type of `annotation` that can hold it. Raises ValueError if none can."""
    return _coerce(annotation, value, settle=False)


def convert(annotation: Any, value: Any) -> Any:
    """The same, with local paths in their normal form. A misfit is left for pydantic to explain."""
    try:
        return _coerce(annotation, value, settle=True)
    except ValueError:
        return value


def normal_path(path: str | PurePath) -> Path:
    """`path` without `~` or links; relative if it is inside the working directory."""
    real, here = Path(os.path.realpath(os.path.expanduser(path))), os.getcwd()
    return real.relative_to(here) if real.is_relative_to(here) else real


def _coerce(annotation: Any, value: Any, settle: bool) -> Any:
    members = alternatives(annotation)
    if value is None:
        return None
    if str in members and any(map(is_path, members)):
        # Nothing tells a word from a file's name, so it stays what it was given as.
        members.sort(key=lambda member: is_path(member) != isinstance(value, PurePath))
    for member in members:
        with suppress(ValueError):
            return _as(member, value, settle)
    wanted = " or ".join(dict.fromkeys(map(_describe, members)))
    raise ValueError(f"expected {wanted}, not {value!r:.60}")


def _describe(member: Any) -> str:
    if is_path(member):
        return "a path"
    return _NAMES.get(member) or str(member if get_args(member) else member.__name__)


def _as(member: Any, value: Any, settle: bool) -> Any:
    origin = get_origin(member) or member
    if origin in (list, tuple):
        return origin(_items(member, value, settle))
    if origin is dict and isinstance(value, dict):
        keys, items = get_args(member) or (Any, Any)
        return {_coerce(keys, k, settle): _coerce(items, v, settle) for k, v in value.items()}
    if member is Any:
        return guess(value)
    if member is str and isinstance(value, str | int | float | PurePath):
        return str(value)
    if is_path(member) and isinstance(value, str | PurePath):
        text = str(value)
        return normal_path(text) if settle and text and "://" not in text else text
    with suppress(ValueError):
        return _adapter(member).validate_python(value)
    return _adapter(member).validate_python(guess(value))


def _items(member: Any, value: Any, settle: bool) -> list[Any]:
    types = get_args(member) or (Any, ...)
    if isinstance(value, str | PurePath) and holds_paths(member):
        value = [value]
    if not isinstance(value, list | tuple):
        raise ValueError
    if get_origin(member) is list or types[-1] is ...:
        types = types[:1] * len(value)
    return [_coerce(each, item, settle) for each, item in zip(types, value, strict=True)]


@lru_cache(maxsize=256)
def _adapter(member: Any) -> TypeAdapter[Any]:
    return TypeAdapter(member)
