"""A log file for each step: its command line, then its output as it came."""

import os

from shinobi.events import Event, StepFinished, StepOutput, StepStarted
from shinobi.hooks import hookimpl

# With thousands of jobs in flight, the logs beyond these are opened for each write.
_MOST_OPEN = 200
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_logs: dict[tuple[str, str], int | str] = {}


@hookimpl
def shinobi_event(event: Event) -> None:
    """Open, write and close the logs."""
    if type(event) is StepOutput:
        _write(_logs.get((event.run, event.step)), event.data)
    elif type(event) is StepStarted and event.log:
        log = os.open(event.log, _FLAGS, 0o666) if len(_logs) < _MOST_OPEN else event.log
        _logs[event.run, event.step] = log
        _write(log, os.fsencode(f"{event.command}\n"))
    elif type(event) is StepFinished:
        if isinstance(handle := _logs.pop((event.run, event.step), None), int):
            os.close(handle)


def _write(log: int | str | None, data: bytes) -> None:
    if isinstance(log, str):
        with open(log, "ab") as file:
            file.write(data)
    while data and isinstance(log, int):
        data = data[os.write(log, data) :]
