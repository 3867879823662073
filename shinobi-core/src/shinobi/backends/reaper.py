"""Stopping every process that a run started.

The watchdog runs this file as a script, so it imports only the standard library.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress


def survivors(marker: str, sessions: Collection[int]) -> set[int]:
    """The live processes that are in one of `sessions`, or have the variable `marker`."""
    found = set()
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    for pid in map(int, filter(str.isdigit, names)):
        with suppress(OSError):
            with open(f"/proc/{pid}/stat", "rb") as file:
                state, _, _, session = file.read().rpartition(b")")[2].split()[:4]
            if state != b"Z" and (int(session) in sessions or _is_marked(pid, marker)):
                found.add(pid)
    return found - {os.getpid()}


def _is_marked(pid: int, marker: str) -> bool:
    with open(f"/proc/{pid}/environ", "rb") as file:
        return f"{marker}=".encode() in file.read()


def send(number: int, marker: str, sessions: Collection[int]) -> bool:
    """Signal them all, once each. Returns whether there were any."""
    pids = survivors(marker, sessions)
    for pid in pids:
        with suppress(OSError):
            if os.getpgid(pid) not in sessions:
                os.kill(pid, number)
    for group in sessions:
        with suppress(OSError):
            os.killpg(group, number)
    return bool(pids)


def kill(marker: str, sessions: Collection[int]) -> None:
    """Kill them all, and those that they start meanwhile."""
    deadline = time.monotonic() + 5
    while send(signal.SIGKILL, marker, sessions) and time.monotonic() < deadline:
        time.sleep(0.01)


if __name__ == "__main__":
    kill(sys.argv[1], set(map(int, sys.argv[2:])))
