"""The stages that every task goes through, whether it is a cab or a function."""

from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from shinobi.engine.attempt import Attempt
from shinobi.engine.cabs import run_cab
from shinobi.engine.checks import refuse_missing_inputs, refuse_missing_outputs, validated
from shinobi.engine.jobs import identify, job_for, runtime_details, sources_of, tool_of
from shinobi.engine.loops import fresh_sentinels
from shinobi.engine.run import Call
from shinobi.plan import Task
from shinobi.rerun.choices import Role
from shinobi.rerun.manifest import hash_of
from shinobi.rerun.reuse import Hit
from shinobi.rerun.transaction import Transaction
from shinobi.results import StepResult

if TYPE_CHECKING:
    from shinobi.engine.context import Caller
    from shinobi.engine.strict import Supervision


async def perform(call: Call, task: Task, caller: "Caller") -> StepResult | None:
    """Run or reuse one task; None if the choice of steps leaves it out.

    A command that fails gives a result. Any other failure raises. If a cluster, and not the tool,
    has ended its job, it may be tried again, from rolled-back data.
    """
    if call.parent is None and call.session.selection.role(task) is Role.OMITTED:
        return None
    while True:
        attempt = Attempt(call, task)
        result, ended = await _pipeline(attempt, caller), attempt.exit
        if result is None or result.success or not (ended and ended.mishap):
            return result
        if not (again := call.backend_of(task).launcher.retry(job_for(call, task, []), ended)):
            return result
        task.resources, task.mishaps = again.resources, again.mishaps
        call.run.warn(f"step {task.name!r} is tried again: {ended.reason}")


async def _pipeline(attempt: Attempt, caller: "Caller") -> StepResult | None:
    call, task = attempt.call, attempt.task
    with attempt.reporting_errors():
        inputs = validated(task)
        with call.run.busy.holding(task, call.callers):
            transaction = attempt.transaction = transaction_for(call, task)
            if isinstance(verdict := transaction.judge(), Hit):
                return _reuse(attempt, transaction, inputs, verdict)
            if transaction.role is Role.REUSE_ONLY:
                return None
            attempt.reason = verdict
            try:
                _prepare(attempt, transaction)
                result = await _execute(attempt, transaction, inputs, caller)
                call.run.interrupts.check()
                if result.success:
                    _check(attempt, result)
                    transaction.commit(result.outputs, fresh_sentinels(task, result, call.session))
            except BaseException:
                attempt.notes += transaction.roll_back()
                raise
            if result.success:
                return _conclude(attempt, transaction, result)
            attempt.notes += transaction.roll_back()
            return attempt.failed(result)


def _reuse(attempt: Attempt, transaction: Transaction, inputs: BaseModel, hit: Hit) -> StepResult:
    transaction.reuse(hit)
    _supervise(attempt, transaction)
    attempt.end("cached")
    return reused_result(attempt.call, transaction, inputs, hit)


def _prepare(attempt: Attempt, transaction: Transaction) -> None:
    """Restore, snapshot, and record the intent."""
    supervision = _supervise(attempt, transaction)
    transaction.begin(supervision.admit if supervision else None)
    refuse_missing_inputs(attempt.task)
    attempt.run.interrupts.check()
    if supervision:
        supervision.start()


async def _execute(
    attempt: Attempt, transaction: Transaction, inputs: BaseModel, caller: "Caller"
) -> StepResult:
    if cab := attempt.task.traits.cab:
        return await run_cab(attempt, transaction, cab, inputs)
    if transaction.tool:
        from shinobi.engine.elsewhere import run_elsewhere

        return await run_elsewhere(attempt, transaction, inputs)
    from shinobi.engine.functions import run_function

    return run_function(attempt, inputs, caller)


def _check(attempt: Attempt, result: StepResult) -> None:
    refuse_missing_outputs(attempt.task, result)
    if attempt.supervision:
        attempt.supervision.check(result.outputs)


def _conclude(attempt: Attempt, transaction: Transaction, result: StepResult) -> StepResult:
    task = attempt.task
    attempt.end("ok")
    result.code_digest = hash_of(code) if (code := transaction.manifest["code"]) else None
    result.bundle_inventories = _inventories(task, result.outputs)
    transaction.products.commit()
    result.cache_key = task.key if transaction.session.option(task, "cache") else None
    if not (attempt.run.keeps_text or attempt.call.parent):
        result.stdout = result.stderr = ""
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
