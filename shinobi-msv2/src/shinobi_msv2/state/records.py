"""What the state store keeps as JSON, and what it returns."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from uuid import UUID

from pydantic import BaseModel, Field, ValidationError

from shinobi.declaration import explain
from shinobi.store.owner import Owner
from shinobi_msv2.inspection import DatasetDescriptor, Record
from shinobi_msv2.state.codecs import LosslessProfile
from shinobi_msv2.state.errors import StateError as StateError
from shinobi_msv2.state.policy import PrecisionPolicy

Id = Annotated[str, Field(pattern=r"^blake3:[0-9a-f]{64}$")]
Exact = Literal["exact-logical"]
Operation = Literal["export", "materialize", "derive"]
Phase = Literal["planned", "writing", "validating", "ready", "committed", "failed", "interrupted"]
#: The size and BLAKE3 of each file, by its relative path.
Inventory = dict[str, tuple[int, str]]
_Model = TypeVar("_Model", bound=BaseModel)


class LogicalState(Record):
    """What a state is, however it is stored."""

    schema_version: Literal["shinobi-logical-state/v1"] = "shinobi-logical-state/v1"
    state_id: Id
    hash_algorithm: Literal["shinobi-logical-hash/v1"] = "shinobi-logical-hash/v1"
    structural_profile: str
    closure_profile: str
    fidelity: Exact = "exact-logical"
    rows: int
    #: Keywords that name a view of the main table, such as SORTED_TABLE, and where each is.
    views: dict[str, str]


class Manifest(Record):
    """The description of a directory in the store."""

    #: The hash of the manifest's file, which therefore doesn't hold it.
    representation_id: str = ""
    versions: dict[str, str]
    captured_at: datetime
    capture_attempt: UUID
    files: Inventory

    @property
    def identity(self) -> str:
        """The id of what it represents."""
        raise NotImplementedError


class StateRepresentation(Manifest):
    """One way in which a state is stored."""

    schema_version: Literal["shinobi-state-representation/v1"] = "shinobi-state-representation/v1"
    logical: LogicalState
    source: Path
    source_size: int
    observation: DatasetDescriptor
    lossless_profile: LosslessProfile
    block_rows: int | None
    export_warnings: tuple[str, ...]

    @property
    def state_id(self) -> str:
        """That of `logical`."""
        return self.logical.state_id

    identity = state_id


class DerivedRepresentation(Manifest):
    """An MSv4 with rounded arrays."""

    schema_version: Literal["shinobi-derived-msv4/v1"] = "shinobi-derived-msv4/v1"
    derived_id: Id
    parent_state_id: Id
    parent_representation_id: Id
    policy: PrecisionPolicy
    max_errors: dict[str, float]

    @property
    def identity(self) -> str:
        return self.derived_id


class Result(Record):
    """What all results have."""

    representation_id: str
    verified: bool
    #: The Zarr store, for `xarray.open_datatree`.
    msv4: Path
    size: int
    captured_at: datetime
    attempt: Path | None = None


class StateResult(Result):
    """An exact state. `destination` is the Measurement Set that was made from it, if any."""

    state_id: str
    fidelity: Exact = "exact-logical"
    physical_restoration: Literal[False] = False
    source: Path
    destination: Path | None = None


class DerivedResult(Result):
    """An approximate MSv4. `max_errors` has the most that a number moved, in each array."""

    derived_id: str
    fidelity: Literal["approximate"] = "approximate"
    parent_state_id: str
    parent_representation_id: str
    policy: PrecisionPolicy
    max_errors: dict[str, float]


class StateProvenance(Record):
    """What an operation used or made, and which checks it passed."""

    schema_version: Literal["shinobi-state-provenance/v1"] = "shinobi-state-provenance/v1"
    state_id: Id
    representation_id: Id
    producer_versions: dict[str, str]
    actual_fidelity: Literal["exact-logical", "approximate"]
    cache_decision: Literal["stored", "already-stored", "selected-representation"]
    evidence: tuple[Literal["physical-inventory", "native-logical-id", "tolerances"], ...]


class StateAttempt(Record):
    """The record of one operation, from which it is settled if its process dies."""

    schema_version: Literal["shinobi-state-attempt/v2"] = "shinobi-state-attempt/v2"
    attempt_id: UUID
    operation: Operation
    owner: Owner
    store: Path
    source: Path | None = None
    destination: Path | None = None
    state_id: Id | None = None
    representation_id: Id | None = None
    #: Its private directory, beside where its result goes.
    stage: Path
    phase: Phase = "planned"
    finished: bool = False
    #: The phases that it has left.
    events: tuple[str, ...] = ()
    error: str | None = None
    provenance: StateProvenance | None = None


def given(model: type[_Model], value: Any, what: str) -> _Model:
    """A caller's `value`, as a `model`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise StateError("invalid-argument", f"{what}: {explain(error.errors())}") from None


def stored(model: type[_Model], data: bytes, path: Path) -> _Model:
    """The `model` in `data`, which was read from `path`."""
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        for each in error.errors():
            if each["loc"][-1:] == ("schema_version",):
                problem = f"{path} has the format {each['input']}; it needs a newer shinobi-msv2"
                raise StateError("unknown-format", problem) from None
        raise damaged(path, explain(error.errors()[:3])) from None


def damaged(path: Path, how: str) -> StateError:
    """For a file of the store that isn't as it was written."""
    advice = "put it back from a backup, or make it again"
    return StateError("corrupt", f"{path} is damaged: {how}; {advice}", details={"path": str(path)})
