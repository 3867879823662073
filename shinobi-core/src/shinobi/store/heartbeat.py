"""Evidence of when a write to a dataset ended, should its process die."""

import os
import threading
from contextlib import suppress

from shinobi.backends.watchdog import watchdog
from shinobi.store import durable

_INTERVAL = 0.5
# How long after the last beat the tools may still have been writing, in nanoseconds.
_SLACK = 2_000_000_000


class Heartbeat:
    """Touches a file while a write goes on. The watchdog writes to it once the tools are dead."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stop: threading.Event | None = None

    def start(self) -> None:
        """Begin to beat."""
        self.stop()
        durable.replace(self._path, f"{watchdog.marker}\n".encode(), durable=False)
        watchdog.stamp_on_death(self._path, wanted=True)
        self._stop = threading.Event()
        threading.Thread(target=self._beat, args=(self._stop,), daemon=True).start()

    def stop(self) -> None:
        """End, if beating."""
        if self._stop:
            self._stop.set()
            self._stop = None
            watchdog.stamp_on_death(self._path, wanted=False)

    def _beat(self, stop: threading.Event) -> None:
        while not stop.wait(_INTERVAL):
            with suppress(OSError):
                os.utime(self._path)

    def last_possible_write(self) -> int:
        """The file time after which a change can't be the dead process's."""
        try:
            with open(self._path) as file:
                is_exact = len(file.read().split()) > 1
                return os.fstat(file.fileno()).st_mtime_ns + (0 if is_exact else _SLACK)
        except FileNotFoundError:
            return 0


def extend(path: str, marker: str, until: int | None) -> None:
    """A dead process's jobs wrote until that file time; with None, until now."""
    with suppress(OSError), open(path, "r+") as file:
        if file.read().split()[:1] == [marker]:
            before = os.fstat(file.fileno()).st_mtime_ns
            if until is None or until > before:
                file.write("stopped\n")
                file.flush()
            if until and until > before:
                os.utime(file.fileno(), ns=(until, until))
