"""Whether a backend sees a dataset as we do, and what a container must mount of it."""

import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from shinobi.backends import PairedBackend
from shinobi.dataset_access import DatasetMode
from shinobi.exceptions import DatasetLifecycleUnavailableError, UnknownBackendError
from shinobi.steps.dispatch import get_step_backend
from shinobi_msv2.access import ResolvedDatasetAccess
from shinobi_msv2.inspection import Record

LifecycleKind = Literal["contained-native-msv2-read/v1", "contained-native-msv2-mutation/v1"]


class DatasetBackendStatus(StrEnum):
    """Whether strict steps can run on a backend. UNSUPPORTED is for a name that nothing offers."""

    TESTED = "tested"
    UNAVAILABLE = "unavailable"
    UNSUPPORTED = "unsupported"


class DatasetNamespaceMode(StrEnum):
    """How a job's paths relate to ours. Backends declare theirs as `dataset_namespace`."""

    LOCAL = "local"
    IDENTITY_BIND = "identity-bind"
    SHARED_IDENTITY = "shared-identity"
    REMOTE_DELEGATED = "remote-delegated"
    UNPROVEN = "unproven"


_Mode = DatasetNamespaceMode
_MEANINGS = {
    _Mode.LOCAL: "its jobs see this machine's files",
    _Mode.IDENTITY_BIND: "its containers see each dataset at its own path",
    _Mode.SHARED_IDENTITY: "its jobs see the same files at the same paths",
    _Mode.REMOTE_DELEGATED: "its jobs work on another machine's files",
    _Mode.UNPROVEN: "it doesn't declare that its jobs see these files at these paths",
}
_SAME_FILES = (_Mode.LOCAL, _Mode.IDENTITY_BIND, _Mode.SHARED_IDENTITY)


class DatasetBackendCapability(Record):
    """The decision on one backend, for reading or for changing datasets."""

    schema_version: Literal[1] = 1
    profile: Literal["msv2-backend-route/v1"] = "msv2-backend-route/v1"
    backend: str
    lifecycle: LifecycleKind
    status: DatasetBackendStatus
    namespace_mode: DatasetNamespaceMode
    execution_location: str
    inspection_location: str
    recovery_location: str
    reason: str


class DatasetBackendMount(Record):
    """A table that a container must see, at the path that it has outside."""

    source: Path
    target: Path
    writable: bool
    reason: str


class DatasetBackendPlan(Record):
    """What a backend is given as `dataset_plan`."""

    schema_version: Literal[1] = 1
    capability: DatasetBackendCapability
    storage_namespace: Path
    mounts: tuple[DatasetBackendMount, ...] = ()


def dataset_backend_capability(backend: str, *, mutation: bool) -> DatasetBackendCapability:
    """Decided by what the backend, or its launcher and runtime, declare; never by its name."""
    try:
        modes = _declared(get_step_backend(backend))
    except UnknownBackendError as error:
        mode, status, reason = _Mode.UNPROVEN, DatasetBackendStatus.UNSUPPORTED, str(error)
    else:
        # The weakest link decides. Of sound ones, a container's need of mounts comes first.
        mode = min(modes, key=lambda m: (m in _SAME_FILES, m is _Mode.LOCAL, m))
        is_sound = mode in _SAME_FILES
        status = DatasetBackendStatus.TESTED if is_sound else DatasetBackendStatus.UNAVAILABLE
        reason = _MEANINGS[mode]
    here = "the process that runs the step's pipeline"
    return DatasetBackendCapability(
        backend=backend,
        lifecycle=lifecycle_kind(mutation),
        status=status,
        namespace_mode=mode,
        execution_location=f"a job of the backend {backend}",
        inspection_location=here,
        recovery_location=f"{here} or, if that is killed, the next to use the dataset",
        reason=reason,
    )


def lifecycle_kind(mutation: bool) -> LifecycleKind:
    """As records name it."""
    return "contained-native-msv2-mutation/v1" if mutation else "contained-native-msv2-read/v1"


def _declared(backend: Any) -> list[DatasetNamespaceMode]:
    parts: list[tuple[Any, str]] = [(backend, _Mode.UNPROVEN)]
    if isinstance(backend, PairedBackend):
        launcher, runtime = backend.launcher, backend.runtime
        parts = [
            (launcher, _Mode.LOCAL if launcher.local else _Mode.UNPROVEN),
            (runtime, _Mode.IDENTITY_BIND if "images" in runtime.capabilities else _Mode.LOCAL),
        ]
    said = (getattr(part, "dataset_namespace", None) or default for part, default in parts)
    return [_Mode(each) if each in _MEANINGS else _Mode.UNPROVEN for each in said]


def require_capability(backend: str, *, mutation: bool) -> DatasetBackendCapability:
    """Raises DatasetLifecycleUnavailableError unless strict steps can run there."""
    capability = dataset_backend_capability(backend, mutation=mutation)
    if capability.status is not DatasetBackendStatus.TESTED:
        raise DatasetLifecycleUnavailableError(
            f"its strict datasets can't be checked on the backend {backend!r}: {capability.reason};"
            " use another backend, or declare them as MS or Path"
        )
    return capability


def plan_dataset_backend(
    backend: str,
    accesses: Iterable[ResolvedDatasetAccess],
    *,
    workspace: Path,
    mutation: bool,
    leaf_accesses: Iterable[ResolvedDatasetAccess] | None = None,
) -> DatasetBackendPlan:
    """Every dataset of `accesses` is read-only, but for those that `leaf_accesses` write."""
    capability, every = require_capability(backend, mutation=mutation), list(accesses)
    own = every if leaf_accesses is None else list(leaf_accesses)
    covered = {path for access in every for path in access.resources}
    for access in own:
        if not access.resources or not covered.issuperset(access.resources):
            problem = f"the tables of {access.address.label} are not all among the accesses"
            raise DatasetLifecycleUnavailableError(f"{problem}, so they can't be mounted")
    written = {path for access in own if access.writes for path in access.resources}
    # A container gets the directory around a new dataset, which must not be there yet.
    created = {a.root for a in own if a.mode is DatasetMode.CREATE}
    mounts = [
        DatasetBackendMount(
            source=path,
            target=path,
            writable=path in written,
            reason="the step writes it" if path in written else "the step may only read it",
        )
        for path in sorted(covered - created)
        if capability.namespace_mode is _Mode.IDENTITY_BIND and os.path.exists(path)
        if path.parent not in covered or (path.parent in written) != (path in written)
    ]
    return DatasetBackendPlan(
        capability=capability, storage_namespace=workspace, mounts=tuple(mounts)
    )
