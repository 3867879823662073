"""The settings that every cluster's section has."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from shinobi.declaration import Declaration

_MOST_REQUEUES = 20


class RetryConfig(Declaration):
    """How many more times a step is tried after each kind of mishap."""

    node_failure: NonNegativeInt = 0
    preemption: NonNegativeInt = 0
    out_of_memory: NonNegativeInt = 0
    memory_factor: float = Field(default=2, ge=1)

    def allows(self, mishaps: Sequence[str]) -> bool:
        """Whether a step whose tries have ended in these ways gets another."""
        last = mishaps[-1]
        return mishaps.count(last) <= (_MOST_REQUEUES if last == "requeue" else vars(self)[last])


class ClusterConfig(Declaration):
    """A base for a launcher's section."""

    max_jobs: PositiveInt = 1000
    poll_seconds: PositiveFloat = 30
    retries: RetryConfig = Field(default_factory=RetryConfig)
