"""What a pydantic model can't say about a tool's parameters."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from shinobi.declaration import Declaration, deferred

if TYPE_CHECKING:
    from shinobi.products import FamilySpec
else:
    FamilySpec = deferred("shinobi.products", "FamilySpec")


class Mutability(StrEnum):
    """Whether a step changes an input in place: a path's data, or the caller's object."""

    IMMUTABLE = "immutable"
    MUTABLE = "mutable"


class Policies(Declaration):
    """How a cab spells its parameters on the command line. See `docs/cabs.md`."""

    prefix: str = "--"
    replace: dict[str, str] = Field(default={})
    list_sep: str = ","
    repeat_list: bool = False
    key_value: bool = False
    repeat: str | None = None
    explicit_true: bool = False
    explicit_false: bool = False
    true_token: str = "true"
    false_token: str = "false"
    explicit_empty: bool = False
    allow_separator: bool = False
    skip: bool = False
    split: str | None = None
    format: str | None = None
    format_list: list[str] | None = None
    format_list_scalar: list[str] | None = None
    pass_missing_as_none: bool = False

    def arg_name(self, name: str) -> str:
        """The option for the parameter `name`: `replace` applied, and `prefix` in front."""
        for old, new in self.replace.items():
            name = name.replace(old, new)
        return self.prefix + name


class ParamMeta(Declaration):
    """How one parameter reaches the tool. `docs/cabs.md` explains each attribute."""

    nom_de_guerre: str | None = None
    implicit: Any = None
    info: str | None = None
    positional: bool = False
    positional_head: bool = False
    repeat_as_tokens: bool = False
    dtype: str | None = None
    choices: list[Any] | None = None
    nullable: bool | None = None
    string_pattern: str | None = None
    abbreviation: str | None = None
    write_path: bool = False
    writable: bool | None = None
    family: FamilySpec | None = None
    policies: Policies | None = None
    must_exist: bool | None = None
    mkdir: bool = False


NO_META = ParamMeta.model_construct()


def merge_param_meta(base: ParamMeta, override: ParamMeta) -> ParamMeta:
    """`base`, with each attribute of `override` that isn't at its default."""
    said = {name: value for name, value in override if value is not getattr(NO_META, name)}
    return base.model_copy(update=said)


def merge_field_meta(
    base: dict[str, ParamMeta], override: dict[str, ParamMeta]
) -> dict[str, ParamMeta]:
    """Both mappings in one. A name in both gets `merge_param_meta` of its two entries."""
    merged = dict(base)
    for name, meta in override.items():
        merged[name] = merge_param_meta(base[name], meta) if name in base else meta
    return merged


class ParamSegment(Declaration):
    """One level of a dynamic name: any text that matches `regex`, or one of `attrs`."""

    regex: str | None = None
    attrs: dict[str, ParamMeta] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.regex is None) == (self.attrs is None):
            raise ValueError("a segment needs either regex or attrs, and not both")
        try:
            re.compile(self.regex or "")
        except re.error as error:
            raise ValueError(f"{self.regex!r} is not a regular expression: {error}") from None
        return self


class ParamPattern(Declaration):
    """A family of names that can't be listed in advance, such as QuartiCal's `G.type`."""

    separator: str = "."
    segments: list[ParamSegment]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(segment.attrs is not None for segment in self.segments) != 1:
            raise ValueError("exactly one segment must have attrs")
        return self

    @property
    def attrs(self) -> dict[str, ParamMeta]:
        """The known part of the names."""
        return next(segment.attrs for segment in self.segments if segment.attrs is not None)

    def matches(self, name: str) -> ParamMeta | None:
        """The metadata of `name`, or None if it isn't of this family."""
        regexes = tuple(segment.regex for segment in self.segments)
        match = _compile(self.separator, regexes, tuple(self.attrs)).fullmatch(name)
        return self.attrs.get(match["_attr"]) if match else None

    def spell(self, attr: str, term: str) -> str:
        """The name that has `attr` as its known part, and `term` for each other part."""
        return self.separator.join(attr if s.regex is None else term for s in self.segments)


@lru_cache(maxsize=256)
def _compile(
    separator: str, regexes: tuple[str | None, ...], attrs: tuple[str, ...]
) -> re.Pattern[str]:
    known = "|".join(map(re.escape, sorted(attrs, key=len, reverse=True)))
    parts = (f"(?P<_attr>{known})" if regex is None else f"(?:{regex})" for regex in regexes)
    return re.compile(re.escape(separator).join(parts))
