"""How much of the machine a run may occupy."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

from shinobi.declaration import Declaration
from shinobi.resources import cgroups
from shinobi.resources.footprint import Resources, parse_size


def detect_budget(root: str | Path = "/") -> tuple[Resources, str]:
    """The cores and memory that this process may really use, and where the limits come from.

    The tightest of cgroup v2, cgroup v1 and the host counts, for each dimension. GPUs are
    those that `CUDA_VISIBLE_DEVICES` lists, as a scheduler sets it, or else NVIDIA's devices.
    """
    root = Path(root)
    host_cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    tiers = {
        "cgroup v2": (cgroups.cpu_limit(root, 2), cgroups.memory_limit(root, 2)),
        "cgroup v1": (cgroups.cpu_limit(root, 1), cgroups.memory_limit(root, 1)),
        "host": (host_cpus, cgroups.host_memory(root)),
    }
    totals: dict[str, Any] = {}
    sources = []
    for index, dimension in enumerate(("cpus", "memory")):
        limits = [(limit, tier) for tier, both in tiers.items() if (limit := both[index])]
        if limits:
            totals[dimension], tier = min(limits)
            sources.append(tier)
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        totals["gpus"] = len(listed.split(",")) if listed else None
    else:
        totals["gpus"] = len([*root.glob("dev/nvidia[0-9]*")]) or None
    return Resources(**totals), " and ".join(dict.fromkeys(sources))


class ResourceBudget(Declaration):
    """The configured totals: "auto" detects one, "unbounded" lifts it, a value sets it."""

    cpus: Literal["auto", "unbounded"] | float = "auto"
    memory: Literal["auto", "unbounded"] | int = "auto"
    gpus: Literal["auto", "unbounded"] | int = "auto"

    @field_validator("memory", mode="before")
    @classmethod
    def _parse_memory(cls, value: Any) -> Any:
        return value if value in ("auto", "unbounded") else parse_size(value)

    def resolve(self, root: str | Path = "/") -> tuple[Resources, str]:
        """The totals as numbers, and where each came from."""
        settings = dict(self)
        detected, tier = detect_budget(root) if "auto" in settings.values() else (Resources(), "")
        totals, sources = {}, []
        for name, value in settings.items():
            totals[name] = {"auto": getattr(detected, name), "unbounded": None}.get(value, value)
            if totals[name] is not None:
                sources.append(f"{name}={f'detected via {tier}' if value == 'auto' else 'config'}")
        return Resources(**totals), ", ".join(sources) or "unbounded"
