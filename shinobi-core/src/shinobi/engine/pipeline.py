"""The stages that every task goes through, whether it is a cab or a function."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from shinobi.engine.attempt import Attempt
from shinobi.engine.cabs import run_cab
from shinobi.engine.jobs import identify, runtime_details, sources_of, tool_of
from shinobi.engine.loops import fresh_sentinels, sentinel_fields
from shinobi.engine.run import Call
from shinobi.exceptions import ParameterError, ShinobiError, StepError, Terminated, shortlist
from shinobi.plan import Access, Task
from shinobi.rerun.choices import Role
from shinobi.rerun.manifest import hash_of
from shinobi.rerun.reuse import Hit
from shinobi.rerun.transaction import Transaction
from shinobi.results import StepResult
from shinobi.schema.templates import paths_in

if TYPE_CHECKING:
    from shinobi.engine.context import Caller
    from shinobi.engine.strict import Supervision


async def perform(call: Call, task: Task, caller: "Caller") -> StepResult | None:
    """Run or reuse one task; None if the choice of steps leaves it out.

    A command that fails gives a result. Any other failure raises.
    """
    if call.parent is None and call.session.selection.role(task) is Role.OMITTED:
        return None
    attempt = Attempt(call, task)
    try:
        inputs = _validate(task)
        with call.run.busy.holding(task, call.callers):
            transaction = attempt.transaction = transaction_for(call, task)
            verdict = transaction.judge()
            if isinstance(verdict, Hit):
                transaction.reuse(verdict)
                _supervise(attempt, transaction)
                attempt.end("cached")
                return reused_result(call, transaction, inputs, verdict)
            if transaction.role is Role.REUSE_ONLY:
                return None
            attempt.reason = verdict
            return await _execute(attempt, transaction, inputs, caller)
    except (KeyboardInterrupt, Terminated):
        attempt.end("interrupted")
        raise
    except Exception as error:
        attempt.end("failed", str(error).partition("\n")[0] or type(error).__name__)
        if isinstance(error, ShinobiError):
            raise attempt.explained(error) from error.__cause__
        if task.group is None:
            raise
        raise attempt.explained(StepError(f"{type(error).__name__}: {error}")) from error


async def _execute(
    attempt: Attempt, transaction: Transaction, inputs: BaseModel, caller: "Caller"
) -> StepResult:
    task, interrupts = attempt.task, attempt.run.interrupts
    try:
        supervision = _supervise(attempt, transaction)
        transaction.begin(supervision.admit if supervision else None)
        _refuse_missing_inputs(task)
        interrupts.check()
        if supervision:
            supervision.start()
        if task.traits.cab:
            result = await run_cab(attempt, transaction, task.traits.cab, inputs)
        elif transaction.tool:
            from shinobi.engine.elsewhere import run_elsewhere

            result = await run_elsewhere(attempt, transaction, inputs)
        else:
            from shinobi.engine.functions import run_function

            result = run_function(attempt, inputs, caller)
        interrupts.check()
        if result.success:
            _refuse_missing_outputs(task, result)
            if supervision:
                supervision.check(result.outputs)
            transaction.commit(result.outputs, fresh_sentinels(task, result, transaction.session))
    except BaseException:
        attempt.notes += transaction.roll_back()
        raise
    if not result.success:
        attempt.notes += transaction.roll_back()
        return attempt.failed(result)
    attempt.end("ok")
    result.code_digest = hash_of(code) if (code := transaction.manifest["code"]) else None
    result.bundle_inventories = _inventories(task, result.outputs)
    transaction.products.commit()
    result.cache_key = task.key if transaction.session.option(task, "cache") else None
    return result


def _supervise(attempt: Attempt, transaction: Transaction) -> "Supervision | None":
    if contracts := attempt.task.traits.enforcer:
        from shinobi.engine.strict import Supervision

        attempt.supervision = Supervision(attempt, transaction, contracts)
    return attempt.supervision


def transaction_for(call: Call, task: Task) -> Transaction:
    """With the task's manifest, and its datasets open."""
    tool, sources = tool_of(call, task), sources_of(call, task)
    return Transaction(
        call.session, task, call.parent, tool, partial(identify, call, task), sources
    )


def reused_result(call: Call, transaction: Transaction, inputs: BaseModel, hit: Hit) -> StepResult:
    """What the step gave when it ran, without its output text."""
    task = transaction.task
    return StepResult(
        task.scope.name,
        0,
        hit.outputs,
        inputs,
        cached=True,
        kind=task.kind,
        resources=task.resources,
        bundle_inventories=_inventories(task, hit.outputs),
        cache_key=task.key,
        **runtime_details(call, task, transaction.tool),
    )


def _inventories(task: Task, outputs: BaseModel) -> list[dict[str, Any]] | None:
    if not task.families:
        return None
    from shinobi.schema.families import bundle_inventories

    return bundle_inventories(outputs)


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


def _refuse_missing_outputs(task: Task, result: StepResult) -> None:
    fields = task.scope.outputs_model.__pydantic_fields__
    for name in () if task.traits.driven else task.traits.roles.outputs:
        paths = paths_in(getattr(result.outputs, name)) if fields[name].is_required() else ()
        missing = [str(path) for path in paths if not os.path.exists(path)]
        if missing and name not in sentinel_fields(task):
            raise ParameterError(f"it didn't make {shortlist(missing)}, its required output {name}")
