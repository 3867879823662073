"""Making sure that no tool outlives its run, even if this process is killed.

Each tool leads a session, and all that a run starts inherits a marker in its environment, or
if it is a fork, in its name. A shell holds the far end of a pipe, on which we write what is
running. When the pipe closes with something running, the shell has the reaper kill it.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shinobi.backends import reaper

_SCRIPT = 'running=$(tail -n 1); [ -z "$running" ] || exec "$1" -IS "$2" $running'


class Watchdog:
    """The process's one record of what it has started."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        # A child that kept the pipe open would hide our death.
        if self._pipe is not None:
            os.close(self._pipe)
        if self._runs:
            # /proc shows the environment as it was at exec, which is without the marker.
            with suppress(OSError), open("/proc/self/comm", "wb", buffering=0) as name:
                name.write(reaper.fork_name(self.marker))
        self._reset()

    def _reset(self) -> None:
        self._pipe: int | None = None
        self._lock = threading.RLock()
        self._sessions: set[int] = set()
        self._orders: set[str] = set()
        self._runs = 0
        self.marker = f"_SHINOBI_RUN_{os.urandom(8).hex()}"

    @contextmanager
    def marking(self) -> Iterator[None]:
        """Mark every process that is started meanwhile, by tools or by Python steps."""
        with self._lock:
            self._runs += 1
            # The watchdog starts here, before there is a marker for it to inherit.
            self._report()
            os.environ[self.marker] = "1"
        try:
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs:
                    os.environ.pop(self.marker, None)
                self._report()

    def watch(self, session: int) -> None:
        """Add a tool's session."""
        with self._lock:
            self._sessions.add(session)
            self._report()

    def release(self, session: int) -> None:
        """Drop a session whose leader has ended, since its number may be used again."""
        with self._lock:
            self._sessions.discard(session)
            self._report()

    def stamp_on_death(self, path: str, *, wanted: bool) -> None:
        """Have the reaper write to the file `path` once it has killed all, or no longer."""
        self._order(f"@{os.fsencode(path).hex()}", wanted)

    def stamped(self) -> set[str]:
        """The files that the reaper would write to."""
        with self._lock:
            return {os.fsdecode(bytes.fromhex(o[1:])) for o in self._orders if o.startswith("@")}

    def run_on_death(self, argv: list[str], *, wanted: bool) -> None:
        """Have the reaper run a command that stops what isn't our child, or no longer."""
        self._order("!" + os.fsencode("\0".join(argv)).hex(), wanted)

    def _order(self, order: str, wanted: bool) -> None:
        with self._lock:
            (self._orders.add if wanted else self._orders.discard)(order)
            self._report()

    def terminate(self, grace: float) -> threading.Thread:
        """Send SIGTERM to all, and SIGKILL after `grace` seconds. The thread ends with them."""
        sessions = set(self._sessions)
        reaper.send(signal.SIGTERM, self.marker, sessions)

        def insist() -> None:
            deadline = time.monotonic() + grace
            while reaper.survivors(self.marker, sessions) and time.monotonic() < deadline:
                time.sleep(0.02)
            reaper.kill(self.marker, sessions | self._sessions)

        thread = threading.Thread(target=insist, daemon=True)
        thread.start()
        return thread

    def kill(self) -> None:
        """Kill all, now."""
        reaper.kill(self.marker, set(self._sessions))

    def _report(self) -> None:
        if self._pipe is None:
            far_end, self._pipe = os.pipe()
            # Not posix_spawn, which can't start a session in conda's builds of Python.
            shell = subprocess.Popen(
                ["sh", "-c", _SCRIPT, "shinobi-watchdog", sys.executable, reaper.__file__],
                executable="/bin/sh",
                env={**os.environ, "PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                stdin=far_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            shell.returncode = 0  # It outlives us, and Popen would warn of that.
            os.close(far_end)
        running = (
            [self.marker, *self._sessions, *self._orders]
            if self._runs or self._sessions or self._orders
            else []
        )
        with suppress(BrokenPipeError):
            os.write(self._pipe, f"{' '.join(map(str, running))}\n".encode())


watchdog = Watchdog()
