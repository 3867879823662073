"""From a cab's command to its result: the sandbox, wrangled values and product families."""

from typing import Any

from pydantic import BaseModel

from shinobi.engine.attempt import Attempt
from shinobi.engine.commands import job_result, run_command
from shinobi.plan import Task
from shinobi.plan.tasks import RUN_FIELDS
from shinobi.rerun.transaction import Transaction
from shinobi.results import BackendRun, StepResult
from shinobi.schema.paths import declared_output_dirs
from shinobi.schema.scope import Cab
from shinobi.schema.validation import validate_outputs


async def run_cab(
    attempt: Attempt, transaction: Transaction, cab: Cab, inputs: BaseModel
) -> StepResult:
    """Run the command, and gather its outputs."""
    task, findings = attempt.task, attempt.findings
    given, cwd = open_sandbox(attempt, transaction)
    sandbox, outcome = attempt.sandbox, await run_command(attempt, cab, given, cwd)
    values = _plain_outputs(task, outcome) | findings.outputs()
    if outcome.returncode or findings.problem is not None:
        unchecked = cab.outputs_model.model_construct(**values)
        return job_result(attempt, transaction, outcome, inputs, unchecked)
    if sandbox:
        sandbox.harvest(values := sandbox.outside(values))
    values |= family_outputs(task, transaction)
    if cab.resolver:
        values = cab.resolver.finish(cab, task.inputs.values, values)
    return job_result(attempt, transaction, outcome, inputs, validate_outputs(cab, values))


def open_sandbox(attempt: Attempt, transaction: Transaction) -> tuple[dict[str, Any], str | None]:
    """Make the directories that the step writes to. Returns its inputs, and any sandbox's path."""
    task = attempt.task
    values, cwd = task.inputs.values, None
    if transaction.session.option(task, "sandbox"):
        from shinobi.rerun.sandbox import Sandbox

        attempt.sandbox = Sandbox(transaction)
        values, cwd = attempt.sandbox.prepare(), attempt.sandbox.path
    if task.traits.roles.outputs or task.scope.harvest or task.scope.scratch:
        for directory, _ in declared_output_dirs(task.scope, values):
            if cwd is None or directory.is_absolute():
                directory.mkdir(parents=True, exist_ok=True)
    return values, cwd


def _plain_outputs(task: Task, outcome: BackendRun) -> dict[str, Any]:
    values, inputs = dict(task.declared), task.inputs.values
    for name in task.traits.late.intersection(RUN_FIELDS):
        if inputs.get(name) is None:
            values[name] = getattr(outcome, name)
    if task.traits.cab and task.traits.cab.output_patterns:
        values |= {n: v for n, v in inputs.items() if n not in values and task.scope.provides(n)}
    return values


def family_outputs(task: Task, transaction: Transaction) -> dict[str, Any]:
    """Each family, with the members that this run of the step made, or accepts as they are."""
    if not task.families:
        return {}
    from shinobi.schema.families import build_family

    values = {}
    for field, members in task.families.items():
        found = [
            (member, path, coordinates)
            for member in members or ()
            for path, coordinates in member.present()
            if member.rule.accept_existing or transaction.products.is_fresh(path)
        ]
        values[field] = build_family(task.scope, field, found, members or [])
    return values
