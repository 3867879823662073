"""How a loader gives a cab the values that its document leaves to be worked out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shinobi.schema.scope import Scope

Values = Mapping[str, Any]


class Resolver(ABC):
    """A scope's formulas. Any value may be `Unknown`, and any method may raise ParameterError."""

    #: Whether `globs` ever gives any.
    has_globs = False

    @abstractmethod
    def computes(self, name: str) -> bool:
        """Whether the implicit input or the output `name` gets its value from here."""

    @abstractmethod
    def convert(self, annotation: Any, value: Any) -> Any:
        """The value of a dynamically named input, as it should be validated."""

    @abstractmethod
    def inputs(self, scope: "Scope", values: Values, early: bool = False) -> dict[str, Any]:
        """`values`, complete. Doing it twice changes nothing.

        `early` says that other steps will run first, so files aren't to be looked at yet.
        """

    @abstractmethod
    def fill(self, text: str, values: Values) -> str:
        """A part of the command, with the values that it refers to."""

    @abstractmethod
    def output(self, scope: "Scope", name: str, values: Values) -> Any:
        """An output that it computes, as far as that can be told before the run."""

    @abstractmethod
    def dynamic_outputs(self, values: Values) -> dict[str, Any]:
        """The paths that a run with these inputs gives besides the fields of its model."""

    @abstractmethod
    def globs(self, values: Values) -> list[str]:
        """The patterns by which it will find outputs. They count as `harvest` patterns."""

    @abstractmethod
    def finish(self, scope: "Scope", values: Values, outputs: Values) -> dict[str, Any]:
        """`outputs`, complete and checked, now that the tool has succeeded."""
