"""Treating what a Python step prints as its output, even while others run beside it."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from shinobi.backends import Exit
from shinobi.backends.pairing import STREAMS
from shinobi.backends.usage import totals, used_since
from shinobi.engine.attempt import Attempt, current
from shinobi.events import Stream

_lock = threading.Lock()
#: For each function that is running, the start of a line that it has yet to end, by stream.
_acting: dict[Attempt, dict[Stream, str]] = {}
_LONGEST = 8192


class _Router:
    """Stands in for sys.stdout or sys.stderr, and buffers lines as a terminal's do.

    `print` writes each of its arguments by itself, and another step's output could come between.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.original = getattr(sys, stream)

    def write(self, text: str) -> int:
        attempt = current.get()
        if attempt is None or (begun := _acting.get(attempt)) is None:
            return int(self.original.write(text))
        line = begun[self.stream] = begun.get(self.stream, "") + text
        if "\n" in text or "\r" in text or len(line) > _LONGEST:
            _pass_on(attempt)
        return len(text)

    def flush(self) -> None:
        if attempt := current.get():
            _pass_on(attempt)
        self.original.flush()

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


def _pass_on(attempt: Attempt) -> None:
    # The listeners print too.
    token, begun = current.set(None), _acting.get(attempt, {})
    try:
        for stream in list(begun):
            if text := begun.pop(stream, ""):
                attempt.write(stream, text.encode(errors="replace"))
    finally:
        current.reset(token)


@contextmanager
def acting_as(attempt: Attempt) -> Iterator[None]:
    """Meanwhile, this thread's prints and calls of other steps belong to `attempt`.

    So does all that the process uses, unless another step runs too.
    """
    with _lock:
        if not _acting:
            sys.stdout, sys.stderr = _Router("stdout"), _Router("stderr")
        _acting[attempt] = {}
    token = current.set(attempt)
    attempt.run.in_functions.append(attempt.run.id)
    recorder, before = attempt.run.recorder, totals()
    alone = recorder.solitude()
    try:
        yield
    finally:
        _pass_on(attempt)
        if alone and alone == recorder.solitude():
            attempt.exit = Exit(0, used=used_since(before))
        attempt.run.in_functions.remove(attempt.run.id)
        current.reset(token)
        with _lock:
            del _acting[attempt]
            for stream in STREAMS:
                if not _acting and isinstance(router := getattr(sys, stream), _Router):
                    setattr(sys, stream, router.original)
