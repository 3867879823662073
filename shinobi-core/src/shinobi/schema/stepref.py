"""A scope with a name, wiring and constants: one step of a recipe."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, Field, InstanceOf

from shinobi.declaration import Declaration
from shinobi.resources import Resources
from shinobi.schema.scope import Scope, call
from shinobi.schema.templates import listed
from shinobi.schema.text import annotation_of, split_types
from shinobi.schema.wiring import split_arguments

if TYPE_CHECKING:
    from shinobi.results import StepResult


class ScatterSpec(Declaration):
    """Run a step once for each item of these inputs, which are lists of one length."""

    fields: list[str] = Field(min_length=1)


class LoopIteration(Declaration):
    """The place of a step in the unrolled loop `loop`.

    `prev_step` is the same step one round earlier, and `sentinel_step` the step of that round
    whose output `sentinel_field` says whether the loop is over. Both are None in round 1.
    """

    loop: str
    index: int
    prev_step: str | None = None
    sentinel_step: str | None = None
    sentinel_field: str
    # Whether this step's own output is the sentinel of its round.
    decides: bool = False
    final: bool = False
    # Its place in a loop within this loop's body.
    inner: "LoopIteration | None" = None


class StepRef(Declaration):
    """A named use of a scope. With `func`, that function runs in its place."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: str = Field(min_length=1)
    step: InstanceOf[Scope]
    func: Callable[..., Any] | None = None
    wiring: dict[str, Any] = Field(default={})
    params: dict[str, Any] = Field(default={})
    scatter: ScatterSpec | None = None
    after: list[str] = Field(default=[])
    loop: LoopIteration | None = None

    def __call__(self, /, **arguments: Any) -> "StepResult":
        """Run with these inputs. Any option of `shinobi.run` may stand beside them."""
        return call(self, self.step, arguments)

    def loops(self) -> Iterator[LoopIteration]:
        """The step's place in each loop that it is in, outermost first."""
        level = self.loop
        while level is not None:
            yield level
            level = level.inner


def scope_of(target: Scope | StepRef) -> Scope:
    """The schema of something that can be run."""
    return target.step if isinstance(target, StepRef) else target


def with_lists(scope: Scope, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Inputs are read several times, so an iterator for a list, such as a glob, is read now."""
    values = dict(arguments)
    for name, value in arguments.items():
        if (
            isinstance(value, Iterator | list | tuple)
            and split_types(annotation_of(scope, name))[1]
        ):
            values[name] = listed(value)
    return values


Scatter = Sequence[str] | ScatterSpec | None


def bind(
    name: str,
    target: Scope | StepRef,
    arguments: dict[str, Any],
    *,
    func: Callable[..., Any] | None = None,
    backend: str | None = None,
    scatter: Scatter = None,
    resources: Resources | None = None,
) -> StepRef:
    """Make a step of `target`. A StepRef brings its function, constants and scatter along."""
    if isinstance(target, StepRef):
        arguments = {**target.params, **arguments}
        func, scatter, target = func or target.func, scatter or target.scatter, target.step
    if not isinstance(target, Scope):
        raise TypeError(f"step {name!r} needs a Cab, a Recipe or a decorated step, not {target!r}")
    # These two are ours, unless the scope has inputs of the same names.
    ours = {"after", "backend"}.intersection(arguments).difference(target.inputs_model.model_fields)
    options = {option: arguments.pop(option) for option in ours}
    wiring, params = split_arguments(with_lists(target, arguments))
    if scatter is not None and not isinstance(scatter, ScatterSpec):
        scatter = ScatterSpec(fields=_names(scatter))
    return StepRef(
        name=name,
        step=target.with_backend(options.get("backend", backend)).with_resources(resources),
        func=func,
        wiring=wiring,
        params=params,
        scatter=scatter,
        after=_names(options.get("after", ())),
    )


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
