"""Stopping every process that a run started.

The watchdog runs this file as a script, so it imports only the standard library.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress


def fork_name(marker: str) -> bytes:
    """What the forks of a run are called. The kernel keeps 15 bytes."""
    return f"ninja-{marker[-9:]}".encode()


def survivors(marker: str, sessions: Collection[int], *, forks: bool = False) -> set[int]:
    """The live processes of `sessions`, those with the variable `marker`, and any `forks`.

    While a run lives, its forks are left to it: a pool hangs if an idle worker dies with its lock.
    """
    found, others = set(), {}
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    for pid in map(int, filter(str.isdigit, names)):
        with suppress(OSError):
            with open(f"/proc/{pid}/stat", "rb") as file:
                name, _, status = file.read().rpartition(b")")
            state, _, _, session = status.split()[:4]
            if state == b"Z":
                continue
            is_fork = forks and name.endswith(fork_name(marker))
            if is_fork or int(session) in sessions or _is_marked(pid, marker):
                found.add(pid)
            else:
                others[pid] = int(session)
    # A run may be killed before it has told of a new session, whose leader has the marker.
    found.update([pid for pid, leader in others.items() if leader in found])
    return found - {os.getpid()}


def _is_marked(pid: int, marker: str) -> bool:
    with open(f"/proc/{pid}/environ", "rb") as file:
        return f"{marker}=1".encode() in file.read()


def send(number: int, marker: str, sessions: Collection[int], *, forks: bool = False) -> bool:
    """Signal them all, once each. Returns whether there were any."""
    pids = survivors(marker, sessions, forks=forks)
    for pid in pids:
        with suppress(OSError):
            if os.getpgid(pid) not in sessions:
                os.kill(pid, number)
    for group in sessions:
        with suppress(OSError):
            os.killpg(group, number)
    return bool(pids)


def kill(marker: str, sessions: Collection[int], *, forks: bool = False) -> None:
    """Kill them all, and those that they start meanwhile."""
    deadline = time.monotonic() + 5
    while send(signal.SIGKILL, marker, sessions, forks=forks) and time.monotonic() < deadline:
        time.sleep(0.01)


def _stamp(path: bytes, marker: str) -> None:
    """The file's time now says when the last tool died, unless a later run has taken it over."""
    with suppress(OSError), open(path, "r+") as file:
        if file.read().split() == [marker]:
            file.write("stopped\n")


if __name__ == "__main__":
    _, own_marker, *words = sys.argv
    kill(own_marker, {int(word) for word in words if word.isdigit()}, forks=True)
    for word in filter(lambda word: word.startswith("!"), words):
        with suppress(OSError):
            subprocess.run(bytes.fromhex(word[1:]).split(b"\0"))
    for word in filter(lambda word: word.startswith("@"), words):
        _stamp(bytes.fromhex(word[1:]), own_marker)
