"""What running a command, a step or a recipe gives back."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from shinobi.cache import ProvenanceKey
from shinobi.exceptions import UnknownNameError, unknown
from shinobi.resources import Resources


@dataclass
class BackendRun:
    """How a command ended, and what it printed. A negative `returncode` is a signal."""

    returncode: int
    stdout: str = ""
    stderr: str = ""
    image_digest: str | None = None
    containerized: bool = False
    venv: str | None = None
    venv_digest: str | None = None
    stdout_dropped: int = 0
    stderr_dropped: int = 0
    wrangler_lines_dropped: bool = False
    # A cause of failure that only the backend can know, such as a kill for memory.
    reason: str | None = None

    @property
    def success(self) -> bool:
        """Whether the command exited with 0."""
        return self.returncode == 0


@dataclass
class StepResult:
    """The outcome of a step. Its outputs also read as attributes: `result.mask`.

    An output that is named like one of the fields below is only in `result.outputs`.
    """

    name: str
    returncode: int
    outputs: BaseModel
    inputs: BaseModel
    stdout: str = ""
    stderr: str = ""
    cached: bool = False
    skipped: bool = False
    kind: str = "cab"
    backend: str | None = None
    image: str | None = None
    image_digest: str | None = None
    containerized: bool = False
    venv: str | None = None
    venv_digest: str | None = None
    sandboxed: bool = False
    sandbox_path: str | None = None
    code_digest: str | None = None
    job_id: str | None = None
    scheduler_state: str | None = None
    resources: Resources | None = None
    sub_results: "dict[str, StepResult] | None" = None
    cache_key: str | None = None
    output_keys: "dict[str, ProvenanceKey | list[ProvenanceKey | None]] | None" = None
    # For a step that failed: why, its command line, its last lines and its log.
    failure_report: str | None = None

    @property
    def success(self) -> bool:
        """Whether the step succeeded."""
        return self.returncode == 0

    def provenance_key(self, field: str) -> Any:
        """The key of the step that gave the output `field`; None if that wasn't cached."""
        if self.output_keys is not None:
            return self.output_keys.get(field)
        return self.cache_key and ProvenanceKey(self.cache_key, field)

    def __getattr__(self, name: str) -> Any:
        # Through __dict__, because copy and pickle ask before the fields are there.
        outputs = dict(self.__dict__.get("outputs") or ())
        if name not in outputs:
            raise UnknownNameError(unknown("output", name, outputs))
        return outputs[name]
