"""Following each dataset's columns through a plan, to refuse a step that would lack one."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shinobi.dataset_access import DatasetAccess, DatasetMode
from shinobi.exceptions import DatasetAccessError, ShinobiError, in_step, unknown
from shinobi.graph import RecipeGraph, build_graph
from shinobi.plan import Mode, Node, Plan, Task
from shinobi.schema.recipe import Recipe
from shinobi_msv2.access import (
    ResolvedDatasetAccess,
    Use,
    reservation_of,
    resolve_scope_dataset_accesses,
    uses_of,
)
from shinobi_msv2.closure import MAIN, ClosureStatus
from shinobi_msv2.inspection import MS_TYPE
from shinobi_msv2.observations import observe
from shinobi_msv2.standard import MAIN_COLUMNS

#: The columns of a dataset's tables. A table with no entry may have any.
Columns = dict[str, set[str]]


def refuse_missing_columns(uses: Sequence[Use], columns: Mapping[str, Collection[str]]) -> None:
    """`uses` are those of one step on one dataset. It may read a column that it makes itself."""
    for use in uses:
        access = use.declaration
        if access.columns and access.table in columns:
            own = (u.declaration for u in uses if u.declaration.table == access.table)
            present = set(columns[access.table]).union(*map(_provided, own))
            for name in (name for name in access.columns.read if name not in present):
                where = f"in {use.shown}" + f"::{access.table}" * (access.table != MAIN)
                where += ", which no earlier step declares that it creates"
                raise DatasetAccessError(
                    f"it reads the {unknown('column', name, sorted(present), where)}"
                )


def _provided(access: DatasetAccess) -> set[str]:
    may_add = access.allow_schema_change or access.mode is DatasetMode.CREATE
    return {*access.columns.create, *access.columns.write} if may_add and access.columns else set()


def by_root(uses: Sequence[Use]) -> dict[Path, list[Use]]:
    """Those whose paths are known."""
    found: dict[Path, list[Use]] = {}
    for use in uses:
        if use.root is not None:
            found.setdefault(use.root, []).append(use)
    return found


class Forecast:
    """What the datasets will be like after the tasks so far. What can't be told is let pass."""

    def __init__(self, rewound: Mapping[str, Sequence[str] | None]) -> None:
        self._columns: dict[Path, Columns] = {
            Path(path): {MAIN: set(names)} if names else {} for path, names in rewound.items()
        }
        self.resources: dict[Path, list[Path]] = {}
        #: Paths that steps have written with no contract, and the directories above those.
        self._written: set[Path] = set()
        self._above: set[Path] = set()
        #: Whether a step may have written any path at all.
        self._is_blind = False
        #: Columns that a step adds to a dataset whose path isn't known yet.
        self._anywhere: set[str] = set()

    def follow(self, task: Task) -> None:
        """Raises DatasetAccessError if `task` can't work."""
        try:
            uses = uses_of(task.scope, task.inputs.values) if task.traits.enforcer else []
            for root, own in by_root(uses).items():
                self._use(root, own)
            for use in (use for use in uses if use.root is None):
                self._use_somewhere(use, task)
        except ShinobiError as error:
            raise in_step(task.name, error) from None
        fields = {use.address.field for use in uses}
        for access in task.accesses:
            if access.mode in (Mode.READ, Mode.PLACE) or access.strict:
                continue
            if not access.path:
                self._is_blind |= access.field not in fields
            elif access.writes() and (access.certain or access.field not in fields):
                self._note_write(Path(access.path))

    def _note_write(self, path: Path) -> None:
        self._written.add(path)
        self._above.update((path, *path.parents))

    def _is_obscure(self, root: Path) -> bool:
        return self._is_blind or root in self._above or not self._written.isdisjoint(root.parents)

    def _use_somewhere(self, use: Use, task: Task) -> None:
        access = use.declaration
        if not task.scope.accepts(access.field):
            refuse_unplaced(use)
        self._anywhere |= _provided(access)
        self._is_blind |= access.allow_schema_change and not access.columns

    def _use(self, root: Path, uses: list[Use]) -> None:
        if any(use.declaration.mode is DatasetMode.CREATE for use in uses):
            declared = [use.declaration for use in uses if use.declaration.table == MAIN]
            standard = MAIN_COLUMNS if uses[0].expected == MS_TYPE else ()
            listed = set[str]().union(*map(_provided, declared))
            self._columns[root] = {MAIN: listed.union(standard)} if listed else {}
            self.resources[root] = [root]
        if self._is_obscure(root):
            return
        if root not in self._columns:
            self._columns[root] = self._on_disk(root, uses[0])
        columns = self._columns[root]
        refuse_missing_columns(uses, {t: names | self._anywhere for t, names in columns.items()})
        for access in (use.declaration for use in uses):
            for table in access.allow_subtable_change:
                columns.pop(table, None)
            if access.allow_schema_change and access.columns is None:
                columns.pop(access.table, None)
            elif access.columns and access.table in columns:
                columns[access.table] -= set(access.columns.remove)
                columns[access.table] |= _provided(access)

    def _on_disk(self, root: Path, use: Use) -> Columns:
        # An earlier step may make it without saying so. If none does, it is missed in good time.
        if not os.path.lexists(root):
            return {}
        seen = observe(root, use.expected, {})
        if seen.closure.status is ClosureStatus.CHANGED_DURING_RESOLUTION:
            # A dry run holds no claim, so another run may be at work.
            return {}
        if not seen.closure.valid:
            raise use.refusal(seen.closure.message)
        self.resources[root] = [resource.path for resource in seen.closure.resources]
        return {name: set(columns) for name, columns in seen.table_columns.items()}


def refuse_unplaced(use: Use) -> None:
    """For an output whose path only the step can tell."""
    reservation_of(use)
    if use.declaration.mode is DatasetMode.WRITE:
        raise DatasetAccessError(
            f"it writes {use.address.label}, which can't be saved first since its path is not"
            " known; take that as an input"
        )


@dataclass(frozen=True)
class RecipeAccessPlan:
    """A recipe's graph, with an edge wherever two steps use one path and one of them writes.

    `accesses` are by the dotted name of each task, and `reasons` by (step, the step it waits for).
    """

    graph: Any
    accesses: dict[str, tuple[ResolvedDatasetAccess, ...]]
    reasons: dict[tuple[str, str], tuple[str, ...]]


def plan_recipe_accesses(
    recipe: Recipe,
    inputs: Mapping[str, Any] | BaseModel,
    *,
    workspace: Path | None = None,
    validated_steps: Any = None,
    validated_inputs: BaseModel | None = None,
    overwrite_steps: Collection[str] = frozenset(),
) -> RecipeAccessPlan:
    """The plan that a run would follow, refused as that would be. Nothing is claimed or written.

    The plan validates every step itself, so it has no need of `validated_steps`.
    """
    is_here = workspace is None or os.path.samefile(workspace, ".")
    with nullcontext() if is_here else chdir(workspace or "."):
        plan, forecast, accesses = Plan(recipe, dict(validated_inputs or inputs)), Forecast({}), {}
        for task in plan.tasks():
            overwrites = task.name in overwrite_steps or _top(task).name in overwrite_steps
            is_new = forecast.resources.keys().isdisjoint(Path(a.path) for a in task.accesses)
            forecast.follow(task)
            accesses[task.name] = _resolved(task, forecast, overwrites or not is_new)
        graph = build_graph(recipe)
        return RecipeAccessPlan(graph, accesses, _add_hazards(plan, graph))


def _resolved(task: Task, forecast: Forecast, replaces: bool) -> tuple[ResolvedDatasetAccess, ...]:
    uses = uses_of(task.scope, task.inputs.values) if task.traits.contracts else []
    if any(use.root is None and not use.declaration.reservation for use in uses):
        # Unlike a step by itself, one in a plan can wait for its path.
        return tuple(use.resolved([use.root] if use.root else []) for use in uses)
    planned = {root: forecast.resources.get(root, [root]) for root in by_root(uses)}
    try:
        return resolve_scope_dataset_accesses(
            task.scope,
            task.inputs.values,
            workspace=Path.cwd(),
            planned_roots=planned,
            allow_existing_create=replaces,
        )
    except ShinobiError as error:
        raise in_step(task.name, error) from None


def _top(node: Node) -> Node:
    """The step of the outermost recipe that `node` is, or is inside."""
    while node.group and node.group.group:
        node = node.group
    return node


def _add_hazards(plan: Plan, graph: RecipeGraph) -> dict[tuple[str, str], tuple[str, ...]]:
    places = {name: index for index, name in enumerate(graph.names)}
    reasons: dict[tuple[str, str], tuple[str, ...]] = {}
    for task in plan.tasks():
        for earlier in sorted(plan.hazards.blockers(task), key=lambda each: each.position):
            step, other = _top(task).name, _top(earlier).name
            if step != other:
                graph.deps[places[step]].add(places[other])
                graph.dependents[places[other]].add(places[step])
                why = (*reasons.get((step, other), ()), *_conflicts(task, earlier))
                reasons[step, other] = tuple(dict.fromkeys(why))
    return reasons


def _conflicts(task: Task, earlier: Task) -> list[str]:
    words = {True: "write", False: "read"}
    return [
        f"{words[own.writes()]}-after-{words[other.writes()]}: {own.shown}"
        for own in task.accesses
        for other in earlier.accesses
        if own.path and (own.writes() or other.writes())
        if not other.path or os.path.commonpath((own.path, other.path)) in (own.path, other.path)
    ]
