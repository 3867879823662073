"""Playing a run through without running anything: for the dry run, and to refuse in good time."""

from collections.abc import Callable
from typing import NamedTuple

from shinobi.engine.pipeline import reused_result, transaction_for
from shinobi.engine.progress import Progress
from shinobi.engine.run import Call
from shinobi.exceptions import RerunError
from shinobi.plan import Plan, State, Task
from shinobi.rerun.chains import Chain, ConflictError
from shinobi.rerun.choices import Role
from shinobi.rerun.reuse import Hit


class Forecast(NamedTuple):
    """What a task would do: "run", "reuse" or "leave", and why."""

    action: str
    reason: str | None = None


class _AgainError(Exception):
    """The session has learnt something that changes the course of the run."""


def rehearse(make_plan: Callable[[], Plan], call: Call) -> tuple[Plan, dict[str, Forecast]]:
    """The plan as far as it can be foreseen, and the forecast of each task that isn't skipped."""
    while True:
        plan = make_plan()
        try:
            forecasts = _play(plan, call._replace(session=call.session.rehearsal()))
        except _AgainError:
            continue
        call.session.approved.update(n for n, each in forecasts.items() if each.action == "reuse")
        return plan, forecasts


def _play(plan: Plan, call: Call) -> dict[str, Forecast]:
    session, forecasts = call.session, {}
    session.open_chains()
    if session.is_strict:
        from shinobi.engine.strict import review

        review(plan, call)
    progress = Progress(plan, session)
    while progress.ready:
        task = progress.ready.pop(0)
        forecasts[task.name] = _foresee(task, call, progress)
    for chain in session.chains.values():
        if not chain.is_settled():
            _require(chain, call)
    for task in plan.tasks():
        if task.state is State.DEAD and task.name not in forecasts and not progress.failures:
            forecasts[task.name] = Forecast("leave")
            if task.blamed and session.selection.role(task) is Role.FORCED:
                name, reason = task.blamed.name, forecasts[task.blamed.name].reason
                problem = f"step {task.name!r} needs step {name!r}, which must run first ({reason})"
                session.refuse(RerunError(f"{problem}; choose that too, or use --resume"))
    return forecasts


def _foresee(task: Task, call: Call, progress: Progress) -> Forecast:
    session = call.session
    if session.selection.role(task) is Role.OMITTED:
        progress.leave_out(task)
        return Forecast("leave")
    transaction = transaction_for(call, task)
    verdict = transaction.judge()
    if isinstance(verdict, Hit) and task.inputs.model is not None:
        transaction.reuse(verdict)
        progress.finish(task, reused_result(call, transaction, task.inputs.model, verdict))
        return Forecast("reuse")
    reason = verdict if isinstance(verdict, str) else None
    if transaction.role is Role.REUSE_ONLY:
        progress.leave_out(task)
        return Forecast("leave", reason)
    for chain in transaction.chains.values():
        _require(chain, call)
    if task.traits.enforcer:
        from shinobi.engine.strict import foresee

        foresee(task, call)
    task.key = transaction.key()
    footprint = transaction.footprint
    session.pending.update(footprint.products)
    for path in (
        *footprint.products,
        *(path for path, writes in footprint.datasets.items() if writes),
    ):
        if changed := session.chains.get(path):
            changed.cursor, changed.obstacle, changed.spoilt, changed.used = None, None, False, True
    progress.assume(task)
    return Forecast("run", reason)


def _require(chain: Chain, call: Call) -> None:
    """The cursor's version must be on disk. If it can't, make it again, adopt the data, or stop."""
    session, dataset = call.session, chain.dataset
    try:
        chain.check()
    except ConflictError as conflict:
        for step, before in reversed(chain.movers) if not chain.obstacle else ():
            if (before is None or dataset.can_reach(before)) and step not in session.redo:
                session.redo[step] = (
                    f"the version of {dataset.shown} that it left is needed, and gone"
                )
                raise _AgainError from None
        if session.choices.adopt and dataset.path not in session.adopted:
            session.adopted.add(dataset.path)
            raise _AgainError from None
        session.refuse(conflict)
