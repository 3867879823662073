"""Reading the limits and counters of this process's control groups."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _directories(root: Path, controller: str) -> Iterator[Path]:
    """Our cgroup and its ancestors, nearest first. The controller "" means cgroup v2."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            leaf = Path(group.lstrip("/"))
            for mount in dict.fromkeys((controller, controllers)):
                for level in (leaf, *leaf.parents):
                    yield root / "sys/fs/cgroup" / mount / level


def _tightest_ratio(quotas: Iterator[list[str]]) -> float | None:
    # "max" (v2) and -1 (v1) mean no limit.
    ratios = [int(q[0]) / int(q[1]) for q in quotas if len(q) == 2 and q[0].isdigit()]
    return min(ratios, default=None)


def cpu_limit(root: Path, version: int) -> float | None:
    """The smallest CPU quota, in cores, on our cgroup or any above it."""
    if version == 2:
        return _tightest_ratio(_words(each / "cpu.max") for each in _directories(root, ""))
    return _tightest_ratio(
        _words(each / "cpu.cfs_quota_us") + _words(each / "cpu.cfs_period_us")
        for each in _directories(root, "cpu")
    )


def memory_limit(root: Path, version: int) -> int | None:
    """The smallest memory limit, in bytes, on our cgroup or any above it."""
    controller, name = ("", "memory.max") if version == 2 else ("memory", "memory.limit_in_bytes")
    words = (word for each in _directories(root, controller) for word in _words(each / name))
    return min((int(word) for word in words if word.isdigit()), default=None)


def host_memory(root: Path) -> int | None:
    """The machine's memory in bytes."""
    kibibytes = _counter(root / "proc/meminfo", "MemTotal:")
    return None if kibibytes is None else kibibytes * 1024


def has_version_2(root: Path = Path("/")) -> bool:
    """Whether the controllers are those of cgroup v2."""
    return (root / "sys/fs/cgroup/cgroup.controllers").exists()


@cache
def delegated_controllers(root: str | Path = "/") -> frozenset[str] | None:
    """The controllers with which a rootless engine can apply limits; None if that can't be told.

    They are those of the user's systemd manager, under which such an engine puts its containers.
    """
    for directory in _directories(Path(root), ""):
        # An ssh session lies beside that manager, not inside it.
        if user := re.fullmatch(r"user@(\d+)\.service|user-(\d+)\.slice", directory.name):
            manager = directory if user[1] else directory / f"user@{user[2]}.service"
            if (manager / "cgroup.controllers").exists():
                return frozenset(_words(manager / "cgroup.controllers"))
    return None


def oom_kills(root: Path = Path("/")) -> int:
    """How many processes of our cgroup the kernel has killed for lack of memory."""
    for controller, name in (("memory", "memory.oom_control"), ("", "memory.events")):
        for directory in _directories(root, controller):
            if (count := _counter(directory / name, "oom_kill")) is not None:
                return count
    return 0


def _counter(path: Path, key: str) -> int | None:
    words = _words(path)
    return int(words[words.index(key) + 1]) if key in words else None
