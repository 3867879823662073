"""Reading the files of `--params`."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel

from shinobi.cli.options import (
    accepted_spellings,
    constants_of,
    input_type,
    scattered,
    settable_inputs,
)
from shinobi.exceptions import ParameterError, unknown
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import StepRef, scope_of
from shinobi.schema.text import choices_of, from_texts, split_types
from shinobi.schema.validation import validate_inputs
from shinobi.yaml_text import Plain, Section, YamlError, read_yaml

_OVERRIDES = "set"


class ParamFiles:
    """The inputs and step overrides in some files, of which the later wins."""

    def __init__(self, target: Scope | StepRef, paths: Sequence[str]) -> None:
        self.inputs: dict[str, Any] = {}
        self.overrides: dict[str, Any] = {}
        self._places: dict[str, str] = {}
        self._target = target
        self._scope = scope = scope_of(target)
        fields = settable_inputs(scope)
        self._names = {each: name for name in fields for each in accepted_spellings(scope, name)}
        self._names |= {name: name for name in fields}
        for path in paths:
            self._take(_read(Path(path).expanduser()))

    def under(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs, with `given` on top. A bad value is refused here, where its line is known."""
        inputs = self.inputs | dict(given)
        try:
            validate_inputs(self._scope, constants_of(self._target) | inputs, early=True)
        except ParameterError as error:
            lists = scattered(self._target)
            for name in [n for n in self.inputs if n not in given and n not in lists]:
                if found := re.search(rf"(^|; |for ){re.escape(name)}[:.;]", str(error)):
                    problem = str(error)[found.end(1) if found[1] == "; " else 0 :]
                    raise ParameterError(f"{self._places[name]}: {problem}") from None
        return inputs

    def _take(self, document: Section) -> None:
        if self._input(_OVERRIDES) is None and _OVERRIDES in document:
            overrides = document.pop(_OVERRIDES) or Section()
            if not isinstance(overrides, Section):
                raise ParameterError(
                    f"{document.places[_OVERRIDES]}: under 'set:', write STEP.PARAM: VALUE"
                )
            for key, value, _ in self._flat(overrides, "", False):
                self.overrides.pop(key, None)
                self.overrides[key] = value
        seen: dict[str, str] = {}
        for key, value, place in self._flat(document, "", True):
            if (name := self._input(key)) is None:
                known = [*self._scope.input_names(key)]
                raise ParameterError(f"{place}: {unknown('input', key, known)}")
            if name in seen:
                raise ParameterError(f"{place}: {name} is given twice, first at {seen[name]}")
            seen[name] = self._places[name] = place
            annotation = input_type(self._target, name)
            if value is not None or annotation is Any or type(None) in get_args(annotation):
                self.inputs[name] = _typed(annotation, value)

    def _flat(self, section: Section, prefix: str, inputs: bool) -> Iterator[tuple[str, Any, str]]:
        """`G: {type: phase}` is another way to write `G.type: phase`."""
        for key, value in section.items():
            name = prefix + key
            if value and isinstance(value, Section) and not (inputs and self._input(name)):
                yield from self._flat(value, f"{name}.", inputs)
            else:
                yield name, value if inputs else _plain(value), section.places[key]

    def _input(self, key: str) -> str | None:
        key = key.removeprefix("--")
        if key in self._names:
            return self._names[key]
        patterned = (
            name for name in (key, key.replace("-", "_")) if self._scope.match_pattern(name)
        )
        return next(patterned, None)


def _read(path: Path) -> Section:
    try:
        document = read_yaml(path) or Section()
    except YamlError as error:
        raise ParameterError(f"parameter file {error}") from None
    if not isinstance(document, Section):
        raise ParameterError(
            f"parameter file {path}: expected a line for each input, as in 'ms: obs.ms', with a"
            " space after the colon"
        )
    return document


def _plain(value: Any) -> Any:
    """Without the reader's own types, which other code takes for strangers."""
    return _typed(str, value)


def _typed(annotation: Any, value: Any) -> Any:
    """`value` for pydantic to check. Text stays as typed, unless the type could be misled by it."""
    single, items = split_types(annotation)
    if isinstance(value, list):
        return [_typed(_union(items or single), item) for item in value]
    if isinstance(value, dict):
        return {key: _typed(_of_key(single, key), item) for key, item in value.items()}
    if value is None:
        return None
    if items and not single and not value.startswith("["):
        return [_typed(_union(items), value)]
    if type(value) is Plain and value not in (choices := choices_of(single)):
        if isinstance(choice := choices.get(value.capitalize()), bool):
            return choice
        if float in single and str not in single:
            value = re.sub(r"(?i)^([-+]?)\.(inf|nan)$", r"\1\2", value)
        # Where there is a choice of types, only what would be written back the same.
        with suppress(ValueError):
            parsed = json.loads(value)
            if (Any in single or type(parsed) in single) and json.dumps(parsed) == value:
                return parsed
    return from_texts(annotation, [_as_argument(str(value))])


def _as_argument(text: str) -> str:
    """In a locale that lacks its letters, it still reaches the tools, as UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text


def _union(types: Sequence[Any]) -> Any:
    return Union[tuple(types)] if types else Any  # noqa: UP007


def _of_key(types: Sequence[Any], key: str) -> Any:
    """The type of one value of a mapping or a model."""
    for each in types:
        origin = get_origin(each) or each
        if isinstance(origin, type) and issubclass(origin, BaseModel):
            return field.annotation if (field := origin.model_fields.get(key)) else str
        if isinstance(origin, type) and issubclass(origin, Mapping):
            return (get_args(each) or [Any])[-1]
    return Any if Any in types else str
