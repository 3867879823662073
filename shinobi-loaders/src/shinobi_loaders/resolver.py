"""A loaded cab's formulas and dynamic parameters, worked out from one step's inputs."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pydantic import BaseModel

from shinobi import ParamPattern, Scope
from shinobi.exceptions import ParameterError, shortlist, unknown
from shinobi.schema.resolver import Resolver, Values
from shinobi.schema.templates import Unknown, is_known, leaves, path_text
from shinobi.schema.text import split_types
from shinobi.schema.validation import validate_field
from shinobi.yaml_text import YamlError
from shinobi_loaders.composition import Document
from shinobi_loaders.formulas import UNSET, FormulaError, NotYetError, evaluate, substitute
from shinobi_loaders.values import convert, guess, normal_path

MAX_COMBINATIONS = 10_000


class Formula(NamedTuple):
    """A value as its document has it, and where. `fallback` stands in for UNSET."""

    source: Any
    place: str
    implicit: bool = False
    required: bool = False
    fallback: Any = None

    @property
    def has_glob(self) -> bool:
        """Whether it looks for files by a pattern."""
        return "GLOB" in str(self.source)

    def value(self, names: "Context") -> Any:
        """Raises ParameterError, naming the field, or NotYetError."""
        try:
            value = evaluate(self.source, names)
        except FormulaError as error:
            raise ParameterError(f"{self.place}: in {self.source!r:.200}, {error}") from None
        return self.fallback if value is UNSET else value


class Terms(NamedTuple):
    """Inputs that exist once for each item of the input `field`, with their defaults."""

    field: str
    lower_case: bool
    pattern: ParamPattern
    defaults: dict[str, Any]


class Product(NamedTuple):
    """One dynamic output. If `existing`, the tool may read what is already there."""

    name: str
    paths: Any
    must_exist: bool
    existing: bool


class Products(NamedTuple):
    """Outputs that exist once for each combination of `variables`."""

    variables: dict[str, Formula]
    name: Formula
    path: Formula
    must_exist: Formula
    accept_existing: Formula


@dataclass
class CabResolver(Resolver):
    """See `Resolver`. `fields` gives the field of each name as the document spells it."""

    document: Document = field(compare=False)
    fields: dict[str, str] = field(default_factory=dict)
    input_formulas: dict[str, Formula] = field(default_factory=dict)
    output_formulas: dict[str, Formula] = field(default_factory=dict)
    #: The outputs that must be there afterwards if they have a value.
    promised: list[str] = field(default_factory=list)
    terms: list[Terms] = field(default_factory=list)
    products: list[Products] = field(default_factory=list)
    product_names: list[ParamPattern] = field(default_factory=list)
    native: bool = False
    has_globs: bool = False

    def __deepcopy__(self, memo: Any) -> "CabResolver":
        return self

    def computes(self, name: str) -> bool:
        if name in self.output_formulas:
            return True
        if name in self.input_formulas:
            return self.input_formulas[name].implicit
        return any(pattern.matches(name) for pattern in self.product_names)

    def convert(self, annotation: Any, value: Any) -> Any:
        return value if self.native else convert(annotation, value)

    def inputs(self, scope: Scope, values: Values, early: bool = False) -> dict[str, Any]:
        context = Context(self, values, not early, scope)
        done = dict(values) | {name: context.input(name) for name in self.input_formulas}
        for terms in self.terms:
            done = _with_terms(terms, done, scope)
        return done

    def fill(self, text: str, values: Values) -> str:
        try:
            return substitute(text, Context(self, values, True))
        except NotYetError:
            return text
        except FormulaError as error:
            raise ParameterError(f"in its command, {text!r:.200}: {error}") from None

    def output(self, scope: Scope, name: str, values: Values) -> Any:
        if name in self.output_formulas:
            return Context(self, values, False, scope).output(name)
        if name in self.input_formulas:
            return values.get(name)
        try:
            found = {each.name: each.paths for each in self._products(values, False)}
        except NotYetError:
            return Unknown(f"<{name}>")
        if name not in found:
            listed = shortlist(found, 12) or "none"
            raise ParameterError(f"with these inputs, {scope.name} has no {name!r}, but {listed}")
        return found[name]

    def dynamic_outputs(self, values: Values) -> dict[str, Any]:
        try:
            return {p.name: p.paths for p in self._products(values, False) if not p.existing}
        except NotYetError:
            return {}

    def globs(self, values: Values) -> list[str]:
        context = _NotingContext(self, values)
        for formula in self.output_formulas.values():
            context.note(formula)
        with suppress(NotYetError):
            for products in self.products:
                for _ in _combinations(list(products.variables.items()), context):
                    if not products.accept_existing.value(context):
                        context.note(products.path)
        return context.patterns

    def finish(self, scope: Scope, values: Values, outputs: Values) -> dict[str, Any]:
        context = Context(self, values, True, scope)
        done = dict(outputs) | {name: context.output(name) for name in self.output_formulas}
        promised = list(self.promised)
        for name, paths, must_exist, _ in self._products(values, True):
            done[name] = paths
            promised += [name] * must_exist
        for name in promised:
            paths = (p for p in leaves(done.get(name)) if isinstance(p, PurePath))
            if missing := [str(path) for path in paths if not os.path.exists(path)]:
                raise ParameterError(f"it didn't make {shortlist(missing)}, its output {name}")
        return done

    def _products(self, values: Values, finished: bool) -> Iterator[Product]:
        for products in self.products:
            context = Context(self, values, finished)
            for _ in _combinations(list(products.variables.items()), context):
                name = str(products.name.value(context))
                existing = bool(products.accept_existing.value(context))
                try:
                    path = products.path.value(context)
                except NotYetError:
                    yield Product(name, Unknown(f"<{name}>"), False, existing)
                    continue
                if path is not None:
                    paths = [normal_path(str(each)) for each in leaves(path)]
                    must_exist = finished and bool(products.must_exist.value(context))
                    value = paths if isinstance(path, list) else paths[0]
                    yield Product(name, value, must_exist, existing)


def _combinations(variables: list[tuple[str, Formula]], context: "Context") -> Iterator[None]:
    """Give `context` each combination in turn. A variable may depend on those before it."""
    if not variables:
        yield
        return
    (name, formula), *rest = variables
    value = formula.value(context)
    for item in value if isinstance(value, list) else [value]:
        context.each[name] = item
        context.rounds += 1
        if context.rounds > MAX_COMBINATIONS:
            raise ParameterError(f"{formula.place}: more than {MAX_COMBINATIONS:,} combinations")
        yield from _combinations(rest, context)


def _with_terms(terms: Terms, values: dict[str, Any], scope: Scope) -> dict[str, Any]:
    """`values`, with the inputs of each term in the order of the terms."""
    if not is_known(listed := values.get(terms.field)):
        return values
    names = [str(term) for term in leaves(listed) if term is not None]
    names = [name.lower() for name in names] if terms.lower_case else names
    dynamic = {}
    for term in names:
        for attr, default in terms.defaults.items():
            if not terms.pattern.matches(name := terms.pattern.spell(attr, term)):
                raise ParameterError(
                    f"{terms.field}: {term!r} can't be a term; give each by itself"
                )
            if (value := values.get(name, default)) is not None or name in values:
                dynamic[name] = value
    for name in values.keys() - dynamic.keys() - scope.inputs_model.__pydantic_fields__.keys():
        if terms.pattern.matches(name):
            problem = unknown("term", name.partition(".")[0], names, f"in {name}")
            raise ParameterError(f"{problem} (the terms are those of {terms.field})")
    return {name: value for name, value in values.items() if name not in dynamic} | dynamic


class Context:
    """The names that a cab's formulas can use. Each formula is evaluated once, when needed."""

    def __init__(
        self, cab: CabResolver, values: Values, files_ready: bool, scope: Scope | None = None
    ) -> None:
        self.cab, self.values, self.files_ready, self.scope = cab, dict(values), files_ready, scope
        self.each: dict[str, Any] = {}
        self.rounds = 0
        self._results: dict[Any, Any] = {}
        self._open: list[str] = []

    def lookup(self, name: str) -> Any:
        """See `formulas.Names`."""
        space, _, rest = name.partition(".")
        if space == "each" and rest in self.each:
            return self.each[rest]
        if space == "config":
            return self._setting(rest)
        if space != "current":
            raise FormulaError(
                f"{name} is not of this cab: a formula can use only current.* and config.*;"
                " give the parameter a value in the recipe"
            )
        value = self._parameter(rest)
        if not is_known(value):
            raise NotYetError
        return UNSET if value is None else _as_data(value)

    def matches(self, pattern: str) -> list[str]:
        """See `formulas.Names`."""
        if not self.files_ready:
            raise NotYetError
        return sorted(glob.glob(pattern))

    def input(self, name: str) -> Any:
        """The value of an input, which its formula gives unless the caller did."""
        value, formula = self.values.get(name), self.cab.input_formulas.get(name)
        if formula is None or self.scope is None:
            return value
        is_due = value is None if formula.implicit else name not in self.values
        if is_due or str(value) == str(formula.source):
            value = self._field(self.scope.inputs_model, name, formula)
        if value is None and formula.required:
            raise ParameterError(f"{name} is required")
        return value

    def output(self, name: str) -> Any:
        """The value of an output that has a formula."""
        if (given := self.values.get(name)) is not None:
            return given
        formula = self.cab.output_formulas[name]
        if self.scope is None:
            return self._once(name, formula)
        return self._field(self.scope.outputs_model, name, formula)

    def _parameter(self, written: str) -> Any:
        name = self.cab.fields.get(written, written)
        if name in self.cab.output_formulas:
            return self.output(name)
        known = name in self.values or name in self.cab.fields.values()
        if not known and not any(terms.pattern.matches(name) for terms in self.cab.terms):
            raise FormulaError(unknown("parameter", written, self.cab.fields))
        return self.input(name)

    def _setting(self, dotted: str) -> Any:
        try:
            with self.cab.document.allowance.on_loan():
                entry = self.cab.document.setting(dotted)
        except LookupError:
            return UNSET
        except YamlError as error:
            raise FormulaError(str(error)) from None
        value = self._once(f"config.{dotted}", Formula(guess(entry.value), str(entry)))
        return UNSET if value is None else value

    def _field(self, model: type[BaseModel], name: str, formula: Formula) -> Any:
        try:
            value = self._once(name, formula)
        except NotYetError:
            # With the formula, so that a step's cache key changes when that does.
            return Unknown(f"<{name} {formula.source}>")
        single, items = split_types(model.model_fields[name].annotation)
        if isinstance(value, list) and not items and Any not in single:
            if len(value) > 1:
                listed = shortlist(map(str, value))
                raise ParameterError(f"{formula.place}: takes one value, but got {listed}")
            value = value[0] if value else None
        return None if value is None else validate_field(model, name, value)

    def _once(self, name: str, formula: Formula) -> Any:
        if name in self._open:
            raise FormulaError(f"there is a cycle: {' -> '.join([*self._open, name])}")
        if name not in self._results:
            self._open.append(name)
            try:
                self._results[name] = formula.value(self)
            finally:
                self._open.pop()
        return self._results[name]


class _NotingContext(Context):
    """Finds no file, and notes what was looked for."""

    def __init__(self, cab: CabResolver, values: Values) -> None:
        super().__init__(cab, values, files_ready=False)
        self.patterns: list[str] = []

    def matches(self, pattern: str) -> list[str]:
        self.patterns.append(pattern)
        return []

    def note(self, formula: Formula) -> None:
        # A formula may well fail for want of a match.
        with suppress(NotYetError, ParameterError):
            if formula.has_glob:
                formula.value(self)


def _as_data(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    return path_text(value) if isinstance(value, Path) else value
