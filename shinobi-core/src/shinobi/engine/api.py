"""`shinobi.run`: plan a target, check it, and run it."""

import os
import signal
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from shinobi.config import Settings, load_settings
from shinobi.engine.attempt import Attempt, current
from shinobi.engine.gathering import partial_result
from shinobi.engine.pipeline import perform
from shinobi.engine.preflight import check_backends, check_given_paths
from shinobi.engine.progress import Outcome
from shinobi.engine.recorder import conceal
from shinobi.engine.run import Call, Run
from shinobi.engine.scheduler import Scheduler
from shinobi.exceptions import CabRunError, ParameterError, RerunError, ShinobiError
from shinobi.plan import Node, Overrides, Plan, State, Task
from shinobi.rerun.choices import Choices, Globs, Role
from shinobi.rerun.holdings import sweep_containers
from shinobi.rerun.session import Session
from shinobi.resources import Budget
from shinobi.results import StepResult
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import StepRef, scope_of, with_lists
from shinobi.schema.templates import listed
from shinobi.store import REMOTE_RUN

Target = Scope | StepRef


def run(
    target: Target,
    inputs: Mapping[str, Any] | None = None,
    *,
    backend: str | None = None,
    config: Settings | None = None,
    max_workers: int | None = None,
    keep_going: bool = False,
    overrides: Mapping[str, Any] | None = None,
    cache: bool | None = None,
    cache_dir: str | None = None,
    sandbox: bool | None = None,
    resume: bool = False,
    restart: bool = False,
    adopt: bool = False,
    from_step: Globs = None,
    until: Globs = None,
    only: Globs = None,
    force: Globs = None,
    overwrite_steps: Globs = None,
    provenance: bool | None = None,
    narrate: bool = False,
    origin: str | None = None,
) -> StepResult:
    """Run a cab, a step or a recipe. `docs/running.md` explains the options.

    A cab that fails gives a result with its `returncode`; a recipe raises `CabRunError`.
    """
    if not isinstance(target, Target):
        raise TypeError(f"only a Cab, a Recipe or a decorated step can be run, not {target!r}")
    inputs = with_lists(scope_of(target), inputs or {})
    overrides = overrides and {key: listed(value) for key, value in overrides.items()}
    if max_workers is not None and max_workers < 1:
        raise ParameterError(f"max_workers must be at least 1, not {max_workers}")
    if (caller := current.get()) and not caller.over:
        own = _with(target, backend=backend, cache=cache, cache_dir=cache_dir, sandbox=sandbox)
        name = caller.name_call(target.name)
        return run_within(caller, own, inputs, name, overrides, max_workers, keep_going)
    choices = Choices(
        cache,
        cache_dir,
        sandbox,
        resume,
        restart,
        adopt,
        from_step,
        until,
        only,
        force,
        overwrite_steps,
    )
    make_plan = planner(with_choices(target, backend, choices), inputs, overrides)
    plan, settings = make_plan(), config or load_settings()
    run = Run(
        settings,
        os.environ.pop(REMOTE_RUN, None),
        keeps_manifest=settings.provenance.enabled if provenance is None else provenance,
        keeps_text=origin is None,
    )
    session = Session(run, plan, choices, dry=False)
    call = Call(run, session, settings.backend.default, max_workers, keep_going, plan.overrides)
    sweep_containers(run.workspace)
    check_backends(plan, call, tools=not keep_going)
    with run.recording(target.name, narrate, origin):
        try:
            run.result = _run_claimed(call, make_plan, inputs)
        finally:
            if run.calls:
                _write_manifest(call, origin, inputs)
        return run.result


def _write_manifest(call: Call, origin: str | None, inputs: Mapping[str, Any]) -> None:
    from shinobi.engine.provenance import write_manifest

    status = "ok" if call.run.result and call.run.result.success else "failed"
    call.run.tell(f"manifest: {os.path.relpath(write_manifest(call, origin, inputs, status))}")


def planner(
    target: Target, inputs: Mapping[str, Any], overrides: Mapping[str, Any] | None
) -> Callable[[], Plan]:
    """Makes the checked plan of a call from outside, anew for each pass over it."""

    def make_plan() -> Plan:
        plan = Plan(target, inputs, overrides=Overrides(overrides))
        plan.overrides.refuse_unused()
        conceal(plan.overrides.secrets)
        return plan

    return make_plan


def prepare(plan: Plan, settings: Settings, choices: Choices, *, dry: bool = False) -> Call:
    """A call of `plan` that is only to be looked at: it has claimed and written nothing."""
    run = Run(settings, may_fetch=not dry)
    session = Session(run, plan, choices, dry=dry)
    return Call(run, session, settings.backend.default, None, False, plan.overrides)


def with_choices(target: Target, backend: str | None, choices: Choices) -> Target:
    """The target of a call from outside."""
    return _with(target, backend=backend, cache=choices.cache or None, sandbox=choices.sandbox)


def _with(target: Target, **options: Any) -> Target:
    """A call's options beat the target's own."""
    chosen = {name: value for name, value in options.items() if value is not None}
    if not chosen:
        return target
    scope = scope_of(target).model_copy(update=chosen)
    return scope if isinstance(target, Scope) else target.model_copy(update={"step": scope})


def open_data(call: Call, make_plan: Callable[[], Plan], inputs: Mapping[str, Any]) -> None:
    """Claim what the run needs, and refuse it now if it would have to be refused later."""
    session, plan = call.session, call.session.plan
    session.claim()
    if not call.keep_going:
        check_given_paths(plan, inputs)
    if session.needs_rehearsal():
        from shinobi.engine.rehearsal import rehearse

        rehearse(make_plan, call)
    session.open_chains()


def _run_claimed(
    call: Call, make_plan: Callable[[], Plan], inputs: Mapping[str, Any]
) -> StepResult:
    session, plan, complete = call.session, call.session.plan, False
    try:
        open_data(call, make_plan, inputs)
        result = _execute(plan, call)
        if result.success:
            session.settle()
            complete = plan.root.end.state is State.DONE
        return result
    finally:
        # A function that wouldn't stop may still be writing, so its claims last as long as we do.
        if not call.run.interrupts.has_stragglers():
            session.close(complete=complete)


def run_within(
    caller: Attempt,
    target: Target,
    inputs: dict[str, Any],
    name: str,
    overrides: Mapping[str, Any] | None = None,
    max_workers: int | None = None,
    keep_going: bool = False,
) -> StepResult:
    """A call that a step's function makes is part of the same run."""
    outer, task, token = caller.call, caller.task, current.set(None)
    try:
        with outer.run.interrupts.exposed(False):
            chosen = Overrides({f"{name}.{key}": value for key, value in (overrides or {}).items()})
            # What the user set on a step reached it already; its recipe's steps get theirs here.
            inherits = overrides is None and not isinstance(scope_of(target), Cab)
            plan = Plan(
                target, inputs, name=name, overrides=outer.overrides if inherits else chosen
            )
            plan.root.caller = task
            chosen.refuse_unused()
            held = task.resources and task.resources.resolved_against(outer.run.budget.total)
            call = outer._replace(
                backend=task.backend or outer.backend,
                max_workers=max_workers or outer.max_workers,
                keep_going=keep_going or outer.keep_going,
                callers=(*outer.callers, task),
                parent=caller.transaction,
                budget=Budget(held, warn=outer.run.warn) if held else outer.budget,
            )
            check_backends(plan, call, tools=False)
            with caller.transaction.handing_over() if caller.transaction else nullcontext():
                return _execute(plan, call)
    finally:
        current.reset(token)


def _execute(plan: Plan, call: Call) -> StepResult:
    scheduler = Scheduler(plan, call, partial(perform, call, caller=run_within))
    try:
        scheduler.run()
    except KeyboardInterrupt:
        call.run.interrupts.stop(signal.SIGINT)
    if call.run.keeps_manifest:
        call.run.calls.append((call, plan.tasks()))
    failures, root = scheduler.progress.failures, plan.root
    failed = {node for node, _ in failures}
    left = [] if root.end.state is State.DONE else plan.tasks()
    left = [task for task in left if task.state is not State.DONE and task not in failed]
    call.run.not_run += [task.name for task in left]
    call.run.interrupts.check()
    if failures and not (isinstance(root, Task) and root.result):
        raise _combined(failures)
    if root.end.result is not None:
        return root.end.result
    if not call.session.choices.selects:
        raise RuntimeError(f"the run of {root.name!r} stalled; please report this")
    for task in left:
        if call.session.selection.role(task) is Role.FORCED:
            raise RerunError(f"step {task.name!r} needs a step that was not chosen; use --resume")
    return partial_result(root)


def _combined(failures: list[tuple[Node, Outcome]]) -> BaseException:
    """The first failure, with the reports of the others after its own."""
    first, *others = (
        CabRunError(outcome.failure_report) if isinstance(outcome, StepResult) else outcome
        for _, outcome in failures
    )
    if others and isinstance(first, ShinobiError):
        more = [f"and {len(others) - 4} more steps failed"] if len(others) > 4 else []
        first.args = ("\n".join(map(str, [first, *others[:4], *more])),)
    return first
