"""One parameter of a document: telling it from a section, and making a field of it."""

import re
from collections.abc import Iterator
from functools import partial, reduce
from operator import or_
from typing import Any

from pydantic import BeforeValidator, Field

from shinobi import CasaTab, MSv2
from shinobi.schema.annotations import alternatives, holds_paths, is_path, item_types
from shinobi.schema.dtypes import dtype_to_type, narrow_choices
from shinobi.schema.modelgen import define_field
from shinobi.yaml_text import Plain, Section
from shinobi_loaders.entries import Entry, near_miss
from shinobi_loaders.formulas import is_formula
from shinobi_loaders.values import convert, guess

#: The attributes that scabha doesn't have.
NATIVE = frozenset(
    {"write_path", "mutable", "nullable", "string_pattern", "min_length", "max_length", "family"}
)
ATTRIBUTES = NATIVE.union(
    {"dtype", "info", "default", "required", "implicit", "choices", "element_choices"}
    | {"nom_de_guerre", "policies", "abbreviation", "writable", "must_exist", "mkdir"}
    | {"path_policies", "remove_if_exists"}
    # Of use only to Stimela's recipes and help.
    | {"aliases", "category", "metavar", "metadata", "tags", "suppress_cli_default"}
    | {"skip_freshness_checks", "access_parent_dir", "write_parent_dir"}
)
_HINTS = {"abbreviation": str, "writable": bool}
_STRICT = [each for t in (MSv2, CasaTab, list[MSv2]) for each in (t, t | None)]
# pydantic reads these as scabha does.
_SIMPLE = (int, float, bool)
_MAPPINGS = ("policies", "path_policies", "family", "metadata")
_SHORTHAND = re.compile(
    r"""(?P<dtype>[^=*"]+) (?: (?P<required>\*)\s* | =(?P<default>\s*"[^"]*"\s*|[^"]*) )?
    (?: "(?P<info>.*)" )?""",
    re.VERBOSE | re.DOTALL,
)


def is_parameter(value: Any) -> bool:
    """Whether a value under `inputs` is a parameter, perhaps a misspelt one, and not a section.

    A section may hold parameters called `dtype`, `default` or `info`.
    """
    if not isinstance(value, Section):
        return True
    typed = isinstance(value.get("dtype"), str)
    if value.keys() <= ATTRIBUTES:
        nested = [k for k, v in value.items() if isinstance(v, Section) and k not in _MAPPINGS]
        return not nested or (typed and set(nested) <= {"default", "implicit"})
    if typed and any(near_miss(key, ATTRIBUTES) for key in value.keys() - ATTRIBUTES):
        return True
    odd = [k for k, v in value.items() if not isinstance(v, Section) and not _is_shorthand(v)]
    if typed or not any(isinstance(item, Section) for item in value.values()):
        return any(typed or near_miss(key, ATTRIBUTES) for key in odd)
    return "policies" in value and any(key in ATTRIBUTES for key in odd)


def _is_shorthand(value: Any) -> bool:
    if not (isinstance(value, str) and (match := _SHORTHAND.fullmatch(value))):
        return False
    try:
        dtype_to_type(match["dtype"])
    except ValueError:
        return False
    return True


def flattened(section: Entry, prefix: str = "") -> Iterator[tuple[str, Entry]]:
    """Each parameter of a section and of those within it, under its dotted name."""
    for key, entry in section.items():
        if is_parameter(entry.value):
            yield prefix + key, entry
        else:
            yield from flattened(entry, f"{prefix}{key}.")


def _longhand(entry: Entry) -> Entry:
    """The mapping that `int = 3 "help"` or `File *` stands for."""
    if not (match := _SHORTHAND.fullmatch(entry.value)):
        raise entry.error('write it as dtype, dtype * or dtype = default, with "help" after it')
    said: dict[str, Any] = match.groupdict() | {"required": match["required"] and "true"}
    if (default := match["default"]) is not None:
        default = default.strip()
        if default[:1] in ("'", '"') and default[-1] == default[0]:
            said["default"] = default[1:-1]
        elif default.startswith("[") and default.endswith("]"):
            items = filter(None, map(str.strip, default[1:-1].split(",")))
            said["default"] = [Plain(item.strip("'")) for item in items]
        else:
            said["default"] = Plain(default)
    section = Section()
    section.update(said)
    section.places.update(dict.fromkeys(said, entry.place))
    return entry._replace(value=section)


def choices_of(listed: list[Entry], annotation: Any) -> list[Any]:
    """The values of a list of choices, which must each be a single one."""
    for choice in listed:
        if isinstance(choice.value, list | dict):
            raise choice.error("a choice must be a single value")
    return [choice.typed(annotation) for choice in listed]


class Parameter:
    """What a document says of one parameter. A formula stays as it was written.

    The values of a `native` one are left to pydantic, as those of a cab written in Python are.
    """

    def __init__(self, name: str, entry: Entry, native: bool) -> None:
        self.name, self.native = name, native
        self.entry = entry = _longhand(entry) if isinstance(entry.value, str) else entry
        entry.only(ATTRIBUTES, foreign=True)
        self.dtype = (entry.at("dtype").text() or "str").strip()
        try:
            self.annotation = dtype_to_type(self.dtype)
        except ValueError as error:
            raise entry.at("dtype").error(error) from None
        self.info = entry.at("info").text()
        self.required = bool(entry.at("required").flag())
        self.literal = bool(entry.at("policies").at("disable_substitutions").flag())
        self.choices = self._choices()
        self.is_strict = bool(re.search("(?i)MSv2|CasaTab", self.dtype))
        if self.is_strict and (self.choices or self.annotation not in _STRICT):
            raise entry.error("a strict dataset is MSv2, CasaTab or List[MSv2], with no choices")
        self.default = self.value_of(entry.at("default"))
        self.implicit = self._implicit(entry.at("implicit"))

    @property
    def is_single_path(self) -> bool:
        """Whether its value is one path, whichever member of a union it is."""
        return all(map(is_path, alternatives(self.annotation)))

    def is_formula(self, value: Any) -> bool:
        """Whether `value`, as its default or its implicit value, is to be evaluated."""
        return not self.literal and is_formula(value)

    def value_of(self, entry: Entry) -> Any:
        """A value for this parameter. For a list, a lone item will do."""
        if self.is_formula(entry.value):
            return entry.typed(list[Any] | str)
        if isinstance(entry.value, str) and all(map(item_types, alternatives(self.annotation))):
            items = entry._replace(value=[entry.value]).typed(self.annotation)
            # Left alone, an item such as "J2000,0deg,-30deg" reaches the tool as it was written.
            return items if holds_paths(self.annotation) else items[0]
        value = entry.typed(self.annotation)
        # The tool may need 11 and not 11.0, or 1 and not a bare flag.
        if self.native and value == (written := guess(entry.value)):
            return written
        return value

    def _implicit(self, entry: Entry) -> Any:
        is_template = isinstance(entry.value, str) and "{" in entry.value
        return entry.text() if is_template else self.value_of(entry)

    def _choices(self) -> list[Any] | None:
        listed = self.entry.at("choices").each() or self.entry.at("element_choices").each()
        if not listed:
            return None
        types = [t for each in alternatives(self.annotation) for t in item_types(each) or [each]]
        return choices_of(listed, reduce(or_, types or [Any]))

    def constraints(self) -> list[Any]:
        """The limits of its length and spelling."""
        limits = {key: self.entry.at(key).typed(int) for key in ("min_length", "max_length")}
        for key in [key for key, limit in limits.items() if limit and not 0 < limit < 2**31]:
            raise self.entry.at(key).error("this is not a possible length")
        if (pattern := self.entry.at("string_pattern")).value is not None:
            if alternatives(self.annotation) != [str]:
                raise pattern.error(f"this is for the dtype str, not {self.dtype}")
            try:
                limits["pattern"] = re.compile(pattern.required_text())
            except re.error as error:
                raise pattern.error(f"not a regular expression: {error}") from None
        given = {key: limit for key, limit in limits.items() if limit is not None}
        return [Field(**given)] if given else []

    def field(self, default: Any, required: bool) -> tuple[Any, Any]:
        """Its definition in a model."""
        entry, checks = self.entry, self.constraints()
        hints = {key: entry.at(key).typed(kind) for key, kind in _HINTS.items()}
        needs_converting = not self.native and (self.choices or self.annotation not in _SIMPLE)
        return define_field(
            narrow_choices(self.annotation, self.choices),
            required,
            default,
            nullable=entry.at("nullable").flag(),
            constraints=checks,
            before=BeforeValidator(partial(convert, self.annotation)) if needs_converting else None,
            check_default=False
            if self.is_formula(default)
            else holds_paths(self.annotation) or None,
            json_schema_extra={k: v for k, v in hints.items() if v is not None} or None,
            description=self.info,
        )
