"""The time as the file system tells it, which may not be this host's."""

import os
import time


def next_tick(path: str) -> int:
    """Touch `path` until its time moves, and return that time in nanoseconds.

    All that was written before the call has an earlier time, and nothing written after it does.
    """
    os.utime(path)
    first = os.stat(path).st_ctime_ns
    pause = 0.0005
    while (stamp := os.stat(path).st_ctime_ns) == first:
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
        os.utime(path)
    return stamp


# Timestamps move in steps: a kernel tick, or on Lustre a second.
_FINE_TICK, _COARSE_TICK = 12_000_000, 1_012_000_000
_skew = 0


def calibrate(written: os.stat_result) -> None:
    """Learn how far the file server's clock is from ours, from a file that was just written."""
    global _skew
    difference = written.st_ctime_ns - time.time_ns()
    _skew = difference if abs(difference) > _tick(written.st_ctime_ns) else 0


def now() -> int:
    """In nanoseconds, on the file server's clock."""
    return time.time_ns() + _skew


def unsettled(ctime: int) -> float:
    """For how many more seconds a write to a file could leave its `ctime` as it is."""
    return min(max(ctime + _tick(ctime) - now(), 0), 2 * _tick(ctime)) / 1e9


def may_be_after(ctime: int, moment: int) -> bool:
    """Whether a file with this `ctime` may have been written since `moment`."""
    return ctime + _tick(ctime) > moment


def _tick(timestamp: int) -> int:
    return _FINE_TICK if timestamp % 1_000_000_000 else _COARSE_TICK
