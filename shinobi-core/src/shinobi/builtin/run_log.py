"""The optional log of a whole run (`log.file`), with the time and level of each line."""

import os
import time
from typing import NamedTuple, TextIO

from shinobi import events
from shinobi.hooks import hookimpl

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


class _Log(NamedTuple):
    file: TextIO
    levels: tuple[str, ...]


_logs: dict[str, _Log] = {}


@hookimpl
def shinobi_event(event: events.Event) -> None:
    """Append the event to its run's log, if that has one."""
    if type(event) is events.RunStarted and (settings := event.settings.log).file:
        path = os.path.join(os.path.expanduser(settings.dir), os.path.expanduser(settings.file))
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        file = open(path, "a", encoding="utf-8", errors="replace")  # noqa: SIM115
        _logs[event.run] = _Log(file, _LEVELS[_LEVELS.index(settings.level) :])
    if (log := _logs.get(event.run)) is None:
        return
    try:
        for level, label, text in _entries(event):
            if level in log.levels:
                start = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {level} [{label}] "
                log.file.write(start + f"\n{start}".join(text.splitlines()) + "\n")
        log.file.flush()
    finally:
        if type(event) is events.RunFinished:
            _logs.pop(event.run).file.close()


def _entries(event: events.Event) -> list[tuple[str, str, str]]:
    match event:
        case events.RunStarted(run=run, target=target):
            return [("INFO", target, f"run {run} started")]
        case events.StepStarted(step=step, command=command):
            return [("INFO", step, "started"), ("DEBUG", step, command)]
        case events.StepOutput(step=step, text=text):
            return [("INFO", step, text)] if text else []
        case events.StepFinished(step=step, problem=str(problem)):
            return [("ERROR", step, f"{event.status}: {problem}")]
        case events.StepFinished(step=step, status=status, seconds=seconds):
            return [("INFO", step, f"{status} after {seconds:.1f} s")]
        case events.Notice(text=text, warning=warning):
            return [("WARNING" if warning else "INFO", "run", text)]
    return [("INFO" if event.status == "ok" else "ERROR", "run", event.status)]
