"""From a family's rules and a step's inputs to the paths of its members."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from string import Formatter
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel

from shinobi.exceptions import ParameterError, shortlist
from shinobi.schema.annotations import alternatives
from shinobi.schema.scope import Scope
from shinobi.schema.templates import Unknown, is_known, placeholders

if TYPE_CHECKING:
    from shinobi.products import FamilySpec, MemberRule

Coordinates = dict[str, int | str]
_CAPTURES = {"int": r"\d+", "str": ".+?"}


class Candidate(NamedTuple):
    """A member that a step may make. With `regex`, any number of them, in the directory `path`."""

    path: str
    regex: re.Pattern[str] | None
    coordinates: Coordinates
    rule: "MemberRule"

    def present(self, base: str = "") -> Iterator[tuple[str, Coordinates]]:
        """Those that are there. A relative path is looked for under `base`."""
        where = os.path.join(base, self.path)
        if self.regex is None:
            if os.path.exists(where):
                yield self.path, self.coordinates
            return
        names = sorted(os.listdir(where), key=_natural) if os.path.isdir(where) else ()
        for name in names:
            if match := self.regex.fullmatch(name):
                kinds = self.rule.captures.items()
                found = {
                    key: int(match[key]) if kind == "int" else match[key] for key, kind in kinds
                }
                yield str(Path(self.path, name)), self.coordinates | found


def _natural(name: str) -> list[Any]:
    """So that 2 comes before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def candidates(spec: "FamilySpec", inputs: Mapping[str, Any]) -> list[Candidate] | None:
    """All that the rules allow for these inputs; None while those aren't known."""
    if not all(is_known(inputs.get(name)) for name in spec.input_names()):
        return None
    found: list[Candidate] = []
    try:
        for rule in (rule for rule in spec.rules if _applies(spec, rule, inputs)):
            axes = [axis.expand(inputs, spec.max_members) for axis in rule.axes.values()]
            for choice in product(*axes):
                values, texts = (
                    {k: pair[i] for k, pair in zip(rule.axes, choice, strict=True)} for i in (0, 1)
                )
                found.append(
                    _candidate(spec, rule, {**inputs, **texts}, {**rule.coordinates, **values})
                )
                if len(found) > spec.max_members:
                    raise ValueError(f"it would have more than {spec.max_members} members")
    except ValueError as error:
        raise ParameterError(f"a product family: {error}") from None
    return found


def _applies(spec: "FamilySpec", rule: "MemberRule", inputs: Mapping[str, Any]) -> bool:
    named = {*placeholders(spec.root), *placeholders(rule.path)}.difference(
        rule.axes, rule.captures
    )
    return (
        all(inputs.get(name) in allowed for name, allowed in rule.when.items())
        and all((inputs.get(name) is not None) == is_set for name, is_set in rule.when_set.items())
        and all(inputs.get(name) is not None for name in named)
    )


def _candidate(
    spec: "FamilySpec", rule: "MemberRule", values: Mapping[str, Any], coordinates: Any
) -> Candidate:
    texts = {name: str(v) if isinstance(v, os.PathLike) else v for name, v in values.items()}
    # A NUL can be in no name, so it can mark the captures until the rest is escaped.
    marks = {name: f"\0{name}\0" for name in rule.captures}
    filled = "".join(
        literal + (marks.get(field) or format(texts[field], style or "") if field else "")
        for literal, field, style, _ in Formatter().parse(rule.path)
    )
    path = Path(spec.root.format_map(texts), filled)
    if not marks:
        return Candidate(str(path), None, coordinates, rule)
    regex, seen = "", set()
    for place, part in enumerate(path.name.split("\0")):
        if place % 2 == 0:
            regex += re.escape(part)
        else:
            regex += (
                f"(?P={part})" if part in seen else f"(?P<{part}>{_CAPTURES[rule.captures[part]]})"
            )
            seen.add(part)
    return Candidate(str(path.parent), re.compile(regex), coordinates, rule)


class UnknownFamily(Unknown):
    """A family whose step has yet to run."""

    __slots__ = ("members",)

    def __init__(self, text: str, members: list[Candidate] | None) -> None:
        is_listed = members is not None and not any(member.regex for member in members)
        self.members = members or [] if is_listed else []
        super().__init__(text, tuple(Path(member.path) for member in self.members))

    def select(self, **coordinates: int | str) -> Any:
        """The member's path, if only one rule could give it."""
        paths = {m.path for m in self.members if coordinates.items() <= m.coordinates.items()}
        if self.members and len(paths) != 1:
            have = shortlist(str(member.coordinates) for member in self.members)
            count = f"{len(paths)} members" if paths else "no member"
            raise ValueError(
                f"{count} of {self.text} will have {coordinates}; there will be {have}"
            )
        return Unknown(self.text, tuple(map(Path, paths)))


def holds_directories(scope: Scope, field: str) -> bool:
    """Whether the output `field` is a DirectoryBundle, or a family of them."""
    return "DirectoryBundle" in str(scope.outputs_model.model_fields[field].annotation)


def build_family(
    scope: Scope, field: str, found: list[tuple[Candidate, str, Coordinates]], of: list[Candidate]
) -> Any:
    """The value of the output `field`, from the members `found` among the candidates `of`."""
    spec = scope.families()[field]
    if holds_directories(scope, field):
        found = [each for each in found if os.path.isdir(each[1])]
    members: dict[tuple[Any, ...], tuple[str, Coordinates]] = {}
    for _, path, coordinates in found:
        other = members.setdefault(tuple(sorted(coordinates.items())), (path, coordinates))[0]
        if other != path:
            raise ParameterError(f"{other} and {path} are both {field} at {coordinates}")
    made = {id(candidate) for candidate, *_ in found}
    if lacking := [c.path for c in of if c.rule.required and id(c) not in made]:
        raise ParameterError(f"it didn't make {shortlist(lacking)}, required in {field}")
    for rule in {id(c.rule): c.rule for c in of}.values():
        if sum(candidate.rule is rule for candidate, *_ in found) < rule.min_members:
            raise ParameterError(f"{field} needs at least {rule.min_members} like {rule.path}")
    if not spec.min_members <= len(members) <= spec.max_members:
        limits = f"{spec.min_members} to {spec.max_members}"
        raise ParameterError(f"it made {len(members)} members of {field}, which must have {limits}")
    listed = [
        {"coordinates": coordinates, "value": Path(path)} for path, coordinates in members.values()
    ]
    model = alternatives(scope.outputs_model.model_fields[field].annotation)[0]
    return model.model_validate({"resolved": True, "members": listed})


def bundle_inventories(outputs: BaseModel) -> list[dict[str, Any]]:
    """For each DirectoryBundle among the families in `outputs`: its `root` and its `entries`."""
    from shinobi.products import DirectoryBundle, ProductFamily

    found = []
    for family in (value for _, value in outputs if isinstance(value, ProductFamily)):
        for member in (m for m in family.members if isinstance(m.value, DirectoryBundle)):
            root = member.value.path.absolute()
            entries = [
                {"path": os.path.relpath(p, root), "kind": "directory" if p.is_dir() else "file"}
                for p in (root, *sorted(root.rglob("*")))
            ]
            found.append({"root": str(root), "entries": entries})
    return found
