"""The record of one strict step: what it declared, what was seen, and how it ended."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from shinobi.dataset_access import DatasetMode
from shinobi.declaration import explain
from shinobi.derived import DerivedAddress
from shinobi.exceptions import DatasetAccessError
from shinobi.ownership import WorkspaceOwner
from shinobi_msv2.access import ResolvedDatasetAccess
from shinobi_msv2.backends import DatasetBackendCapability, LifecycleKind
from shinobi_msv2.inspection import Record
from shinobi_msv2.observations import (
    STRUCTURAL_SIGNATURE_COVERAGE as STRUCTURAL_SIGNATURE_COVERAGE,
    DatasetFileObservation as DatasetFileObservation,
    DatasetLifecycleSnapshot as DatasetLifecycleSnapshot,
    DatasetObservation as DatasetObservation,
    structural_signature as structural_signature,
)
from shinobi_msv2.postconditions import leaf_postcondition_issues as leaf_postcondition_issues

FINGERPRINT_COVERAGE = (
    "The content of every file up to 64 MiB, until those come to 1 GiB; the size, inode, mtime and"
    " ctime of the others. table.lock is left out."
)


class DatasetLifecyclePhase(StrEnum):
    """How far a strict step has come."""

    PLANNED = "planned"
    CLAIMED = "claimed"
    REVALIDATED = "revalidated"
    EXECUTING = "executing"
    VALIDATED = "validated"
    COMMITTED = "committed"
    REFUSED = "refused"
    FAILED = "failed"


class DatasetLifecycleEvent(Record):
    """The reaching of one phase."""

    phase: DatasetLifecyclePhase
    observed_at: float
    reason: str


class DatasetMutationOutcome(StrEnum):
    """What became of something that a step was to write."""

    PENDING = "pending"
    COMMITTED = "committed"
    ROLLED_BACK = "rolled-back"
    PRE_RUN_RESTORED = "pre-run-restored"
    ABSENT_RESTORED = "absent-restored"
    UNTRUSTED = "untrusted"
    REFUSED = "refused"


class DatasetCacheDecision(Record):
    """Whether an earlier result was looked for, and taken."""

    decision: Literal["hit", "miss", "rejected-hit", "disabled"]
    cache_key: str | None
    identity: str
    dataset_coverage: tuple[str, ...]
    reason: str


class DatasetMutationRecord(Record):
    """One dataset, before and after. A state is a version, as `ninja history` lists them."""

    field: str
    element_index: int | None = None
    mode: DatasetMode
    root: Path
    predecessor_state: str | None
    predecessor_signature: str | None
    predecessor_snapshot: Path | None
    #: Empty until there is one.
    successor_state: str
    predecessor_fingerprint: str | None = None
    successor_signature: str | None = None
    successor_fingerprint: str | None = None
    successor_snapshot: Path | None = None
    signature_coverage: str = STRUCTURAL_SIGNATURE_COVERAGE
    fingerprint_coverage: str = FINGERPRINT_COVERAGE
    outcome: DatasetMutationOutcome = DatasetMutationOutcome.PENDING
    restored_state: str | None = None


class AuxiliaryMutationRecord(Record):
    """Likewise for a file that the step changes, and that is rolled back with its datasets."""

    schema_version: Literal[1] = 1
    profile: Literal["regular-file/v1"] = "regular-file/v1"
    address: DerivedAddress
    path: Path
    predecessor_state: str
    predecessor_signature: str
    predecessor_fingerprint: str
    predecessor_snapshot: Path | None
    successor_state: str
    successor_signature: str | None = None
    successor_fingerprint: str | None = None
    successor_snapshot: Path | None = None
    outcome: DatasetMutationOutcome = DatasetMutationOutcome.PENDING
    restored_state: str | None = None


class DatasetOverwrite(Record):
    """A dataset that --overwrite-step gave leave to replace, and the steps that then run again."""

    step: str
    field: str
    path: Path
    existed: bool
    invalidated: tuple[str, ...]


class DatasetLeafAttempt(Record):
    """The step itself."""

    step_path: str
    accesses: tuple[ResolvedDatasetAccess, ...]
    cache: DatasetCacheDecision | None = None
    pre_observations: tuple[DatasetObservation, ...] = ()
    absent_before: tuple[Path, ...] = ()
    post_observations: tuple[DatasetObservation, ...] = ()
    mutations: tuple[DatasetMutationRecord, ...] = ()
    auxiliary_mutations: tuple[AuxiliaryMutationRecord, ...] = ()
    outcome: Literal["pending", "validated", "committed", "reused", "failed", "refused"] = "pending"
    reason: str = ""


class DatasetLifecycleAttempt(Record):
    """Each strict step has its own, with one leaf, since steps may run on different hosts."""

    schema_version: Literal[1, 2] = 1
    attempt_id: str
    scope: str
    workspace: Path
    phase: DatasetLifecyclePhase
    events: tuple[DatasetLifecycleEvent, ...]
    backends: tuple[str, ...]
    backend_capabilities: tuple[DatasetBackendCapability, ...] = ()
    capability: LifecycleKind = "contained-native-msv2-read/v1"
    capability_supported: bool
    planned_accesses: tuple[ResolvedDatasetAccess, ...] = ()
    claim: WorkspaceOwner | None = None
    pre_observations: tuple[DatasetObservation, ...] = ()
    post_observations: tuple[DatasetObservation, ...] = ()
    absent_roots: tuple[Path, ...] = ()
    leaves: tuple[DatasetLeafAttempt, ...] = ()
    recovery: tuple[str, ...] = ()
    overwrites: tuple[DatasetOverwrite, ...] = ()
    outcome: Literal["pending", "committed", "refused", "failed"] = "pending"
    reason: str


def dataset_attempt_path(workspace: Path, attempt_id: str) -> Path:
    """Where the record is kept. An id is "RUN.STEP", with the step named as in its log."""
    if not re.fullmatch(r"[^/.\0][^/\0]*", attempt_id):
        raise DatasetAccessError(f"{attempt_id!r} is no attempt id; one looks like RUN.STEP")
    return Path(workspace, ".shinobi", "dataset-attempts", f"{attempt_id}.json")


def read_dataset_attempt(path: Path) -> DatasetLifecycleAttempt:
    """Raises DatasetAccessError if the file is no such record."""
    try:
        return DatasetLifecycleAttempt.model_validate_json(Path(path).read_bytes())
    except ValidationError as error:
        problem = explain(error.errors()[:3])
        raise DatasetAccessError(f"{path} is no record of a strict step: {problem}") from None
