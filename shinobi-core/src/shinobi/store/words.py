"""How the times, sizes, values and states of a run are put."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from shinobi.echo import without_escapes
from shinobi.events import Usage
from shinobi.store.runs import RunRecord

if TYPE_CHECKING:
    from shinobi.store.history import Tool

#: Text, and its style as rich spells it.
Span = tuple[str, str]
#: The mark and the style of each state.
LOOKS = {
    "ok": ("✓", "green"),
    "cached": ("↺", "cyan"),
    "skipped": ("○", "dim"),
    "failed": ("✗", "bold red"),
    "killed": ("✗", "bold red"),
    "interrupted": ("✗", "yellow"),
    "running": ("●", "blue"),
    "queued": ("○", "blue"),
    "waiting": ("○", "dim"),
    "not run": ("○", "dim"),
}


def format_duration(seconds: float | None) -> str:
    """Such as "0.3 s", "2 min 05 s" or "3 h 20 min"."""
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes} min {rest:02d} s"
        if minutes < 60
        else f"{minutes // 60} h {minutes % 60:02d} min"
    )


def format_time(moment: float) -> str:
    """In the local zone."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def format_value(value: Any) -> str:
    """Exactly, but text without its quotes."""
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def state(status: str) -> Span:
    """The word, in its colour."""
    return status, LOOKS[status][1] if status in LOOKS else ""


def run_row(run: RunRecord) -> list[Span]:
    """Its id, start, target, state and duration."""
    when, took = format_time(run.started), format_duration(run.seconds)
    return [(run.id, ""), (when, ""), (run.target, "bold"), state(run.status), (took, "")]


def reason(text: str | None) -> str:
    """Why a step runs, unless that is just what one would think."""
    return text if text and text != "it has not run before" else ""


def call(command: str | None) -> str:
    """A command line, or a function's call without the mark of a comment."""
    return (command or "").removeprefix("# ")


def tool(used: "Tool | None") -> str:
    """The program, what it ran in, and the backend."""
    inside = used and used.backend != "native" and (used.image or used.venv)
    return f"{used.program}{f' in {inside}' if inside else ''} ({used.backend})" if used else ""


def tally(statuses: Iterable[str]) -> list[Span]:
    """Such as "3 done · 1 running"."""
    counts, spans = Counter(statuses), []
    for status, (_, style) in LOOKS.items():
        if counts[status]:
            word = "done" if status == "ok" else status
            spans += [(" · ", "dim"), (f"{counts[status]} {word}", style)]
    return spans[1:]


def numbers(outputs: Mapping[str, Any]) -> str:
    """The outputs that are figures, and the booleans that are true."""
    return "  ".join(
        name if value is True else f"{name}={value if isinstance(value, int) else f'{value:.5g}'}"
        for name, value in outputs.items()
        if isinstance(value, int | float) and value is not False
    )


def cores(used: Usage | None, seconds: float | None, declared: Mapping[str, Any]) -> Span:
    """How many a step kept busy on average: "1.9", or "1.9 of 4" if it declared some."""
    # Of a short step the clocks tell too little.
    is_known = used and used.cpu_seconds is not None and seconds and seconds >= 0.1
    busy = (used.cpu_seconds or 0) / seconds if is_known and used and seconds else None
    asked = declared.get("cpus")
    is_over = isinstance(asked, float | int) and busy is not None and busy > asked + 0.25
    shown = f"{asked:g}" if isinstance(asked, float) else asked
    return _beside(None if busy is None else f"{busy:.1f}", shown, is_over)


def memory(used: Usage | None, declared: Mapping[str, Any]) -> Span:
    """Its peak: "1.2GiB", or "1.2GiB of 4.0GiB"."""
    from shinobi.resources import format_size

    peak, asked = used.peak_memory if used else None, declared.get("memory")
    sizes = (size and format_size(size) for size in (peak, asked))
    return _beside(next(sizes), next(sizes), bool(peak and asked and peak > asked))


def _beside(used: object, declared: object, is_over: bool) -> Span:
    text = f"{used or '?'} of {declared}" if declared else str(used or "")
    return (f"{text}!", "yellow") if is_over else (text, "")


def last_lines(output: str, count: int) -> list[str]:
    """Those that aren't blank. Each state of a progress bar replaces the one before."""
    lines = (line.rstrip().rpartition("\r")[2] for line in without_escapes(output).split("\n"))
    return [line.expandtabs() for line in lines if line][-count:]
