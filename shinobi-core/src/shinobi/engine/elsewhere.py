"""Running a Python step in its image or virtualenv."""

import json
import os
import shutil
from typing import Any

from pydantic import BaseModel

from shinobi.engine.attempt import Attempt
from shinobi.engine.cabs import open_sandbox
from shinobi.engine.commands import job_result, run_job
from shinobi.engine.functions import call_text
from shinobi.engine.jobs import job_for, python_of
from shinobi.exceptions import DefinitionError, StepError
from shinobi.remote import packing, runner
from shinobi.rerun.transaction import Transaction
from shinobi.results import StepResult
from shinobi.schema.annotations import values_of
from shinobi.schema.validation import validate_outputs
from shinobi.store import durable


async def run_elsewhere(
    attempt: Attempt, transaction: Transaction, inputs: BaseModel
) -> StepResult:
    """The function goes there by its source, and its outputs come back as JSON."""
    task, call = attempt.task, attempt.call
    values, cwd = open_sandbox(attempt, transaction)
    step: Any = task.ref.func
    job = job_for(call, task, [], cwd)
    exchange = os.path.join(call.run.settings.backend.scratch_directory(), f"{job.name}-python")
    os.makedirs(exchange, mode=0o700)
    try:
        # One level down, so that a container's other user can write there, and nobody else.
        os.mkdir(shared := f"{exchange}/call")
        os.chmod(shared, 0o777)
        script = shutil.copy(runner.__file__, shared)
        with open(f"{shared}/call.pickle", "wb") as file:
            file.write(packing.pack(step.__wrapped__, step.wants_context, values))
        sources = [
            (f"{each}/__neighbours__", False)
            for each in packing.source_directories(step.__wrapped__)
        ]
        attempt.begin(call_text(task))
        outcome = await run_job(
            attempt,
            job._replace(argv=[python_of(call, task), "-u", "-B", script]),
            values,
            [(script, True), *sources],
        )
        if outcome.returncode:
            outputs = task.scope.outputs_model.model_construct()
        else:
            outputs = _outputs(attempt, f"{shared}/result.json")
    finally:
        durable.remove(exchange)
    return job_result(attempt, transaction, outcome, inputs, outputs)


def _outputs(attempt: Attempt, path: str) -> BaseModel:
    scope = attempt.task.scope
    if not os.path.exists(path):
        raise StepError("its function left through sys.exit, and returned nothing")
    with open(path) as file:
        answer = json.load(file)
    if answer["type"] not in ("NoneType", scope.outputs_model.__name__):
        expected = scope.outputs_model.__name__ if scope.outputs_model.model_fields else "None"
        raise DefinitionError(f"its function must return {expected}, not {answer['type']}")
    outputs = validate_outputs(scope, answer["returned"] or {})
    if attempt.sandbox:
        outputs = validate_outputs(scope, attempt.sandbox.outside(values_of(outputs)))
        attempt.sandbox.harvest(values_of(outputs))
    return outputs
