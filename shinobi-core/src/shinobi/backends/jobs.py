"""The interfaces of backends: a runtime says what a job runs in, a launcher says where."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from shinobi.events import Stream
from shinobi.resources import Resources
from shinobi.results import BackendRun
from shinobi.schema.scope import Cab

Sink = Callable[[Stream, bytes], None]


class Job(NamedTuple):
    """One command, as plain data. `env` holds only what is added to the environment."""

    label: str
    argv: list[str]
    env: Mapping[str, str]
    cwd: str | None = None
    image: str | None = None
    resources: Resources | None = None
    #: The cab's `backend_settings`. A runtime or launcher takes those under its own name.
    settings: Mapping[str, Mapping[str, Any]] = {}

    @classmethod
    def of(cls, cab: Cab, argv: list[str], label: str = "", cwd: str | None = None) -> "Job":
        """The job that runs `argv` for `cab`."""
        label = label or cab.name
        return cls(label, argv, cab.env, cwd, cab.image, cab.resources, cab.backend_settings)


class Exit(NamedTuple):
    """How a job ended. A negative `returncode` is a signal."""

    returncode: int
    # A cause of failure that only the launcher can know, such as a kill for memory.
    reason: str | None = None
    # Something to tell the user, even of a job that succeeded.
    remark: str | None = None


class Runtime(ABC):
    """What a job runs inside: the host, a virtualenv, a container."""

    name: ClassVar[str]
    #: Whether jobs see the caller's own software, so that a Python step may run in process.
    is_host: ClassVar[bool] = False

    @abstractmethod
    def identify(self, job: Job) -> str:
        """Text that changes when the tool does. Raises BackendError if the tool is missing."""

    @abstractmethod
    def wrap(self, job: Job) -> Job:
        """The job that a launcher must start in order to run `job` in this runtime."""

    def cleanup(self, job: Job) -> None:  # noqa: B027
        """Remove whatever `job` has left, however it ended."""


class Launcher(ABC):
    """Where a job runs: this machine, a cluster."""

    name: ClassVar[str]
    #: Whether jobs run on this machine, and so see its programs.
    local: ClassVar[bool] = False

    @abstractmethod
    def submit(self, job: Job) -> Any:
        """Start `job`, and return a handle for the other methods."""

    @abstractmethod
    def follow(self, handle: Any, sink: Sink) -> Exit:
        """Pass the job's output to `sink` as it comes, until the job is over."""

    @abstractmethod
    def cancel(self, handle: Any) -> None:
        """Ask the job to stop, without waiting. May be called from any thread."""


class Backend(ABC):
    """The simplest way to run commands somewhere new: one method that blocks."""

    name: ClassVar[str]

    @abstractmethod
    def run(
        self,
        cab: Cab,
        argv: list[str],
        inputs: dict[str, Any],
        *,
        label: str = "",
        stream: bool = True,
        pin: bool = False,
        cwd: str | None = None,
        dataset_plan: Any = None,
    ) -> BackendRun:
        """Run `argv`, which was built from `inputs`. A failing command is a result, not an error.

        With `stream`, show the output as it comes, marked with `label`.
        """
