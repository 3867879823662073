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
_acting: set[Attempt] = set()


class _Router:
    """Stands in for sys.stdout or sys.stderr."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.original = getattr(sys, stream)

    def write(self, text: str) -> int:
        attempt = current.get()
        if attempt is None or attempt.over:
            return int(self.original.write(text))
        # The listeners print too.
        token = current.set(None)
        try:
            if text:
                attempt.write(self.stream, text.encode(errors="replace"))
        finally:
            current.reset(token)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


@contextmanager
def acting_as(attempt: Attempt) -> Iterator[None]:
    """Meanwhile, this thread's prints and calls of other steps belong to `attempt`.

    So does all that the process uses, unless another step runs too.
    """
    with _lock:
        if not _acting:
            sys.stdout, sys.stderr = _Router("stdout"), _Router("stderr")
        _acting.add(attempt)
    token = current.set(attempt)
    attempt.run.in_functions.append(attempt.run.id)
    recorder, before = attempt.run.recorder, totals()
    alone = recorder.solitude()
    try:
        yield
    finally:
        if alone and alone == recorder.solitude():
            attempt.exit = Exit(0, used=used_since(before))
        attempt.run.in_functions.remove(attempt.run.id)
        current.reset(token)
        with _lock:
            _acting.remove(attempt)
            for stream in STREAMS:
                if not _acting and isinstance(router := getattr(sys, stream), _Router):
                    setattr(sys, stream, router.original)
