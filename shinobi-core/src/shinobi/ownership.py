"""A run's claim on its paths, as the record of a strict step shows it."""

from typing import Literal

from pydantic import ConfigDict

from shinobi.declaration import Declaration


class WorkspaceAccess(Declaration):
    """One real path that is claimed. A writer has it alone."""

    model_config = ConfigDict(frozen=True)

    path: str
    writes: bool


class WorkspaceOwner(Declaration):
    """The run `workflow_id`, and what it holds. Its claims are published in `registry`."""

    model_config = ConfigDict(frozen=True)

    schema_version: Literal[1] = 1
    workflow_id: str
    kind: Literal["local", "slurm"]
    workspace: str
    acquired_at: float
    submission: str | None = None
    accesses: tuple[WorkspaceAccess, ...] = ()
    registry: str
