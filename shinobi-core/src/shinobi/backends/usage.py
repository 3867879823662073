"""Measuring the CPU time and the peak memory of a step on this machine."""

import os
import re
import resource
import time
from contextlib import suppress

from shinobi.events import Usage

_KIB = 1024
# The kernel counts pages in batches, so two readings of one peak differ a little.
_SLACK = 2 << 20
_own_peak = 0


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""


def _size(text: bytes, name: bytes) -> int:
    match = re.search(rb"^%s:\s+(\d+) kB" % name, text, re.MULTILINE)
    return int(match[1]) * _KIB if match else 0


def _family(pid: int) -> list[int]:
    family = [pid]
    for member in family:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{member}/task"):
                family += map(int, _read(f"/proc/{member}/task/{thread}/children").split())
    return family


def cpu_seconds(pid: int) -> float:
    """So far, of a process and its descendants, with those that they have waited for."""
    states = (_read(f"/proc/{each}/stat").rpartition(b")")[2].split() for each in _family(pid))
    return sum(int(ticks) for state in states for ticks in state[11:15]) / os.sysconf("SC_CLK_TCK")


class Gauge:
    """Follows one job. The kernel keeps only the peak of its largest process, not of their sum."""

    peak = 0
    _due = 0.0

    def __init__(self, pid: int) -> None:
        self._pid, self._began = pid, time.monotonic()

    def sample(self) -> None:
        """Look at its processes, if that is due: soon at first, then each second."""
        if (now := time.monotonic()) < self._due:
            return
        began = time.thread_time()
        states = {pid: _read(f"/proc/{pid}/status") for pid in _family(self._pid)}
        self.peak = max(self.peak, *(_size(state, b"VmHWM") for state in states.values()))
        if sum(_size(state, b"VmRSS") for state in states.values()) > self.peak:
            # This counts shared pages once, but is slow to read.
            shares = (_size(_read(f"/proc/{pid}/smaps_rollup"), b"Pss") for pid in states)
            self.peak = max(self.peak, sum(shares))
        self._due = now + max(min((now - self._began) / 10, 1), 50 * (time.thread_time() - began))

    def usage(self, counted: resource.struct_rusage) -> Usage:
        """Of the job, which has ended. `counted` is from wait4."""
        global _own_peak
        # A child's figure starts from our own peak, so only a higher one is the child's.
        if (largest := counted.ru_maxrss * _KIB) > _own_peak:
            _own_peak = _size(_read("/proc/self/status"), b"VmHWM") + _SLACK
        peak = max(self.peak, largest) if largest > _own_peak else self.peak
        return Usage(round(counted.ru_utime + counted.ru_stime, 3), peak or None)


def totals() -> tuple[float, int, int]:
    """The CPU time of this process and its finished children, its peak, and the largest child's."""
    own, others = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = own.ru_utime + own.ru_stime + others.ru_utime + others.ru_stime
    return seconds, own.ru_maxrss * _KIB, others.ru_maxrss * _KIB


def used_since(before: tuple[float, int, int]) -> Usage:
    """By this process, since those `totals`. A peak is known only if it is the highest yet."""
    now = totals()
    peaks = (new for old, new in zip(before[1:], now[1:], strict=True) if new > old + _SLACK)
    return Usage(round(now[0] - before[0], 3), max(peaks, default=None))
