"""Product families: outputs that are several files, told apart by coordinates.

`docs/families.md` explains the declarations.
"""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from string import Formatter
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, StrictInt, StrictStr, model_validator

from shinobi.declaration import Declaration
from shinobi.exceptions import shortlist, unknown

T = TypeVar("T")
Coordinate = StrictInt | StrictStr
_Kind = Literal["int", "str"]


class ProductModel(Declaration):
    """The frozen base of all that is in this module."""

    model_config = ConfigDict(frozen=True)


class DirectoryBundle(ProductModel):
    """A directory that one step owns, with all that it holds."""

    path: Path

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | Path) else value

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def held_paths(self) -> list[Path]:
        """The directory."""
        return [self.path]


class ProductMember(ProductModel, Generic[T]):
    """One product of a family."""

    coordinates: dict[str, Coordinate]
    value: T


class ProductFamily(ProductModel, Generic[T]):
    """The products that a step made. It is `resolved` once the step has run."""

    resolved: bool = False
    members: tuple[ProductMember[T], ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.members and not self.resolved:
            raise ValueError("a family with members must have resolved=True")
        if len({frozenset(m.coordinates.items()) for m in self.members}) < len(self.members):
            raise ValueError("two members have the same coordinates")
        return self

    def held_paths(self) -> list[Path]:
        """Those of its members."""
        return [Path(m.value) for m in self.members if isinstance(m.value, os.PathLike)]

    def select(self, **coordinates: Coordinate) -> T:
        """The one member that has these coordinates. Raises ValueError if there isn't just one."""
        if not self.resolved:
            raise ValueError("the family has no members until its step has run")
        for key in (key for key, value in coordinates.items() if isinstance(value, bool | float)):
            raise ValueError(f"the coordinate {key} must be int or str, not {coordinates[key]!r}")
        found = [m for m in self.members if coordinates.items() <= m.coordinates.items()]
        if len(found) != 1:
            have = shortlist(str(member.coordinates) for member in found or self.members)
            count = f"{len(found)} members have" if found else "no member has"
            raise ValueError(f"{count} the coordinates {coordinates}; there are {have or 'none'}")
        return found[0].value


class AggregateSpec(ProductModel):
    """One more member along an axis, such as WSClean's MFS image."""

    value: Coordinate
    suffix: str
    only_multiple: bool = False


class AxisSpec(ProductModel):
    """The values of one coordinate, and the text that each puts in a member's name."""

    count_input: str | None = None
    values_input: str | None = None
    values: tuple[Coordinate, ...] | None = None
    tokens: tuple[str, ...] | None = None
    uppercase: bool = False
    split: Literal["csv_or_compact"] | None = None
    include: tuple[Coordinate, ...] | None = None
    suffix: str = "{value}"
    singleton_suffix: str | None = None
    aggregate: AggregateSpec | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.count_input, self.values_input, self.values].count(None) != 2:
            raise ValueError("an axis needs one of count_input, values_input and values")
        if self.split and not self.tokens:
            raise ValueError("an axis that is split needs its tokens")
        for name in _fields(self.suffix + (self.singleton_suffix or "")) - {"value", "index"}:
            raise ValueError(unknown("name", name, ["value", "index"], "in an axis's suffix"))
        return self

    def expand(self, inputs: Mapping[str, Any], limit: int) -> list[tuple[Coordinate, str]]:
        """Each value with its text. Raises ValueError for bad inputs, or over `limit` values."""
        values = self._values(inputs)
        if len(values) > limit:
            raise ValueError(f"{len(values)} values are more than the family's limit of {limit}")
        if len(set(values)) < len(values):
            raise ValueError(f"{self.values_input or 'an axis'} has a value twice")
        alone = self.singleton_suffix if len(values) == 1 else None
        suffix = self.suffix if alone is None else alone
        expanded = [
            (value, suffix.format(value=value, index=index))
            for index, value in enumerate(values)
            if self.include is None or value in self.include
        ]
        if self.aggregate and len(values) > self.aggregate.only_multiple:
            expanded.append((self.aggregate.value, self.aggregate.suffix))
        return expanded

    def _values(self, inputs: Mapping[str, Any]) -> Collection[Any]:
        if self.count_input:
            count = inputs.get(self.count_input)
            if type(count) is not int or count < 0:
                raise ValueError(f"{self.count_input} must be a count, not {count!r}")
            return range(count)
        given = inputs.get(self.values_input) if self.values_input else self.values
        if given is None:
            raise ValueError(f"{self.values_input} needs a value")
        values = list(given) if isinstance(given, list | tuple) else [given]
        if self.uppercase:
            values = [value.upper() if isinstance(value, str) else value for value in values]
        if self.split and self.tokens:
            longest_first = "|".join(map(re.escape, sorted(self.tokens, key=len, reverse=True)))
            values = re.findall(rf"{longest_first}|[^,\s]+", ",".join(map(str, values)))
        for value in values if self.tokens else ():
            if value not in (self.tokens or ()):
                raise ValueError(
                    unknown("value", value, self.tokens or (), f"of {self.values_input}")
                )
        return values


class MemberRule(ProductModel):
    """A path template over inputs, `axes` and `captures`, and the inputs for which it holds."""

    path: str
    coordinates: dict[str, Coordinate] = Field(default_factory=dict)
    axes: dict[str, AxisSpec] = Field(default_factory=dict)
    captures: dict[str, _Kind] = Field(default_factory=dict)
    when: dict[str, tuple[str | int | bool, ...]] = Field(default_factory=dict)
    when_set: dict[str, bool] = Field(default_factory=dict)
    required: bool = False
    accept_existing: bool = False
    min_members: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if misplaced := self.captures.keys() - _fields(self.path.rpartition("/")[2]):
            raise ValueError(f"{shortlist(misplaced)} must be in the last part of {self.path!r}")
        return self

    def input_names(self) -> set[str]:
        """The inputs that the rule depends on."""
        sources = (axis.count_input or axis.values_input for axis in self.axes.values())
        named = _fields(self.path).difference(self.axes, self.captures)
        return named.union(self.when, self.when_set, filter(None, sources))


class FamilySpec(ProductModel):
    """The coordinates of a family, and the rules that name its members under `root`."""

    root: str = "."
    coordinates: dict[str, _Kind | tuple[_Kind, ...]]
    rules: tuple[MemberRule, ...]
    min_members: int = Field(default=0, ge=0)
    max_members: int = Field(default=10_000, ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for rule in self.rules:
            given = [*rule.coordinates, *rule.axes, *rule.captures]
            if len(set(given).intersection(self.coordinates)) < len(given):
                raise ValueError(
                    f"the rule {rule.path!r} may give each of the coordinates"
                    f" {list(self.coordinates)} once, not {given}"
                )
            for key, value in rule.coordinates.items():
                self.validate_coordinate(key, value)
        return self

    def validate_coordinate(self, key: str, value: Any) -> None:
        """Raise ValueError unless the family has the coordinate `key`, of the type of `value`."""
        if key not in self.coordinates:
            raise ValueError(unknown("coordinate", key, self.coordinates))
        kinds = self.coordinates[key]
        kinds = (kinds,) if isinstance(kinds, str) else kinds
        if type(value).__name__ not in kinds:
            raise ValueError(f"the coordinate {key} must be {' or '.join(kinds)}, not {value!r}")

    def input_names(self) -> set[str]:
        """The inputs that the family depends on."""
        return _fields(self.root).union(*(rule.input_names() for rule in self.rules))

    def validate_inputs(self, fields: Collection[str]) -> None:
        """Raise ValueError if the family uses anything but plain names among `fields`."""
        for name in sorted(self.input_names().difference(fields)):
            raise ValueError(unknown("input", name, fields, "in a product family"))


class DerivedRead(ProductModel):
    """Files or directories that a tool reads, and finds by itself from its other inputs."""

    member: Literal["file", "directory"]
    family: FamilySpec

    def validate_inputs(self, fields: Collection[str]) -> None:
        """Raise ValueError if it uses anything but plain names among `fields`."""
        self.family.validate_inputs(fields)


def _fields(template: str) -> set[str]:
    return {field for _, field, _, _ in Formatter().parse(template) if field is not None}
