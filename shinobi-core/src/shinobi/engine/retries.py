"""Trying a step again when the cluster, and not the tool, has ended its job."""

from typing import TYPE_CHECKING

from shinobi.engine.jobs import job_for
from shinobi.engine.pipeline import perform
from shinobi.engine.run import Call
from shinobi.plan import Task
from shinobi.results import StepResult

if TYPE_CHECKING:
    from shinobi.engine.context import Caller


async def perform_with_retries(call: Call, task: Task, caller: "Caller") -> StepResult | None:
    """Each try goes through the whole pipeline, and so starts from rolled-back data."""
    run = call.run
    while True:
        result = await perform(call, task, caller)
        if result is None or (ended := run.exits.pop(task, None)) is None:
            return result
        result.job_id, result.scheduler_state = ended.job, ended.state
        if result.success or not ended.mishap:
            return result
        launcher = run.backend(call.backend_name(task)).launcher
        if (again := launcher.retry(job_for(call, task, []), ended)) is None:
            return result
        task.resources, run.mishaps[task] = again.resources, again.mishaps
        run.warn(f"step {task.name!r} is tried again: {ended.reason}")
