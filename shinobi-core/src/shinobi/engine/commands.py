"""Running a cab's command on its backend."""

import signal
from functools import partial
from typing import Any

from shinobi.backends import Job, PairedBackend
from shinobi.backends.pairing import STREAMS
from shinobi.engine.attempt import Attempt
from shinobi.policies import command_line
from shinobi.results import BackendRun
from shinobi.schema.scope import Cab
from shinobi.schema.validation import private_copy


def run_command(attempt: Attempt, cab: Cab) -> BackendRun:
    """Run the task's command to its end, with its output going to `attempt`."""
    task, run = attempt.task, attempt.run
    backend = run.backend(attempt.call.backend_name(task))
    attempt.begin(command_line(task.argv, cab.env))
    if type(backend).run is PairedBackend.run:
        started = partial(run.interrupts.job_started, local=backend.launcher.local)
        job = Job.of(cab, task.argv, task.name)._replace(resources=task.resources)
        try:
            ended = backend.execute(job, attempt.write, started)
        finally:
            run.interrupts.job_ended()
        if ended.remark:
            run.warn(f"step {task.name!r}: {ended.remark}")
        outcome = BackendRun(ended.returncode, reason=ended.reason)
    else:
        outcome = _run_blocking(attempt, cab, backend)
    outcome.stdout, outcome.stderr = map(attempt.captured, STREAMS)
    for warning in attempt.findings.warnings.values():
        run.warn(f"step {task.name!r}: {warning}")
    if attempt.findings.succeeded and not outcome.reason:
        outcome.returncode = 0
    return outcome


def _run_blocking(attempt: Attempt, cab: Cab, backend: Any) -> BackendRun:
    """A backend that has only `run` shows its own output, and hands it over at the end."""
    task, stream = attempt.task, attempt.run.settings.log.stream
    inputs = private_copy(cab, task.inputs.values)
    with attempt.run.interrupts.exposed():
        outcome = backend.run(
            cab, list(task.argv), inputs, label=task.name, stream=stream, pin=False, cwd=None
        )
    for name in STREAMS:
        if text := getattr(outcome, name):
            attempt.write(name, text.encode(errors="replace"), shown=True)
    return BackendRun(**vars(outcome))


def describe_exit(outcome: BackendRun) -> str | None:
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
