"""The stages that every task goes through, whether it is a cab or a function."""

import os
from typing import Any

from pydantic import BaseModel

from shinobi.engine.attempt import Attempt
from shinobi.engine.commands import describe_exit, run_command
from shinobi.engine.context import Caller
from shinobi.engine.functions import run_function
from shinobi.engine.loops import sentinel_fields
from shinobi.engine.run import Call
from shinobi.exceptions import ParameterError, ShinobiError, StepError, Terminated, shortlist
from shinobi.plan import Access, Task
from shinobi.plan.nodes import RUN_FIELDS
from shinobi.results import BackendRun, StepResult
from shinobi.schema.scope import Cab
from shinobi.schema.templates import leaves
from shinobi.schema.validation import validate_outputs


def perform(call: Call, task: Task, caller: Caller) -> StepResult:
    """Run one task. A command that fails gives a result; any other failure raises."""
    attempt, run = Attempt(call, task), call.run
    try:
        inputs = _validate(task)
        with run.busy.holding(task, call.callers):
            _refuse_missing_inputs(task)
            run.interrupts.check()
            if task.traits.cab:
                result = _run_cab(attempt, task.traits.cab, inputs)
            else:
                result = run_function(attempt, task.ref.func, inputs, caller)  # type: ignore[arg-type]
            run.interrupts.check()
            if result.success:
                _refuse_missing_outputs(task, result)
    except (KeyboardInterrupt, Terminated):
        attempt.end("interrupted")
        raise
    except Exception as error:
        attempt.end("failed", str(error).partition("\n")[0] or type(error).__name__)
        if isinstance(error, ShinobiError):
            raise _with_details(attempt, error) from error.__cause__
        if task.group is None:
            raise
        raise _with_details(attempt, StepError(f"{type(error).__name__}: {error}")) from error
    if result.success:
        attempt.end("ok")
    else:
        report = result.failure_report or f"{headline(task)} (returncode {result.returncode})"
        attempt.end("failed", report.partition("\n")[0])
        result.failure_report = report
    return result


def _validate(task: Task) -> BaseModel:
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


def _refuse_missing_inputs(task: Task) -> None:
    if not task.traits.driven and (missing := missing_inputs(task)):
        hint = "if the step is meant to create it, declare it a write_path"
        raise ParameterError(f"{describe_missing(missing)}; {hint}")


def _run_cab(attempt: Attempt, cab: Cab, inputs: BaseModel) -> StepResult:
    task = attempt.task
    outcome = run_command(attempt, cab)
    values = _cab_outputs(task, outcome) | attempt.findings.outputs()
    returncode = outcome.returncode or int(attempt.findings.problem is not None)
    report = None
    if returncode:
        why = describe_exit(outcome) or attempt.findings.problem
        code = f" (returncode {outcome.returncode})" if outcome.returncode else ""
        report = f"{headline(task)}{code}{f': {why}' if why else ''}{attempt.details()}"
    elif cab.resolver:
        values = cab.resolver.finish(cab, task.inputs.values, values)
    return StepResult(
        cab.name,
        returncode,
        cab.outputs_model.model_construct(**values) if report else validate_outputs(cab, values),
        inputs,
        outcome.stdout,
        outcome.stderr,
        backend=attempt.call.backend_name(task),
        image=cab.image,
        image_digest=outcome.image_digest,
        containerized=outcome.containerized,
        venv=outcome.venv,
        venv_digest=outcome.venv_digest,
        resources=task.resources,
        failure_report=report,
    )


def _cab_outputs(task: Task, outcome: BackendRun) -> dict[str, Any]:
    values, inputs = dict(task.declared), task.inputs.values
    for name in task.traits.late.intersection(RUN_FIELDS):
        if inputs.get(name) is None:
            values[name] = getattr(outcome, name)
    if task.traits.cab and task.traits.cab.output_patterns:
        values |= {n: v for n, v in inputs.items() if n not in values and task.scope.provides(n)}
    return values


def _refuse_missing_outputs(task: Task, result: StepResult) -> None:
    fields = task.scope.outputs_model.__pydantic_fields__
    for name in () if task.traits.driven else task.traits.roles.outputs:
        paths = leaves(getattr(result.outputs, name)) if fields[name].is_required() else ()
        missing = [str(p) for p in paths if isinstance(p, os.PathLike) and not os.path.exists(p)]
        if missing and name not in sentinel_fields(task):
            raise ParameterError(f"it didn't make {shortlist(missing)}, its required output {name}")


def headline(task: Task) -> str:
    """How the report of a failure begins."""
    outer = task.group
    while outer is not None and outer.group is not None:
        outer = outer.group
    inside = f" in recipe {outer.scope.name!r}" if outer and not outer.ref.scatter else ""
    return f"step {task.name!r}{inside} failed"


def _with_details(attempt: Attempt, error: ShinobiError) -> ShinobiError:
    # An error from a call that the step's function made has details already.
    details = "" if "\n  log: " in str(error) else attempt.details()
    return type(error)(f"{headline(attempt.task)}: {error}{details}")
