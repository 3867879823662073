"""`str.format` templates, and values that are not known until a step has run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache
from pathlib import PurePath
from string import Formatter
from typing import Any

from pydantic import BaseModel

from shinobi.schema.annotations import COLLECTIONS, values_of
from shinobi.secrets import is_masked

_ATOMS = (str, int, float, type(None), type)


class Unknown:
    """Stands in a plan for a value that only the run will tell.

    `candidates`, if there are any, are all the values that it can turn out to be.
    """

    __slots__ = ("candidates", "text")

    def __init__(self, text: str, candidates: tuple[Any, ...] = ()) -> None:
        self.text = text
        self.candidates = candidates

    def __repr__(self) -> str:
        return self.text

    def select(self, **coordinates: int | str) -> "Unknown":
        """One member, if this turns out to be a product family."""
        return self


def leaves(value: Any) -> Iterator[Any]:
    """`value` itself or, in order, all that its nested collections hold."""
    if isinstance(value, COLLECTIONS):
        for item in value:
            yield from leaves(item)
    elif type(value) is dict:
        yield from leaves(list(value.values()))
    else:
        yield value


def listed(value: Any) -> Any:
    """`value`, with a list in place of each iterator. If it holds none, that very object."""
    if isinstance(value, Iterator | list | tuple):
        if any(isinstance(leaf, Iterator) for leaf in leaves(value)):
            return [listed(item) for item in value]
    return value


def paths_in(value: Any, _seen: set[int] | None = None) -> Iterator[PurePath]:
    """The paths that `value` holds at any depth: in models, dataclasses and families too."""
    seen = set() if _seen is None else _seen
    for leaf in leaves(value):
        if isinstance(leaf, PurePath):
            yield leaf
        elif isinstance(leaf, _ATOMS) or id(leaf) in seen:
            continue
        elif hasattr(type(leaf), "held_paths"):
            yield from leaf.held_paths()
        else:
            seen.add(id(leaf))
            yield from paths_in(_members(leaf), seen)


def _members(value: Any) -> list[Any]:
    if isinstance(value, BaseModel):
        return list(values_of(value).values())
    if is_dataclass(value):
        return [getattr(value, field.name, None) for field in fields(value)]
    return list(value.values()) if isinstance(value, dict) else []


def is_known(value: Any) -> bool:
    """Whether no part of `value` is `Unknown`."""
    if isinstance(value, (*COLLECTIONS, dict)):
        return not any(isinstance(leaf, Unknown) for leaf in leaves(value))
    return not isinstance(value, Unknown)


def path_text(path: PurePath) -> str:
    """A path as a tool must get it: pathlib drops the "./" that keeps "./-n" from an option."""
    text = str(path)
    return f"./{text}" if text.startswith("-") else text


@lru_cache(maxsize=4096)
def placeholders(template: str) -> tuple[str, ...]:
    """The names that `template` uses. Raises ValueError if it is malformed."""
    names: list[str] = []
    for _, field, spec, _ in Formatter().parse(template):
        if field is not None:
            if "._" in field:
                raise ValueError(f"{{{field}}} reaches for a private attribute")
            names += [re.split(r"[.\[]", field)[0], *placeholders(spec or "")]
    return tuple(dict.fromkeys(names))


class _Renderer(Formatter):
    def get_field(self, field_name: str, args: Any, kwargs: Mapping[str, Any]) -> Any:
        name = placeholders(f"{{{field_name}}}")[0]
        if not name.isdecimal() and not is_known(kwargs[name]):
            return Unknown(f"{kwargs[name]}{field_name.removeprefix(name)}"), name
        return super().get_field(field_name, args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, Unknown):
            return value.text
        if is_masked(value):
            raise ValueError("a secret can't be made part of a text")
        return format(path_text(value) if isinstance(value, PurePath) else value, format_spec)


def render(template: str, values: Mapping[str, Any], items: Sequence[Any] = ()) -> str | Unknown:
    """Fill `template`, where `{0}` is the first of `items`. Raises ValueError if that fails."""
    try:
        text = _Renderer().vformat(template, items, values)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"can't fill {template!r}: {error}") from None
    known = all(is_known(values.get(name)) for name in placeholders(template))
    return text if known else Unknown(text)
