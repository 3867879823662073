"""A recipe's wiring, checked and turned into a dependency graph."""

import heapq
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shinobi.exceptions import RecipeGraphError, RecipeNotOffloadableError, shortlist, unknown
from shinobi.schema.annotations import alternatives
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import StepRef
from shinobi.schema.templates import Unknown, render
from shinobi.schema.wiring import InputRef, OutputRef, Template, parts, substitute

__all__ = [
    "RecipeGraph",
    "RecipeGraphError",
    "RecipeNotOffloadableError",
    "build_graph",
    "check_offloadable",
    "without_shortcuts",
]

_SAMPLES = {int: 1, float: 1.0, bool: True, str: "x" * 64, Path: Path("x/x")}


class RecipeGraph(NamedTuple):
    """Which steps each step waits for, and which wait for it, by index in `recipe.steps`."""

    names: list[str]
    deps: list[set[int]]
    dependents: list[set[int]]

    def topological_indices(self) -> list[int]:
        """The order of a run with one worker: always the first declared step that can start."""
        waiting = [len(deps) for deps in self.deps]
        ready = [index for index, count in enumerate(waiting) if not count]
        order = []
        while ready:
            order.append(heapq.heappop(ready))
            for index in self.dependents[order[-1]]:
                waiting[index] -= 1
                if not waiting[index]:
                    heapq.heappush(ready, index)
        return order


def build_graph(recipe: Recipe) -> RecipeGraph:
    """Check every name, reference and template in `recipe`, and that it has no cycle."""
    wiring = _Wiring(recipe)
    deps = [wiring.of_step(ref) for ref in recipe.steps]
    for field, source in recipe.output_wiring.items():
        where = f"of recipe {recipe.name!r}"
        if not recipe.provides(field):
            raise RecipeGraphError(
                unknown("output", field, recipe.outputs_model.model_fields, where)
            )
        wiring.of_source(source, f"in the output {field!r} {where}")
    dependents: list[set[int]] = [set() for _ in deps]
    for index, needed in enumerate(deps):
        for other in needed:
            dependents[other].add(index)
    graph = RecipeGraph(list(wiring.places), deps, dependents)
    if any(other >= index for index, needed in enumerate(deps) for other in needed):
        _refuse_cycle(recipe, graph)
    return graph


def check_offloadable(
    recipe: Recipe, *, worker: bool = False, allow_dataset_planning: bool = False
) -> RecipeGraph:
    """The graph, if the steps can run as detached jobs; else RecipeNotOffloadableError says why.

    `ninja compile` goes by the rules of `worker`. The others are for jobs that run without shinobi,
    where a strict dataset can at most be planned for.
    """
    from shinobi.offloading import obstacles

    graph = build_graph(recipe)
    if problems := list(obstacles(recipe, worker=worker, strict=worker or allow_dataset_planning)):
        raise RecipeNotOffloadableError.of(recipe.name, problems)
    return graph


def without_shortcuts(before: Iterable[Sequence[int]], reach: int) -> list[list[int]]:
    """Of the earlier nodes that each node waits for, those that the others don't imply.

    Only shortcuts over fewer than `reach` nodes are seen. A small one keeps the cost linear.
    """
    # Bit n of a node's number says that it waits for the node n places before it.
    ancestors: list[int] = []
    direct = []
    for index, sources in enumerate(before):
        own = implied = 0
        for source in (source for source in sources if index - source < reach):
            own |= 1 << index - source
            implied |= ancestors[source] << index - source
        direct.append([source for source in sources if not implied >> index - source & 1])
        ancestors.append((own | implied) & (1 << reach) - 1)
    return direct


def _refuse_cycle(recipe: Recipe, graph: RecipeGraph) -> None:
    from graphlib import CycleError, TopologicalSorter

    try:
        # Given each step's dependents, it lists a cycle in the order in which they wait.
        TopologicalSorter(dict(enumerate(graph.dependents))).prepare()
    except CycleError as error:
        names = shortlist([graph.names[index] for index in error.args[1][:-1]], 12)
        raise RecipeGraphError(
            f"recipe {recipe.name!r} has a cycle: each of {names} waits for the next"
        ) from None


def _check_selection(ref: OutputRef, scope: Scope, where: str) -> None:
    try:
        if ref.selection is not None and isinstance(scope, Cab):
            if ref.field not in scope.families():
                raise ValueError("it is not a product family")
            for key, value in ref.selection.items():
                scope.families()[ref.field].validate_coordinate(key, value)
    except ValueError as error:
        raise RecipeGraphError(
            f"can't select from {ref.step}.{ref.field} {where}: {error}"
        ) from None


class _Wiring:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.places: dict[str, int] = {}
        for place, ref in enumerate(recipe.steps):
            if self.places.setdefault(ref.name, place) != place:
                raise RecipeGraphError(f"recipe {recipe.name!r} has two steps called {ref.name!r}")

    def of_step(self, ref: StepRef) -> set[int]:
        """The steps that `ref` waits for."""
        where = f"in step {ref.name!r} of recipe {self.recipe.name!r}"
        if ref.step.derived_reads and not isinstance(ref.step, Cab):
            raise RecipeGraphError(f"only a Cab can have derived_reads, {where}")
        for field in (*ref.wiring, *ref.params, *(ref.scatter.fields if ref.scatter else ())):
            if not ref.step.accepts(field):
                raise RecipeGraphError(unknown("input", field, ref.step.input_names(field), where))
        return self.of_source(ref.wiring, where).union(self._place(n, where) for n in ref.after)

    def of_source(self, source: Any, where: str) -> set[int]:
        """The steps whose outputs `source` uses."""
        places = set()
        for part in parts(source):
            if isinstance(part, Template):
                try:
                    substitute(part, self._sample, render)
                except ValueError as error:
                    raise RecipeGraphError(f"{where}, {error}") from None
            elif isinstance(part, OutputRef):
                places.add(place := self._place(part.step, where))
                scope = self.recipe.steps[place].step
                if not scope.provides(part.field):
                    outputs, of = scope.outputs_model.model_fields, f"of {part.step!r} {where}"
                    raise RecipeGraphError(unknown("output", part.field, outputs, of))
                _check_selection(part, scope, where)
            elif not self.recipe.accepts(part.field):
                inputs = self.recipe.input_names()
                raise RecipeGraphError(unknown("recipe input", part.field, inputs, where))
        return places

    def _place(self, step: str, where: str) -> int:
        if step not in self.places:
            raise RecipeGraphError(unknown("step", step, self.places, where))
        return self.places[step]

    def _sample(self, ref: InputRef | OutputRef) -> Any:
        """A value of the reference's type, to try a template on."""
        model, gathered = self.recipe.inputs_model, False
        if isinstance(ref, OutputRef):
            producer = self.recipe.steps[self.places[ref.step]]
            model, gathered = producer.step.outputs_model, producer.scatter is not None
        field = model.model_fields.get(ref.field)
        match alternatives(field.annotation) if field and not gathered else None:
            case [only] if isinstance(only, type) and only in _SAMPLES:
                return _SAMPLES[only]
        return Unknown("")
