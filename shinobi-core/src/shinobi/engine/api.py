"""`shinobi.run`: plan a target, check it, and run it."""

import signal
from collections.abc import Mapping
from functools import partial
from typing import Any

from shinobi.config import Settings, load_settings
from shinobi.engine.attempt import Attempt, current
from shinobi.engine.pipeline import perform
from shinobi.engine.preflight import check_backends, check_given_paths
from shinobi.engine.progress import Outcome
from shinobi.engine.run import Call, Run
from shinobi.engine.scheduler import Scheduler
from shinobi.exceptions import CabRunError, ParameterError, ShinobiError
from shinobi.plan import Node, Overrides, Plan, State, Task
from shinobi.resources import Budget
from shinobi.results import StepResult
from shinobi.schema.annotations import values_of
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import StepRef, scope_of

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
    provenance: bool | None = None,
    narrate: bool = False,
) -> StepResult:
    """Run a cab, a step or a recipe. `docs/running.md` explains the options.

    A cab that fails gives a result with its `returncode`; a recipe raises `CabRunError`.
    """
    target, inputs = _on_backend(target, backend), dict(inputs or {})
    if max_workers is not None and max_workers < 1:
        raise ParameterError(f"max_workers must be at least 1, not {max_workers}")
    options = {"max_workers": max_workers, "keep_going": keep_going}
    if (caller := current.get()) and not caller.over:
        name = caller.name_call(target.name)
        return _run_within(caller, target, inputs, name, overrides=overrides, **options)
    plan, call = prepare(target, inputs, config, overrides, **options)
    check_backends(plan, call, tools=not keep_going)
    if not keep_going:
        check_given_paths(plan, inputs)
    with call.run.recording(target.name, narrate):
        _warn_of_idle_options(call.run, cache=cache, sandbox=sandbox, provenance=provenance)
        result = _execute(plan, call)
        call.run.failed = not result.success
        call.run.outputs = values_of(result.outputs) if result.success else {}
        return result


def prepare(
    target: Target,
    inputs: Mapping[str, Any],
    config: Settings | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    max_workers: Any = None,
    keep_going: Any = False,
) -> tuple[Plan, Call]:
    """The checked plan of a call from outside. Nothing is run or written."""
    settings = config or load_settings()
    plan = Plan(target, inputs, overrides=Overrides(overrides))
    plan.overrides.refuse_unused()
    call = Call(Run(settings), settings.backend.default, max_workers, keep_going, plan.overrides)
    return plan, call


def _on_backend(target: Target, backend: str | None) -> Target:
    if isinstance(target, Scope):
        return target.with_backend(backend)
    return target.model_copy(update={"step": target.step.with_backend(backend)})


def _warn_of_idle_options(run: Run, **asked: bool | None) -> None:
    for name, value in asked.items():
        if value or (value is None and getattr(run.settings, name).enabled):
            run.warn(f"{name} is not available in this version, so the run goes without it")


def _run_within(
    caller: Attempt,
    target: Target,
    inputs: dict[str, Any],
    name: str,
    *,
    overrides: Mapping[str, Any] | None = None,
    max_workers: Any = None,
    keep_going: Any = False,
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
            chosen.refuse_unused()
            held = task.resources
            call = outer._replace(
                backend=outer.backend_name(task),
                max_workers=max_workers or outer.max_workers,
                keep_going=keep_going or outer.keep_going,
                callers=(*outer.callers, task),
                budget=Budget(held.resolved_against(outer.run.budget.total))
                if held
                else outer.budget,
            )
            check_backends(plan, call, tools=False)
            return _execute(plan, call)
    finally:
        current.reset(token)


def _execute(plan: Plan, call: Call) -> StepResult:
    scheduler = Scheduler(plan, call, partial(perform, call, caller=_run_within))
    try:
        scheduler.run()
    except KeyboardInterrupt:
        call.run.interrupts.stop(signal.SIGINT)
    failures = scheduler.progress.failures
    if plan.root.end.state is not State.DONE:
        failed = {node for node, _ in failures}
        unfinished = (task for task in plan.tasks() if task.state is not State.DONE)
        call.run.not_run += [task.name for task in unfinished if task not in failed]
    call.run.interrupts.check()
    if failures and not (isinstance(plan.root, Task) and plan.root.result):
        raise _combined(failures)
    if plan.root.end.result is None:
        raise RuntimeError(f"the run of {plan.root.name!r} stalled; please report this")
    return plan.root.end.result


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
