"""What a container uses. It is no child of ours, so its processes are sampled from /proc."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shinobi.backends.usage import Gauge, cpu_seconds
from shinobi.events import Usage

# A step that is over sooner doesn't pay for a question to the engine.
_FIRST_LOOK = 1.0
_QUESTIONS = 5


class Meter:
    """Follows the container `name`, whose id the engine writes to `id_file`."""

    def __init__(self, name: str, id_file: str, ask: Callable[..., str | None]) -> None:
        self._name, self._id_file, self._ask = name, id_file, ask
        self._used: Usage | None = None
        self._over = threading.Event()
        threading.Thread(target=self._watch, name="meter", daemon=True).start()

    def stop(self) -> Usage | None:
        """As of the last sample; None if there was none."""
        self._over.set()
        return self._used

    def _watch(self) -> None:
        if not (pid := self._find()):
            return
        gauge, began, cpu = Gauge(pid), time.monotonic(), 0.0
        while os.path.exists(f"/proc/{pid}"):
            gauge.sample()
            cpu = max(cpu, cpu_seconds(pid))
            self._used = Usage(round(cpu, 3), gauge.peak) if gauge.peak else None
            if self._over.wait(min(max((time.monotonic() - began) / 20, 0.1), 1)):
                return

    def _find(self) -> int | None:
        """Its first process, if that is on this machine."""
        questions = 0
        while questions < _QUESTIONS and not self._over.wait(_FIRST_LOOK):
            if os.path.exists(self._id_file):
                questions += 1
                with suppress(OSError, ValueError):
                    pid = int(self._ask("inspect", "--format={{.State.Pid}}", self._name) or 0)
                    # A remote engine's number is a stranger's here. Ours has its scratch mounted.
                    if self._name.encode() in Path(f"/proc/{pid}/mountinfo").read_bytes():
                        return pid
        return None
