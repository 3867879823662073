"""References from a step's inputs to the values that feed them."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import StrictInt, StrictStr

from shinobi.declaration import Declaration
from shinobi.exceptions import RecipeGraphError, unknown
from shinobi.schema.templates import leaves, placeholders


class InputRef(Declaration):
    """The input `field` of the enclosing recipe."""

    field: str

    def __format__(self, spec: str) -> str:
        raise _no_value_yet(self.field)


class OutputRef(Declaration):
    """The output `field` of the step `step`."""

    step: str
    field: str
    selection: dict[str, StrictInt | StrictStr] | None = None

    def select(self, **coordinates: int | str) -> "OutputRef":
        """The one member of a product family that has these coordinates."""
        if self.selection is not None:
            raise RecipeGraphError(
                f"{self.step}.{self.field} is one member already; give one select all coordinates"
            )
        return OutputRef(step=self.step, field=self.field, selection=coordinates)

    def __format__(self, spec: str) -> str:
        raise _no_value_yet(f"{self.step}.{self.field}")


def _no_value_yet(name: str) -> RecipeGraphError:
    return RecipeGraphError(
        f"{name} has no value until the recipe runs, so it can't go in an f-string;"
        ' use shinobi.fmt("...{x}...", x=<the reference>)'
    )


class Template:
    """Text that is built from other values when the step runs. Made by `fmt`."""

    __slots__ = ("text", "values")

    def __init__(self, text: str, values: dict[str, Any]) -> None:
        self.text = text
        self.values = values

    def __repr__(self) -> str:
        return f"fmt({self.text!r}, **{self.values!r})"


def fmt(template: str, /, **values: Any) -> Template:
    """Wire an input to a `str.format` template over references and constants.

    For example `fmt("round{n:02d}", n=recipe.inputs.cycle)`.
    """
    try:
        names = placeholders(template)
    except ValueError as error:
        raise RecipeGraphError(f"bad template {template!r}: {error}") from None
    for name in set(names) - values.keys():
        raise RecipeGraphError(unknown("name", name, values, f"in the template {template!r}"))
    for name in values.keys() - set(names):
        raise RecipeGraphError(f"the template {template!r} never uses {name!r}")
    return Template(template, values)


def is_wired(value: Any) -> bool:
    """Whether `value` is, or holds, a reference or a template."""
    return any(isinstance(leaf, InputRef | OutputRef | Template) for leaf in leaves(value))


def parts(source: Any) -> Iterator[InputRef | OutputRef | Template]:
    """Every reference and template in `source`; a template comes after what it uses."""
    for leaf in leaves(source):
        if isinstance(leaf, Template):
            yield from parts(leaf.values)
            yield leaf
        elif isinstance(leaf, InputRef | OutputRef):
            yield leaf


def substitute(
    source: Any,
    reference: Callable[[InputRef | OutputRef], Any],
    template: Callable[[str, dict[str, Any]], Any] = Template,
) -> Any:
    """A copy of `source`, with its references and templates replaced by the two functions."""
    if isinstance(source, (OutputRef, InputRef)):
        return reference(source)
    if isinstance(source, Template):
        return template(source.text, substitute(source.values, reference, template))
    if type(source) in (list, tuple):
        return type(source)(substitute(item, reference, template) for item in source)
    if type(source) is dict:
        return {key: substitute(item, reference, template) for key, item in source.items()}
    return source


def split_arguments(arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Part a step's keyword arguments into its wiring and its constants."""
    wiring = {name: value for name, value in arguments.items() if is_wired(value)}
    return wiring, {name: value for name, value in arguments.items() if name not in wiring}
