"""The nodes of a plan, and what each knows of its values before it has run."""

from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

from shinobi.exceptions import ParameterError
from shinobi.resources import Resources
from shinobi.results import StepResult
from shinobi.schema.decorators import PyFunction
from shinobi.schema.paths import declared_output
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import StepRef
from shinobi.schema.templates import Unknown, is_known, leaves, render
from shinobi.schema.validation import Inputs, validate_inputs
from shinobi.schema.wiring import InputRef, OutputRef, substitute

Position = tuple[float, ...]
_ATOMS = (str, int, float, Path, type(None))
_NO_INPUTS = Inputs(None, {})


class State(Enum):
    """How far a node has come."""

    WAITING = "waiting"
    DONE = "done"
    #: It failed, or a failure keeps it from running.
    DEAD = "dead"


class Node:
    """Something that waits for other nodes. `position` orders a run with one worker."""

    def __init__(self, name: str, position: Position, ref: StepRef, group: "Group | None") -> None:
        self.name, self.position, self.ref, self.group = name, position, ref, group
        self.scope: Scope = ref.step
        self.backend: str | None = ref.step.backend or (group.backend if group else None)
        self.resources: Resources | None = ref.step.resources or (
            group.resources if group else None
        )
        #: Its place in a scatter; None for the one slice that stands for a list not yet known.
        self.index: int | None = None
        #: True within such a stand-in, which is checked and shown but never run.
        self.ghost: bool = group.ghost if group else False
        self.needs: list[Node] = []
        self.dependents: list[Node] = []
        self.waiting = 0
        self.state = State.WAITING
        self.overrides: dict[str, Any] = {}
        self.given: dict[str, Any] = {}
        self.inputs = _NO_INPUTS
        self.outputs: dict[str, Any] = {}
        self.unknowns = 0
        self.result: StepResult | None = None
        #: The step of an earlier round that answers for this one, if it was skipped.
        self.stand_in: Node | None = None
        #: For the root of a call that a step's function makes, that step.
        self.caller: Node | None = None
        #: Its cache key, once it has run or been reused.
        self.key: str | None = None
        #: True in a rehearsal, if it would run: it counts as done, with its values still unknown.
        self.assumed = False
        #: If it is dead, the node whose failure is the cause.
        self.blamed: Node | None = None

    @property
    def is_settled(self) -> bool:
        """Whether its outputs are final."""
        return self.state is State.DONE and not self.assumed

    @property
    def kind(self) -> str:
        """As in its result."""
        if isinstance(self.scope, Cab | Recipe) and not isinstance(self.ref.func, PyFunction):
            return "cab" if isinstance(self.scope, Cab) else "recipe"
        return "pyfunc"

    @property
    def opts_out(self) -> bool:
        """Whether it, or else the nearest recipe that says, has `cache=False`."""
        outer = self.group or self.caller
        return bool(outer and outer.opts_out) if self.scope.cache is None else not self.scope.cache

    @property
    def end(self) -> "Node":
        """The node that others wait for when they need this step."""
        return self

    def need(self, other: "Node") -> None:
        """Wait for `other`."""
        self.needs.append(other)
        other.dependents.append(self)
        self.waiting += other.state is not State.DONE

    def output(self, field: str) -> Any:
        """The value of an output, or `Unknown`."""
        if self.stand_in is not None:
            return self.stand_in.output(field)
        if field in self.outputs:
            return self.outputs[field]
        return declared_output(self.scope, field, self.inputs.values)

    def forecast(self, early: bool) -> bool:
        """Work out what can be known now, and say whether that may be more than before.

        `early` says that other steps will run first.
        """
        given = self._given()
        if self.inputs.model is not None and _same(given, self.given):
            return False
        self.inputs, self.given = validate_inputs(self.scope, given, early), given
        return True

    def _given(self) -> dict[str, Any]:
        group = self.group
        if group is None:
            given = self.ref.params
        elif group.ref.scatter:
            given = group.slice_inputs(self.index)
        elif self.ref.wiring:
            given = self.ref.params | group.resolve(self.ref.wiring, self.ref)
        else:
            return self.ref.params | self.overrides
        self.unknowns = _count_unknowns(given)
        return given | self.overrides


def _same(values: dict[str, Any], before: dict[str, Any]) -> bool:
    """Only values that can't have been changed in place count as the same."""
    return all(
        isinstance(value, _ATOMS) and type(value) is type(before[name]) and value == before[name]
        for name, value in values.items()
    )


def _selected(value: Any, ref: OutputRef) -> Any:
    """The member of a family that `ref` asks for; of each family, if a scatter gave several."""
    if ref.selection is None:
        return value
    if isinstance(value, list):
        return [_selected(each, ref) for each in value]
    if not hasattr(value, "select"):
        raise ValueError(f"{ref.step}.{ref.field} is not a product family")
    member = value.select(**ref.selection)
    return getattr(member, "path", member)


def _count_unknowns(values: dict[str, Any]) -> int:
    return 0 if is_known(values) else sum(isinstance(leaf, Unknown) for leaf in leaves(values))


class Group(Node):
    """The start of a recipe or of a scatter. Its steps wait for it, and `close` for them."""

    def __init__(self, name: str, position: Position, ref: StepRef, group: "Group | None") -> None:
        super().__init__(name, position, ref, group)
        self.close = Close(self)
        self.members: dict[str, Node] = {}
        #: For each step that decides whether a loop goes on, its result with that verdict.
        self.verdicts: dict[str, StepResult] = {}
        self.skipped = False
        #: For a scatter, the length of its lists once they are known.
        self.length: int | None = None

    @property
    def end(self) -> Node:
        return self.close

    def forecast(self, early: bool) -> bool:
        if self.ref.scatter is None:
            return super().forecast(early)
        given = self._given()
        lengths = {}
        for name in self.ref.scatter.fields:
            if isinstance(value := given.get(name), list | tuple):
                lengths[name] = len(value)
            elif not isinstance(value, Unknown):
                raise ParameterError(
                    f"to scatter over {name}, it must be a list, not {value!r:.80}"
                )
        if len(set(lengths.values())) > 1:
            sizes = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ParameterError(f"the lists of a scatter must be of one length, but {sizes}")
        self.length = next(iter(lengths.values()), None)
        self.inputs = Inputs(None, given)
        return True

    def slice_inputs(self, index: int | None) -> dict[str, Any]:
        """The inputs of one slice of this scatter."""
        given = dict(self.inputs.values)
        for name in self.ref.scatter.fields if self.ref.scatter else ():
            items = given[name]
            known = index is not None and not isinstance(items, Unknown) and index < len(items)
            given[name] = items[index] if known else Unknown(f"<each {name}>")
        return given

    def resolve(self, source: Any, user: StepRef | None) -> Any:
        """`source`, with the values of this recipe's references, as the step `user` sees them."""

        def value_of(ref: InputRef | OutputRef) -> Any:
            if isinstance(ref, InputRef):
                return self.inputs.values.get(ref.field)
            node = self.members[ref.step].end
            if node.ref.loop is None or node.is_settled:
                return _selected(node.output(ref.field), ref)
            return self._from_any_round(node, ref, user)

        try:
            return substitute(source, value_of, render)
        except ValueError as error:
            raise ParameterError(str(error)) from None

    def _from_any_round(self, last: Node, ref: OutputRef, user: StepRef | None) -> Any:
        """Seen from outside its loop, a step's value may be that of any earlier round."""
        shared = {level.loop for level in user.loops()} if user else set()
        rounds = [last]
        seen = {last}
        for node in rounds:
            for level in node.ref.loops() if not node.is_settled else ():
                if level.prev_step and level.loop not in shared:
                    if (earlier := self.members[level.prev_step].end) not in seen:
                        seen.add(earlier)
                        rounds.append(earlier)
        first, *others = values = tuple(_selected(node.output(ref.field), ref) for node in rounds)
        if all(
            each is first or (isinstance(each, str | Path) and each == first) for each in others
        ):
            return first
        return Unknown(f"<{last.name}.{ref.field}>", values)

    def descendants(self) -> Iterator[Node]:
        """Every node between this one and its `close`, in order."""
        for node in self.members.values():
            yield node
            if isinstance(node, Group):
                yield from node.descendants()
                yield node.close


class Close(Node):
    """The end of a recipe or of a scatter, where its outputs are gathered."""

    def __init__(self, opening: Group) -> None:
        super().__init__(
            opening.name, (*opening.position, float("inf")), opening.ref, opening.group
        )
        self.opening = opening

    def output(self, field: str) -> Any:
        if self.ref.scatter and self.stand_in is None and field not in self.outputs:
            if self.opening.length is None:
                return Unknown(f"<{self.name}.{field}>")
            return [node.end.output(field) for node in self.opening.members.values()]
        return super().output(field)

    def forecast(self, early: bool) -> bool:
        opening, scope = self.opening, self.scope
        self.inputs, self.outputs = opening.inputs, {}
        wiring = scope.output_wiring if isinstance(scope, Recipe) and not self.ref.scatter else {}
        wired = opening.resolve(wiring, None)
        fields = scope.outputs_model.__pydantic_fields__
        self.outputs = {name: self.output(name) for name in fields if name not in wired} | wired
        self.unknowns = _count_unknowns(self.outputs)
        return True
