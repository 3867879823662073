"""Running a step's command on its backend."""

import os
import shlex
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from pydantic import BaseModel

from shinobi.backends import Job, PairedBackend, Sink
from shinobi.backends.pairing import STREAMS
from shinobi.engine.attempt import Attempt
from shinobi.engine.jobs import job_for, with_mounts
from shinobi.policies import command_line
from shinobi.rerun.transaction import Transaction
from shinobi.results import BackendRun, StepResult
from shinobi.schema.scope import Cab
from shinobi.schema.validation import private_copy


async def run_command(
    attempt: Attempt, cab: Cab, values: Mapping[str, Any], cwd: str | None
) -> BackendRun:
    """Run the task's command to its end, with its output going to `attempt`."""
    task, run = attempt.task, attempt.run
    backend = attempt.call.backend_of(task)
    argv = attempt.sandbox.argv(values) if attempt.sandbox else task.argv
    line = command_line(argv, cab.env)
    attempt.begin(f"cd {shlex.quote(cwd)} && {line}" if cwd else line)
    if type(backend).run is PairedBackend.run:
        outcome = await run_job(attempt, job_for(attempt.call, task, argv, cwd), values)
    else:
        outcome = _run_blocking(attempt, cab, backend, argv, cwd)
        outcome.stdout, outcome.stderr = map(attempt.captured, STREAMS)
    for warning in attempt.findings.warnings.values():
        run.warn(f"step {task.name!r}: {warning}")
    if attempt.findings.succeeded and not outcome.reason:
        outcome.returncode = 0
    return outcome


async def run_job(
    attempt: Attempt, job: Job, values: Mapping[str, Any], more: Iterable[tuple[str, bool]] = ()
) -> BackendRun:
    """On the task's runtime and launcher. `more` are paths to mount besides its own."""
    task, run = attempt.task, attempt.run
    backend = attempt.call.backend_of(task)

    def started(cancel: Callable[[], None]) -> None:
        run.interrupts.job_started(job.name, cancel, local=backend.launcher.local)
        attempt.announce()

    try:
        if "images" in backend.runtime.capabilities:
            job = with_mounts(job, task, values, more, attempt.dataset_plan)
        sink: Sink = attempt.write
        if backend.launcher.jobs_at_once():
            attempt.announce()
            sink = run.recorder.queued(task, sink)
        ended = attempt.exit = await backend.execute(job, sink, started)
    finally:
        run.interrupts.job_ended(job.name)
        attempt.announce()
    if not backend.launcher.local:
        see_anew(access.path for access in task.accesses if access.path and access.writes())
    if ended.remark:
        run.warn(f"step {task.name!r}: {ended.remark}")
    stdout, stderr = map(attempt.captured, STREAMS)
    details = backend.runtime.details(job) if backend.runtime.capabilities else {}
    return BackendRun(ended.returncode, stdout, stderr, reason=ended.reason, **details)


def see_anew(paths: Iterable[str]) -> None:
    """NFS shows what another host has written to a file or directory only once that is opened."""
    written = set(paths)
    inside = (f"{top}/{n}" for path in written for top, _, names in os.walk(path) for n in names)
    for path in chain({".", *map(os.path.dirname, written)}, written, inside):
        with suppress(OSError):
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def _run_blocking(
    attempt: Attempt, cab: Cab, backend: Any, argv: list[str], cwd: str | None
) -> BackendRun:
    """A backend that has only `run` shows its own output, and hands it over at the end."""
    task, stream = attempt.task, attempt.run.settings.log.stream
    attempt.announce()
    inputs = private_copy(cab, task.inputs.values)
    with attempt.run.interrupts.exposed():
        outcome = backend.run(
            cab,
            list(argv),
            inputs,
            label=task.name,
            stream=stream,
            pin=attempt.run.keeps_manifest,
            cwd=cwd,
            **({"dataset_plan": attempt.dataset_plan} if attempt.dataset_plan else {}),
        )
    for name in STREAMS:
        if text := getattr(outcome, name):
            attempt.write(name, text.encode(errors="replace"), shown=True)
    return BackendRun(**vars(outcome))


def job_result(
    attempt: Attempt,
    transaction: Transaction,
    outcome: BackendRun,
    inputs: BaseModel,
    outputs: BaseModel,
) -> StepResult:
    """That of a step whose command has ended. A failure's report has only its first line yet."""
    task, problem = attempt.task, attempt.findings.problem
    result = StepResult(
        task.scope.name,
        outcome.returncode or int(problem is not None),
        outputs,
        inputs,
        outcome.stdout,
        outcome.stderr,
        kind="cab" if task.traits.cab else "pyfunc",
        image_digest=outcome.image_digest,
        containerized=outcome.containerized,
        venv=outcome.venv,
        venv_digest=outcome.venv_digest,
        sandboxed=attempt.sandbox is not None,
        resources=task.resources,
    )
    if transaction.tool:
        result.backend, _, result.image, _ = transaction.tool
    if attempt.exit:
        result.job_id, result.scheduler_state = attempt.exit.job, attempt.exit.state
    if result.returncode:
        why = _describe_exit(outcome) or problem
        code = f" (returncode {outcome.returncode})" if outcome.returncode else ""
        result.failure_report = attempt.headline() + code + (f": {why}" if why else "")
        result.sandbox_path = attempt.sandbox.path if attempt.sandbox else None
    return result


def _describe_exit(outcome: BackendRun) -> str | None:
    """Why a command that printed no error of its own may have ended."""
    if outcome.reason:
        return outcome.reason
    code = outcome.returncode
    names = {number.value: number.name for number in signal.Signals}
    if code < 0:
        return f"it was killed by {names.get(-code, f'signal {-code}')}"
    if code - 128 in (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGTERM):
        return f"that is how a shell reports {names[code - 128]}"
    return None
