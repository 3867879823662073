"""`Recipe`: steps and the wiring between them."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from pydantic import Field, PrivateAttr

from shinobi.exceptions import UnknownNameError, unknown
from shinobi.resources import Resources
from shinobi.results import notebook_view
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import Scatter, StepRef, bind
from shinobi.schema.unroll import Body, unroll
from shinobi.schema.wiring import InputRef, OutputRef, Template, parts


class Proxy:
    """Makes references: `proxy.name`, or `proxy("name")` where that isn't an identifier."""

    def __init__(
        self, kind: str, where: str, names: Callable[[], Iterable[str]], find: Callable[[str], Any]
    ) -> None:
        # One private attribute, so that no field's name is taken.
        self.__lookup = kind, where, names, find

    def __call__(self, name: str, *more: str) -> Any:
        kind, where, names, find = self.__lookup
        found = find(name)
        if found is None:
            raise UnknownNameError(unknown(kind, name, names(), where))
        return found(*more) if more else found

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self(name)

    def __dir__(self) -> list[str]:
        return list(self.__lookup[2]())


class LoopRef:
    """The names of a loop's steps, and `outputs`: those of the last round that runs."""

    def __init__(self, name: str, steps: list[str], final: dict[str, Any]) -> None:
        self.name = name
        self.steps = steps
        self._final = final

    @property
    def outputs(self) -> Proxy:
        """References for wiring what follows the loop."""
        return Proxy("output", f"of loop {self.name!r}", self._final.keys, self._final.get)


class Recipe(Scope):
    """A declared graph of steps. Its methods add to it; nothing runs until it is called."""

    steps: list[StepRef] = Field(default=[])
    output_wiring: dict[str, Any] = Field(default={})
    max_workers: int | None = Field(default=None, ge=1)

    _places: dict[str, int] = PrivateAttr(default={})
    _loops: dict[str, LoopRef] = PrivateAttr(default={})

    @property
    def inputs(self) -> Proxy:
        """References to the recipe's inputs: `recipe.inputs.ms`."""
        return Proxy(
            "input",
            f"of recipe {self.name!r}",
            self.input_names,
            lambda name: InputRef(field=name) if self.accepts(name) else None,
        )

    @property
    def outputs(self) -> Proxy:
        """References to steps' outputs: `recipe.outputs.step.field`, or `("step", "field")`."""
        return Proxy(
            "step",
            f"in recipe {self.name!r}",
            lambda: [*self._loops, *(ref.name for ref in self.steps)],
            self._outputs_of,
        )

    def add_step(
        self,
        name: str | None = None,
        scope: Scope | StepRef | None = None,
        /,
        *,
        scatter: Scatter = None,
        resources: Resources | None = None,
        **kwargs: Any,
    ) -> Self:
        """Add a step. Each keyword gives an input a constant, a reference or a `fmt` template.

        `scatter` names the inputs to fan out over. `after=[...]` names steps or loops that
        must finish first, and `backend=` overrides the scope's.
        """
        # Given by position, these two leave their keywords to the tool: WSClean has a `name`.
        name = kwargs.pop("name", "") if name is None else name
        scope = kwargs.pop("scope", None) if scope is None else scope
        self._append(bind(name, scope, kwargs, scatter=scatter, resources=resources))
        return self

    def step(
        self,
        scope: Scope,
        *,
        backend: str | None = None,
        scatter: Scatter = None,
        resources: Resources | None = None,
        **kwargs: Any,
    ) -> Callable[[Callable[..., Any]], StepRef]:
        """Like `add_step`, as a decorator of the function that will drive `scope`."""

        def decorate(func: Callable[..., Any]) -> StepRef:
            options: Any = {"backend": backend, "scatter": scatter, "resources": resources}
            return self._append(bind(func.__name__, scope, dict(kwargs), func=func, **options))

        return decorate

    def add_loop(
        self,
        name: str,
        body: Scope | StepRef,
        *,
        max_iter: int,
        until: str,
        carry: dict[str, str],
        index_input: str | None = None,
        **kwargs: Any,
    ) -> LoopRef:
        """Add `max_iter` rounds of `body`; those after the one that converges are skipped.

        `until` names the output that says so: a true boolean, or a file that the round made.
        `carry` maps outputs of one round to inputs of the next, `index_input` receives the
        round's number from 1, and `kwargs` are the first round's inputs, as in `add_step`.
        """
        first = self._after_loops(bind(name, body, kwargs))
        scope, parts = first.step, None
        if isinstance(scope, Recipe) and first.func is None and first.scatter is None:
            parts = Body(scope.steps, scope.output_wiring)
        steps, final = unroll(first, parts, max_iter, until, carry, index_input)
        self.steps += steps
        self._loops[name] = LoopRef(name, [ref.name for ref in steps], final)
        return self._loops[name]

    def set_output(self, field: str, ref: Any) -> Self:
        """Take the recipe's output `field` from a reference or a `fmt` template."""
        self.output_wiring[field] = ref
        return self

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """For notebooks: its inputs, steps and outputs. Of a loop, only the first round."""
        inputs = [
            (
                name,
                "required"
                if field.is_required()
                else repr(field.get_default(call_default_factory=False)),
                field.description or "",
            )
            for name, field in self.inputs_model.model_fields.items()
        ]
        rounds = {level.loop: level.index for ref in self.steps for level in ref.loops()}
        steps = [
            (ref.name, ref.step.name, _arguments(ref), _repeats(ref, rounds))
            for ref in self.steps
            if all(level.index == 1 for level in ref.loops())
        ]
        outputs = [(name, _source(source)) for name, source in self.output_wiring.items()]
        tables: Any = {
            ("input", "default", ""): inputs,
            ("step", "runs", "given", ""): steps,
            ("output", "from"): outputs,
        }
        return notebook_view(f"recipe {self.name}", self.info, tables)

    def _append(self, ref: StepRef) -> StepRef:
        self.steps.append(self._after_loops(ref))
        return ref

    def _after_loops(self, ref: StepRef) -> StepRef:
        """A loop is no step, so to come after it is to come after its steps."""
        if ref.after:
            loops = self._loops
            ref.after = [s for n in ref.after for s in (loops[n].steps if n in loops else [n])]
        return ref

    def _find(self, name: str) -> StepRef | None:
        places, steps = self._places, self.steps
        # Index the steps that are new; all of them if the user has edited the list.
        for start in (len(places), 0):
            places.update((ref.name, place) for place, ref in enumerate(steps[start:], start))
            if (place := places.get(name, len(steps))) < len(steps) and steps[place].name == name:
                return steps[place]
            if name in self._loops:
                break
        return None

    def _outputs_of(self, step: str) -> Proxy | None:
        if (ref := self._find(step)) is None:
            return self._loops[step].outputs if step in self._loops else None
        scope = ref.step
        return Proxy(
            "output",
            f"of step {step!r}",
            lambda: scope.outputs_model.model_fields,
            lambda field: OutputRef(step=step, field=field) if scope.provides(field) else None,
        )


def _source(source: Any) -> str:
    """Where a wired value comes from."""
    refs = (part for part in parts(source) if isinstance(part, InputRef | OutputRef))
    names = " + ".join(f"{getattr(ref, 'step', 'inputs')}.{ref.field}" for ref in refs)
    return f"fmt({source.text!r}{names and ', '}{names})" if isinstance(source, Template) else names


def _arguments(ref: StepRef) -> str:
    wired = (f"{name} ← {_source(source)}" for name, source in ref.wiring.items())
    return ", ".join([*wired, *(f"{name} = {value}" for name, value in ref.params.items())])


def _repeats(ref: StepRef, rounds: dict[str, int]) -> str:
    loops = [f"up to {rounds[level.loop]} rounds" for level in ref.loops()]
    return ", ".join(
        loops + [f"for each {name}" for name in (ref.scatter and ref.scatter.fields) or ()]
    )
