"""Telling whether the process that wrote something is still alive."""

import os
import time
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from shinobi.exceptions import BackendError

if TYPE_CHECKING:
    from shinobi.backends.sites import Site

_TRUSTED_SECONDS = 10
_asked: dict[str, tuple[float, bool | None]] = {}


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


_own_start_time = cache(_start_time)


@cache
def _machine() -> tuple[str, str, str]:
    namespace = "/proc/self/ns/pid"
    pids = os.readlink(namespace) if os.path.islink(namespace) else ""
    return os.uname().nodename, _read("/proc/sys/kernel/random/boot_id"), pids


def site_of(address: Mapping[str, Any]) -> "Site":
    """Imported late, since listing runs needs no backend."""
    from shinobi.backends.sites import site_at

    return site_at(address)


def _has_jobs(address: Mapping[str, Any]) -> bool | None:
    """None if that can't be told. A scheduler isn't asked again at once, unless it said no."""
    key, now = repr(address), time.monotonic()
    if now > _asked.get(key, (0, None))[0]:
        try:
            live = site_of(address).live()
            if not (address["job"] in live if "job" in address else live):
                return False
            _asked[key] = now + _TRUSTED_SECONDS, True
        except BackendError:
            _asked[key] = now + _TRUSTED_SECONDS, None
    return _asked[key][1]


class Owner(NamedTuple):
    """One process on one host and, for a detached run, the jobs that it has handed over to."""

    host: str
    boot: str
    namespace: str
    pid: int
    start: str
    #: Of the jobs. Its file "handed_over" ends the process's part; its "job" picks one of them.
    address: Mapping[str, Any] | None = None

    @classmethod
    def this_process(cls) -> "Owner":
        """Ourselves."""
        return cls(*_machine(), os.getpid(), _own_start_time(os.getpid()))

    def is_visible(self) -> bool:
        """Whether this process could see it, were it running."""
        return _has_jobs(self.address) is not None if self.address else self[:3] == _machine()

    def describe(self) -> str:
        """For a message."""
        return (
            f"jobs on {self.address['site']}"
            if self.address
            else f"process {self.pid} on {self.host}"
        )

    def is_dead(self) -> bool:
        """True only on proof. A process or a job that we can't see counts as alive."""
        if address := self.address:
            is_handed_over = os.path.exists(address["handed_over"]) or self._has_ended()
            return is_handed_over and _has_jobs(address) is False
        return self._has_ended()

    def _has_ended(self) -> bool:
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
