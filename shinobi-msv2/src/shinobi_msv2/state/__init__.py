"""Immutable states of Measurement Sets, named by their content. See `docs/states.md`."""

from shinobi_msv2.state.attempts import read_state_attempt
from shinobi_msv2.state.codecs import LosslessProfile
from shinobi_msv2.state.policy import PrecisionPolicy
from shinobi_msv2.state.records import (
    DerivedResult,
    LogicalState,
    StateAttempt,
    StateError,
    StateProvenance,
    StateRepresentation,
    StateResult,
)
from shinobi_msv2.state.store import DatasetStateStore

__all__ = [
    "DatasetStateStore",
    "DerivedResult",
    "LogicalState",
    "LosslessProfile",
    "PrecisionPolicy",
    "StateAttempt",
    "StateError",
    "StateProvenance",
    "StateRepresentation",
    "StateResult",
    "read_state_attempt",
]
