"""Checks against this machine, so that a run which can't finish doesn't start."""

import os
from collections.abc import Hashable, Iterable, Mapping
from pathlib import PurePath
from typing import Any

from shinobi.backends import Launcher, PairedBackend
from shinobi.engine.checks import describe_missing, missing_inputs
from shinobi.engine.jobs import identify, tool_of
from shinobi.engine.run import Call
from shinobi.exceptions import ParameterError, ShinobiError, in_step
from shinobi.plan import Plan, Task
from shinobi.plan.access import contains
from shinobi.schema.templates import leaves


def check_backends(plan: Plan, call: Call, *, tools: bool) -> None:
    """Every step's backend must exist and, with `tools`, so must its program or image."""
    call.run.backend(call.backend)
    seen: set[Launcher] = set()
    for task in one_of_each_kind(plan, call):
        try:
            backend, has_tool = call.run.backend(call.backend_name(task)), tool_of(call, task)
            if isinstance(backend, PairedBackend) and has_tool and backend.launcher not in seen:
                seen.add(backend.launcher)
                _check_launcher(backend.launcher, plan, call)
            if tools:
                check_tool(call, task)
        except ShinobiError as error:
            raise in_step(task.name, error) from None


def _check_launcher(launcher: Launcher, plan: Plan, call: Call) -> None:
    """Only at the start of a run. Later, a cluster that doesn't answer is waited for."""
    if not (launcher.local or call.parent):
        launcher.review([task.name for task in plan.tasks()])
        if not call.session.rehearsing:
            launcher.check()


def one_of_each_kind(plan: Plan, call: Call) -> Iterable[Task]:
    """The first task of each scope, backend and image."""
    kinds: dict[Hashable, Task] = {}
    for task in plan.tasks():
        kinds.setdefault((task.traits, call.backend_name(task), call.image_of(task)), task)
    return kinds.values()


def check_tool(call: Call, task: Task) -> None:
    """Raise unless its program or image is there. This fetches the image."""
    # A program that is named by its path may be made by an earlier step.
    if (tool := tool_of(call, task)) and os.sep not in tool[1]:
        identify(call, task, tool, strict=True)


def check_given_paths(plan: Plan, inputs: Mapping[str, Any]) -> None:
    """A path that the user gave must exist, unless a step has it in hand before it is needed."""
    tasks = plan.tasks()
    given = [[plan.root.inputs.values.get(name) for name in inputs], *(t.overrides for t in tasks)]
    doubtful = {path for path in _paths(given) if not os.path.exists(path)}
    for task in tasks:
        if not doubtful:
            return
        if missing := [access for access in missing_inputs(task) if access.path in doubtful]:
            raise in_step(task.name, ParameterError(describe_missing(missing)))
        mentioned = _paths(task.inputs.values).union(a.path for a in task.accesses if a.path)
        doubtful -= mentioned
        doubtful -= {path for path in doubtful for other in mentioned if contains(other, path)}


def _paths(value: Any) -> set[str]:
    texts = (str(leaf) for leaf in leaves(value) if isinstance(leaf, str | PurePath))
    return {os.path.realpath(text) for text in texts if text and "\0" not in text}
