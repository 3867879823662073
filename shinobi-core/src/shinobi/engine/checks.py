"""What must be true of a task's inputs and outputs."""

import os

from pydantic import BaseModel

from shinobi.engine.loops import sentinel_fields
from shinobi.exceptions import ParameterError, StepError, shortlist
from shinobi.plan import Access, Task
from shinobi.results import StepResult
from shinobi.schema.templates import paths_in


def validated(task: Task) -> BaseModel:
    """Make the checks that had to wait for earlier steps."""
    if task.inputs.model is None:
        task.forecast(early=False)
    else:
        task.locate()
    if task.inputs.model is None:
        raise StepError("some of its inputs are still not known")
    return task.inputs.model


def missing_inputs(task: Task) -> list[Access]:
    """The paths that the task needs, and that aren't there."""
    return [access for access in task.accesses if access.needed and not os.path.exists(access.path)]


def describe_missing(missing: list[Access]) -> str:
    """Name the paths, and where they were looked for."""
    first = missing[0]
    paths = shortlist(access.shown for access in missing if access.field == first.field)
    where = "" if first.path == first.shown else f" (looked for {first.path})"
    return f"the input {first.field} names {paths}, which doesn't exist{where}"


def refuse_missing_inputs(task: Task) -> None:
    """Just before the task starts."""
    if not task.traits.driven and (missing := missing_inputs(task)):
        hint = "if the step is meant to create it, declare it a write_path"
        raise ParameterError(f"{describe_missing(missing)}; {hint}")


def refuse_missing_outputs(task: Task, result: StepResult) -> None:
    """Once it has succeeded."""
    if task.traits.driven:
        return
    fields = task.scope.outputs_model.__pydantic_fields__
    for name in task.traits.roles.outputs:
        paths = paths_in(getattr(result.outputs, name)) if fields[name].is_required() else ()
        missing = [str(path) for path in paths if not os.path.exists(path)]
        if missing and name not in sentinel_fields(task):
            raise ParameterError(f"it didn't make {shortlist(missing)}, its required output {name}")
