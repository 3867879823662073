"""Checks against this machine, so that a run which can't finish doesn't start."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from shinobi.backends import PairedBackend
from shinobi.engine.checks import describe_missing, missing_inputs
from shinobi.engine.jobs import identify, tool_of
from shinobi.engine.run import Call
from shinobi.exceptions import ParameterError, ShinobiError, in_step
from shinobi.plan import Plan, Task
from shinobi.plan.access import contains
from shinobi.schema.templates import leaves


def check_backends(plan: Plan, call: Call, *, tools: bool) -> None:
    """Every step's backend must exist and, with `tools`, so must its program or image."""
    seen, images = set(), call.run.settings.backend.images
    call.run.backend(call.backend)
    for task in plan.tasks():
        image = images.chosen(task.name, task.scope.name, task.scope.image)
        key = (task.traits, call.backend_name(task), image)
        if key not in seen:
            seen.add(key)
            try:
                _check_backend(task, call, tools)
            except ShinobiError as error:
                raise in_step(task.name, error) from None
    for backend in map(call.run.backend, {name for _, name, _ in seen} if not call.parent else ()):
        if isinstance(backend, PairedBackend) and not backend.launcher.local:
            backend.launcher.review([task.name for task in plan.tasks()])


def _check_backend(task: Task, call: Call, tools: bool) -> None:
    call.run.backend(call.backend_name(task))
    # A program that is named by its path may be made by an earlier step.
    if (tool := tool_of(call, task)) and tools and os.sep not in tool[1]:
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
