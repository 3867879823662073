"""Building a plan, and keeping it up to date as values become known."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from shinobi.exceptions import DefinitionError, RecipeGraphError, ShinobiError, in_step
from shinobi.graph import RecipeGraph, build_graph
from shinobi.plan.hazards import Hazards, Products
from shinobi.plan.nodes import Group, Node, Position, State
from shinobi.plan.overrides import Overrides
from shinobi.plan.tasks import Task, Traits
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import StepRef
from shinobi.schema.templates import Unknown

# A node with more sources than this is looked at again only once all of them are done.
_MANY = 16


class Plan:
    """Every task of a target, with dotted names, checked as far as values are known.

    The steps of a recipe are named under `name`, if there is one.
    """

    def __init__(
        self,
        target: Scope | StepRef,
        inputs: Mapping[str, Any],
        *,
        name: str = "",
        overrides: Overrides | None = None,
    ) -> None:
        self.hazards = Hazards()
        self.overrides = overrides or Overrides()
        self._products = Products()
        self._traits: dict[tuple[int, int], Traits] = {}
        self._graphs: dict[int, tuple[RecipeGraph, list[int]]] = {}
        self._anything_runs_first = False
        self._bare_names = not name
        if isinstance(target, Scope):
            target = StepRef.model_construct(name=target.name, step=target)
        update = {"params": {**target.params, **inputs}, "wiring": {}, "loop": None}
        self.root = self._add(name or target.name, (), target.model_copy(update=update), None)

    def nodes(self) -> Iterator[Node]:
        """Every node, in the order of a run with one worker."""
        yield self.root
        if isinstance(self.root, Group):
            yield from self.root.descendants()
            yield self.root.close

    def tasks(self) -> list[Task]:
        """Every task, in that order."""
        return [node for node in self.nodes() if isinstance(node, Task)]

    def refresh(self, node: Node, *, early: bool) -> None:
        """Bring `node` up to date with what it is wired to."""
        try:
            changed = node.forecast(early)
        except ShinobiError as error:
            raise (error if node.group is None else in_step(node.name, error)) from None
        if isinstance(node, Task):
            if changed:
                self.hazards.enter(node, node.accesses)
            self._products.enter(node)

    def spread(self, source: Node) -> list[Task]:
        """Pass on what has become known of `source`. Returns the tasks that learnt something."""
        informed = []
        unvisited = [source]
        while unvisited:
            for node in unvisited.pop().dependents:
                before = node.unknowns
                if before and node.waiting and node.state is State.WAITING:
                    if len(node.needs) <= _MANY:
                        # A problem comes up again when the node is ready, unless it is skipped.
                        with suppress(ShinobiError):
                            self.refresh(node, early=True)
                    if node.unknowns < before:
                        unvisited.append(node)
                        informed.append(node)
        return [node for node in informed if isinstance(node, Task)]

    def expand(self, scatter: Group) -> list[Node]:
        """Make the slices of a scatter anew, now that it is ready. Returns the nodes dropped."""
        dropped = list(scatter.descendants())
        for node in dropped:
            node.state = State.DEAD
            if isinstance(node, Task):
                self.hazards.enter(node, ())
        close = scatter.close
        scatter.members, scatter.dependents, close.needs, close.waiting = {}, [], [], 0
        self._fill(scatter)
        return dropped

    def _add(
        self,
        name: str,
        position: Position,
        ref: StepRef,
        group: Group | None,
        needs: list[Node] | None = None,
        index: int | None = None,
    ) -> Node:
        is_group = ref.scatter or (isinstance(ref.step, Recipe) and ref.func is None)
        node = (Group if is_group else Task)(name, position, ref, group)
        if group is not None:
            node.index = index
            node.ghost |= group.ref.scatter is not None and index is None
            for other in (group, *(needs or ())):
                node.need(other)
        if group is not None or not (is_group and self._bare_names):
            self.overrides.apply(node)
        if isinstance(node, Task):
            node.traits = self._traits_of(node)
        self.refresh(node, early=self._anything_runs_first)
        if isinstance(node, Group):
            self._fill(node)
        elif isinstance(node, Task):
            self._anything_runs_first = True
            if isinstance(ref.step, Recipe):
                self._look_inside(node)
        return node

    def _fill(self, group: Group) -> None:
        group.close.ghost = group.ghost
        if group.ref.scatter:
            self._add_slices(group)
        elif isinstance(group.scope, Recipe):
            self._add_steps(group, group.scope)
        for node in (group, *(member.end for member in group.members.values())):
            group.close.need(node)
        self.refresh(group.close, early=True)

    def _add_slices(self, group: Group) -> None:
        plain: dict[str, Any] = {"scatter": None, "loop": None, "wiring": {}, "params": {}}
        ref = group.ref.model_copy(update=plain)
        for index in [None] if group.length is None else range(group.length):
            suffix = f"[{'*' if index is None else index}]"
            position = (*group.position, index or 0)
            node = self._add(group.name + suffix, position, ref, group, index=index)
            group.members[ref.name + suffix] = node

    def _add_steps(self, group: Group, recipe: Recipe) -> None:
        graph, order = self._graph_of(group, recipe)
        prefix = "" if group.group is None and self._bare_names else f"{group.name}."
        members = group.members
        for place, index in enumerate(order):
            ref = recipe.steps[index]
            needs = [members[graph.names[other]].end for other in graph.deps[index]]
            position = (*group.position, place)
            members[ref.name] = self._add(prefix + ref.name, position, ref, group, needs)
        _refuse_same_names(group)

    def _graph_of(self, group: Group, recipe: Recipe) -> tuple[RecipeGraph, list[int]]:
        outer = group.group
        while outer is not None:
            if outer.scope is recipe and not outer.ref.scatter:
                raise RecipeGraphError(f"recipe {recipe.name!r} is a step of itself; use add_loop")
            outer = outer.group
        if id(recipe) not in self._graphs:
            graph = build_graph(recipe)
            for name, field in recipe.outputs_model.model_fields.items():
                supplied = name in recipe.output_wiring or name in recipe.field_meta
                if field.is_required() and not supplied and not recipe.accepts(name):
                    raise RecipeGraphError(
                        f"nothing gives recipe {recipe.name!r} its output {name!r}; use set_output"
                    )
            self._graphs[id(recipe)] = graph, graph.topological_indices()
        return self._graphs[id(recipe)]

    def _traits_of(self, task: Task) -> Traits:
        scope, key = task.scope, (id(task.scope), id(task.ref.func))
        if key not in self._traits:
            try:
                if task.ref.func is None and not isinstance(scope, Cab):
                    raise DefinitionError(
                        "a bare Scope has nothing to run; use a Cab, or decorate a function"
                    )
                self._traits[key] = Traits(task.ref)
            except ShinobiError as error:
                raise in_step(task.name, error) from None
        return self._traits[key]

    def _look_inside(self, task: Task) -> None:
        """A function will run this recipe, so check it, and order its paths as the task's own."""
        inputs = {name: Unknown(f"<{name}>") for name in task.scope.inputs_model.model_fields}
        inputs |= {name: value for name, value in task.inputs.values.items() if value is not None}
        inner = Plan(task.scope, inputs, name=task.name, overrides=self.overrides)
        accesses = (access for each in inner.tasks() for access in each.accesses)
        task.inner_accesses = [a._replace(needed=False, certain=False) for a in accesses if a.path]
        task.locate()
        self.hazards.enter(task, task.accesses)


def _refuse_same_names(group: Group) -> None:
    """A step called "a.b" would share its log and its record with the step "b" of "a"."""
    for name in group.members:
        for cut in (place for place, letter in enumerate(name) if letter in ".["):
            outer = group.members.get(name[:cut])
            if isinstance(outer, Group):
                full = group.members[name].name
                if any(node.name == full for node in outer.descendants()):
                    raise RecipeGraphError(f"two steps would be called {full!r}; rename one")
