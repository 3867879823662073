"""Ctrl-C, SIGTERM and SIGHUP: stop every tool, and let the engine end in good order.

A signal never raises inside the engine, only inside users' own functions.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from shinobi.backends.watchdog import watchdog
from shinobi.exceptions import Terminated

#: Seconds from SIGTERM to SIGKILL.
GRACE = 5.0
_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGHUP: signal.SIG_DFL,
}


class Interrupts:
    """Whether a run has been told to stop, and what must then be stopped."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._since = 0.0
        self._hurried = False
        self._finishing: set[int] = set()
        self._cancels: dict[str, Callable[[], None]] = {}
        self._exposed: set[int] = set()
        self._stoppers: list[threading.Thread] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Handle the signals that the program has left at their defaults."""
        is_main = threading.current_thread() is threading.main_thread()
        ours = [n for n, default in _DEFAULTS.items() if is_main and signal.getsignal(n) == default]
        for number in ours:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for stopper in self._stoppers:
                stopper.join()
            for number in ours:
                signal.signal(number, _DEFAULTS[number])

    @contextmanager
    def exposed(self, exposed: bool = True) -> Iterator[None]:
        """Let a signal raise in this thread meanwhile or, with False, keep it from that."""
        thread = threading.get_ident()
        before = thread in self._exposed
        try:
            (self._exposed.add if exposed else self._exposed.discard)(thread)
            self.check()
            yield
        finally:
            (self._exposed.add if before else self._exposed.discard)(thread)

    def job_started(self, name: str, cancel: Callable[[], None], *, local: bool) -> None:
        """Note a job. The watchdog knows the local ones already."""
        if not local:
            self._cancels[name] = cancel
        if self.number:
            cancel()
            self._stoppers.append(watchdog.terminate(GRACE))

    def job_ended(self, name: str) -> None:
        """Forget a job."""
        self._cancels.pop(name, None)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Meanwhile this thread tidies up, and only a second Ctrl-C stops it."""
        self._finishing.add(threading.get_ident())
        try:
            yield
        finally:
            self._finishing.discard(threading.get_ident())

    def check(self) -> None:
        """Raise if the run has been told to stop."""
        if self.number and (self._hurried or threading.get_ident() not in self._finishing):
            raise self.error()

    def error(self) -> BaseException:
        """What the caller of the run gets."""
        number = self.number or signal.SIGINT
        return KeyboardInterrupt() if number == signal.SIGINT else Terminated(128 + number)

    def is_overdue(self, running: int) -> bool:
        """Whether all `running` tasks are functions that don't react, and have had their time."""
        is_late = self._hurried or time.monotonic() > self._since + GRACE + 1
        # A second Ctrl-C also leaves a cluster's jobs to the watchdog.
        stuck = len(self._exposed) + self._hurried * len(self._cancels)
        return bool(self.number) and is_late and 0 < running <= stuck

    def has_stragglers(self) -> bool:
        """Whether such a function, or such a job, is still going."""
        return bool(self._exposed or self._cancels)

    def stop(self, number: int) -> None:
        """Stop the run as this signal would."""
        if self.number:
            return
        self.number, self._since = number, time.monotonic()
        self._stoppers.append(watchdog.terminate(GRACE))
        for cancel in list(self._cancels.values()):
            with suppress(Exception):
                cancel()
        for thread in self._exposed - {threading.get_ident()}:
            _interrupt_thread(thread)

    def _handle(self, number: int, frame: Any) -> None:
        if self.number and number == signal.SIGINT:
            self._hurried = True
            watchdog.kill()
        self.stop(number)
        if threading.get_ident() in self._exposed:
            raise self.error()


def _restore_defaults() -> None:
    """In a fork, our handler would keep SIGTERM from ending a pool's busy worker."""
    for number, default in _DEFAULTS.items():
        if getattr(signal.getsignal(number), "__func__", None) is Interrupts._handle:
            signal.signal(number, default)


os.register_at_fork(after_in_child=_restore_defaults)


def _interrupt_thread(thread: int) -> None:
    import ctypes

    error = ctypes.py_object(KeyboardInterrupt)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)
