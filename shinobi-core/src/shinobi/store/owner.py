"""Telling whether the process that wrote something is still alive."""

import os
from functools import cache
from typing import NamedTuple


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def _start_time(pid: int) -> str:
    """In clock ticks since boot, which tells a process from a later one with its number."""
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else ""


@cache
def _machine() -> tuple[str, str, str]:
    namespace = "/proc/self/ns/pid"
    pids = os.readlink(namespace) if os.path.islink(namespace) else ""
    return os.uname().nodename, _read("/proc/sys/kernel/random/boot_id"), pids


class Owner(NamedTuple):
    """One process on one host."""

    host: str
    boot: str
    namespace: str
    pid: int
    start: str

    @classmethod
    def this_process(cls) -> "Owner":
        """Ourselves."""
        return cls(*_machine(), os.getpid(), _start_time(os.getpid()))

    def is_visible(self) -> bool:
        """Whether this process could see it, were it running."""
        return self[:3] == _machine()

    def is_dead(self) -> bool:
        """True only on proof. A process that we can't see counts as alive."""
        host, boot, namespace = _machine()
        if self.host != host:
            return False
        if self.boot != boot:
            return bool(boot and self.boot)
        if self.namespace != namespace:
            return False
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            # Another user's process, whose entry in /proc may be hidden.
            return _start_time(self.pid) not in ("", self.start)
        return _start_time(self.pid) != self.start
