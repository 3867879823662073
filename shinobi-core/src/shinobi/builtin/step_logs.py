"""A log file for each step: its command line, then its output as it came."""

import os

from shinobi.events import Event, StepFinished, StepOutput, StepStarted
from shinobi.hooks import hookimpl

_files: dict[tuple[str, str], int] = {}


@hookimpl
def shinobi_event(event: Event) -> None:
    """Open, write and close the logs."""
    if type(event) is StepOutput:
        _write(event.run, event.step, event.data)
    elif type(event) is StepStarted and event.log:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        _files[event.run, event.step] = os.open(event.log, flags, 0o666)
        _write(event.run, event.step, os.fsencode(f"{event.command}\n"))
    elif type(event) is StepFinished and (event.run, event.step) in _files:
        os.close(_files.pop((event.run, event.step)))


def _write(run: str, step: str, data: bytes) -> None:
    while data and (run, step) in _files:
        data = data[os.write(_files[run, step], data) :]
