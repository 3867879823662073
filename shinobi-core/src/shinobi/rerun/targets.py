"""The strict datasets that steps create, and when one may take the place of what is there."""

import os
from typing import TYPE_CHECKING, NamedTuple

from shinobi.exceptions import DatasetAccessError, ParameterError
from shinobi.plan import Mode, Plan, Task
from shinobi.plan.access import Access, holds_table
from shinobi.rerun.choices import Globs, names_pattern, steps_named
from shinobi.store.durable import names_in

if TYPE_CHECKING:
    from shinobi.rerun.session import Session


def targets_of(task: Task) -> list[Access]:
    """Those that it creates."""
    return [a for a in task.accesses if a.strict and a.mode is Mode.CREATE]


class Overwrites(NamedTuple):
    """What --overwrite-step names: the steps, their targets, and the later users of each."""

    globs: list[str]
    users: dict[str, list[str]]

    @classmethod
    def of(cls, globs: Globs, plan: Plan) -> "Overwrites":
        """Raises ParameterError for a name that is not that of a step which creates a dataset."""
        chosen = cls([globs] if isinstance(globs, str) else list(globs or ()), {})
        for glob in chosen.globs:
            pattern = steps_named(glob, list(plan.nodes()))
            named = (task for task in plan.tasks() if pattern and pattern.fullmatch(task.name))
            if not any(map(_may_create, named)):
                raise ParameterError(
                    f"step {glob!r} creates no strict dataset, so there is nothing to overwrite;"
                    " to run it again, use --force"
                )
        for task in plan.tasks() if chosen.globs else ():
            if chosen.allow(task):
                chosen.users.update({access.path: [] for access in targets_of(task)})
            for path in chosen.users.keys() & {access.path for access in task.accesses}:
                chosen.users[path].append(task.name)
        return chosen

    def allow(self, task: Task) -> bool:
        """Whether `task` may replace its targets."""
        return bool(self.globs and names_pattern(self.globs).fullmatch(task.name))


def _may_create(task: Task) -> bool:
    """A path that isn't known yet may turn out to be a target."""
    is_open = task.traits.contracts and any(not access.path for access in task.accesses)
    return bool(targets_of(task) or is_open)


def existing_target(task: Task, session: "Session") -> DatasetAccessError | None:
    """Why the task may not create its datasets, if one is there that it has no leave to replace."""
    for access in targets_of(task):
        path = access.path
        if not os.path.lexists(path) or path in session.made or path in session.pending:
            continue
        is_own = task.name in session.records(task).makers(session.relative(path))
        if not holds_table(path) and (names_in(path) or not os.path.isdir(path)):
            way_out = "it is no table, so it is never replaced: choose another path"
        elif (outer := session.dataset_around(path)) and not is_own:
            way_out = f"it is part of {session.relative(outer)}, so it is never replaced"
        elif session.overwrites.allow(task) or (is_own and session.rewinds):
            continue
        else:
            way_out = f"choose another path, or replace it with --overwrite-step {task.name}"
            way_out += ", or go on from it with --resume" * is_own
        return DatasetAccessError(f"it creates {access.shown}, which exists already; {way_out}")
    return None
