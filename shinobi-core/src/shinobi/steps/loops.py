"""When a step of an unrolled loop has nothing left to do."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shinobi.results import StepResult
from shinobi.schema.stepref import LoopIteration, StepRef


def sentinel_exists(value: Any) -> bool:
    """Whether `value` names a file or directory that is there."""
    return isinstance(value, str | os.PathLike) and os.path.exists(value)


def has_converged(sentinel: Any) -> bool:
    """Whether this value of a loop's `until` output ends the loop."""
    return sentinel is True or sentinel_exists(sentinel)


def _sentinel(level: LoopIteration | None, results: Mapping[str, StepResult]) -> Any:
    if level is None or level.sentinel_step is None or level.sentinel_step not in results:
        return None
    return getattr(results[level.sentinel_step].outputs, level.sentinel_field, None)


def sentinel_value(ref: StepRef, results: Mapping[str, StepResult]) -> Any:
    """The `until` output of the round before that of `ref`; None if there is no such round."""
    return _sentinel(ref.loop, results)


def stand_in(ref: StepRef, results: Mapping[str, StepResult]) -> str | None:
    """The earlier round's step whose result replaces running `ref`, if one of its loops is over."""
    for level in ref.loops():
        if level.prev_step and has_converged(_sentinel(level, results)):
            return level.prev_step
    return None


def should_skip(ref: StepRef, results: Mapping[str, StepResult]) -> bool:
    """Whether `ref` belongs to a round after the one that converged."""
    return stand_in(ref, results) is not None


def passthrough_result(ref: StepRef, prev: StepResult, inputs: Any) -> StepResult:
    """The result of the skipped step `ref`: the outputs of `prev`, one round earlier.

    The sentinel is among them, so every later round is skipped too.
    """
    return replace(
        prev, name=ref.name, inputs=inputs, stdout="", stderr="", cached=False, skipped=True
    )
