"""Byte sizes, and the resources that one step declares."""

import math
import re
from typing import Any, Literal

from pydantic import Field, field_validator

from shinobi.declaration import Declaration

_PREFIXES = "KMGTP"


def parse_size(value: float | str) -> int:
    """Turn a number, or text such as "200GB" or "250 GiB", into bytes."""
    size = value
    if isinstance(value, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([KMGTP])(I)?)?B?\s*", value.upper())
        if not match:
            raise ValueError(f"{value!r} is not a size; write it like 512MiB or 200GB")
        number, prefix, binary = match.groups()
        power = _PREFIXES.index(prefix) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    if isinstance(size, bool) or not isinstance(size, int | float) or not 0 <= size < math.inf:
        raise ValueError(f"a size must be a number of bytes, zero or more, not {value!r}")
    return int(size)


def format_size(size: int) -> str:
    """Write a byte count for people, in binary units: "251.7GiB"."""
    power = min((int(size).bit_length() - 1) // 10, len(_PREFIXES))
    return f"{size / 1024**power:.1f}{_PREFIXES[power - 1]}iB" if power > 0 else f"{size}B"


class Resources(Declaration):
    """What one step occupies while it runs. A dimension left as None costs nothing.

    `cpus="all"` stands for every core of the machine that admits the step.
    """

    cpus: Literal["all"] | float | None = None
    memory: int | None = None
    gpus: int | None = Field(default=None, ge=0)

    @field_validator("memory", mode="before")
    @classmethod
    def _parse_memory(cls, value: Any) -> int | None:
        return None if value is None else parse_size(value)

    @field_validator("cpus")
    @classmethod
    def _check_cpus(cls, value: Any) -> Any:
        if isinstance(value, float) and not 0 <= value < math.inf:
            raise ValueError("must be zero or more")
        return value

    def is_empty(self) -> bool:
        """Whether nothing is declared."""
        return self.cpus is None and self.memory is None and self.gpus is None

    @property
    def enforceable_cpus(self) -> float | None:
        """The number of cores that a backend can hold the step to. "all" is no limit."""
        return None if self.cpus == "all" else self.cpus

    def resolved_against(self, total: "Resources") -> "Resources":
        """This footprint, with `cpus="all"` replaced by the cores of `total`."""
        if self.cpus != "all":
            return self
        return self.model_copy(update={"cpus": total.enforceable_cpus})

    def describe(self) -> str:
        """A short form for messages: "cpus=4, memory=200.0GiB"."""
        parts = {
            "cpus": f"{self.cpus:g}" if isinstance(self.cpus, int | float) else self.cpus,
            "memory": None if self.memory is None else format_size(self.memory),
            "gpus": self.gpus,
        }
        return ", ".join(f"{k}={v}" for k, v in parts.items() if v is not None) or "unbounded"
