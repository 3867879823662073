"""Running a cab's command on its backend."""

import os
import shlex
import signal
from collections.abc import Sequence
from functools import partial
from typing import Any

from shinobi.backends import Job, PairedBackend
from shinobi.backends.pairing import STREAMS
from shinobi.engine.attempt import Attempt
from shinobi.engine.run import Call
from shinobi.exceptions import BackendError
from shinobi.plan import Task
from shinobi.policies import command_line
from shinobi.results import BackendRun
from shinobi.schema.scope import Cab
from shinobi.schema.validation import private_copy


def identify(call: Call, task: Task, tool: Sequence[Any]) -> str | None:
    """What stands for a backend, program and image in a key; None if the program isn't there."""
    name, program, image = key = tuple(tool)
    known = call.session.tools
    # A program that is named by its path may be made by an earlier step.
    if key not in known or os.sep in program:
        backend = call.run.backend(name)
        if not (isinstance(backend, PairedBackend) and backend.launcher.local):
            return f"{name} {image}"
        cab = task.traits.cab
        job = (
            Job.of(cab, task.argv, task.name) if cab else Job(task.name, [program], {}, None, image)
        )
        try:
            known[key] = backend.runtime.identify(job)
        except BackendError:
            return None
    return known[key]


def run_command(attempt: Attempt, cab: Cab, argv: list[str], cwd: str | None) -> BackendRun:
    """Run the task's command to its end, with its output going to `attempt`."""
    task, run = attempt.task, attempt.run
    backend = run.backend(attempt.call.backend_name(task))
    line = command_line(argv, cab.env)
    attempt.begin(f"cd {shlex.quote(cwd)} && {line}" if cwd else line)
    if type(backend).run is PairedBackend.run:
        started = partial(run.interrupts.job_started, local=backend.launcher.local)
        job = Job.of(cab, argv, task.name, cwd)._replace(resources=task.resources)
        try:
            ended = backend.execute(job, attempt.write, started)
        finally:
            run.interrupts.job_ended()
        if ended.remark:
            run.warn(f"step {task.name!r}: {ended.remark}")
        outcome = BackendRun(ended.returncode, reason=ended.reason)
    else:
        outcome = _run_blocking(attempt, cab, backend, argv, cwd)
    outcome.stdout, outcome.stderr = map(attempt.captured, STREAMS)
    for warning in attempt.findings.warnings.values():
        run.warn(f"step {task.name!r}: {warning}")
    if attempt.findings.succeeded and not outcome.reason:
        outcome.returncode = 0
    return outcome


def _run_blocking(
    attempt: Attempt, cab: Cab, backend: Any, argv: list[str], cwd: str | None
) -> BackendRun:
    """A backend that has only `run` shows its own output, and hands it over at the end."""
    task, stream = attempt.task, attempt.run.settings.log.stream
    inputs = private_copy(cab, task.inputs.values)
    with attempt.run.interrupts.exposed():
        outcome = backend.run(
            cab, list(argv), inputs, label=task.name, stream=stream, pin=False, cwd=cwd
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
