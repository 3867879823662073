"""The interfaces of backends: a runtime says what a job runs in, a launcher says where."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

from shinobi.config import Settings, load_settings
from shinobi.events import Stream, Usage
from shinobi.resources import Resources
from shinobi.results import BackendRun
from shinobi.schema.scope import Cab, Scope

Sink = Callable[[Stream, bytes], None]
#: An end that another try may not meet.
Mishap = Literal["requeue", "node_failure", "preemption", "out_of_memory"]


class Mount(NamedTuple):
    """The host's `source`, seen at `target`."""

    source: str
    target: str
    writable: bool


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

    venv: str | None = None
    #: Given only to a runtime with the capability "images".
    mounts: Sequence[Mount] = ()
    #: No other job, of any run, has it.
    name: str = ""
    #: Whether a person is at its input.
    interactive: bool = False
    #: Set by `wrap`: a command that stops what may outlive `argv`, to be run where that ran.
    stop: Sequence[str] = ()
    #: How earlier tries of the step ended.
    mishaps: "Sequence[Mishap]" = ()

    @classmethod
    def of(cls, scope: Scope, argv: list[str], label: str = "", cwd: str | None = None) -> "Job":
        """The job that runs `argv` for `scope`."""
        env, settings = (scope.env, scope.backend_settings) if isinstance(scope, Cab) else ({}, {})
        where = (cwd, scope.image, scope.resources, settings, scope.venv)
        return cls(label or scope.name, argv, env, *where, name=f"shinobi-{os.urandom(8).hex()}")


class Exit(NamedTuple):
    """How a job ended. A negative `returncode` is a signal."""

    returncode: int
    # A cause of failure that only the launcher can know, such as a kill for memory.
    reason: str | None = None
    # Something to tell the user, even of a job that succeeded.
    remark: str | None = None
    used: Usage | None = None
    # On a cluster, the job's id and where it ran.
    job: str | None = None
    host: str | None = None
    # The scheduler's word for the end, whether another try may go better, and the memory it had.
    state: str | None = None
    mishap: Mishap | None = None
    memory: int | None = None
    # How long it ran, without its wait in a queue.
    seconds: float | None = None


class _Checkable(ABC):
    name: ClassVar[str]

    def check(self) -> str:
        """For `ninja doctor`: what is here, in a few words. Raises BackendError with the remedy."""
        return ""


class _Configured(_Checkable):
    @cached_property
    def settings(self) -> Settings:
        """Those of the run, which sets this."""
        return load_settings()


class Runtime(_Configured):
    """What a job runs inside: the host, a virtualenv, a container."""

    #: Of "images", "virtualenvs", "read-only inputs" and "memory limit".
    capabilities: ClassVar[frozenset[str]] = frozenset()
    #: False in a dry run, which downloads nothing.
    may_fetch = True

    @abstractmethod
    def identify(self, job: Job) -> str:
        """Text that changes when the tool does. Raises BackendError if the tool is missing."""

    @abstractmethod
    def wrap(self, job: Job) -> Job:
        """The job that a launcher must start in order to run `job` in this runtime."""

    def cleanup(self, job: Job, ended: Exit | None) -> None:
        """Remove whatever `job` has left. `ended` is None if it wasn't seen to end."""

    def is_host(self, job: Job) -> bool:
        """Whether `job` would see just our own software, so that a function may run in process."""
        return job.image is None and job.venv is None

    def explain(self, job: Job, returncode: int) -> str | None:
        """What a failure with this code means here."""
        return None

    def usage(self, job: Job, measured: Usage | None) -> Usage | None:
        """What the tool used. The launcher has `measured` the command that `wrap` gave it."""
        return measured

    def details(self, job: Job) -> dict[str, Any]:
        """For the result: any of `containerized`, `image_digest`, `venv` and `venv_digest`."""
        return {}

    def pin(self, job: Job) -> str | None:
        """A name that will always mean the job's image."""
        return None


class Launcher(_Configured):
    """Where a job runs: this machine, a cluster."""

    #: Whether jobs run on this machine, and so see its programs.
    local: ClassVar[bool] = False
    #: For a launcher that brings a runtime of its own, and pairs with no other.
    only_runtime: ClassVar[type[Runtime] | None] = None
    #: The runtime of steps with an image, where a backend's name is only this launcher's.
    image_runtime: ClassVar[str | None] = None

    @abstractmethod
    def submit(self, job: Job) -> Any:
        """Start `job`, and return a handle for the other methods."""

    @abstractmethod
    def follow(self, handle: Any, sink: Sink) -> Exit:
        """Pass the job's output to `sink` as it comes, until the job is over."""

    async def outcome(self, handle: Any, sink: Sink) -> Exit:
        """`follow`, as the engine calls it. `ClusterLauncher` lets go of the thread meanwhile."""
        return self.follow(handle, sink)

    def jobs_at_once(self) -> int | None:
        """Its own cap on jobs in flight; None if `max_workers` and the budget govern them."""
        return None

    def software(self) -> str:
        """Text that changes when the settings give jobs other programs than this process sees."""
        return ""

    def attach(self, run: Any) -> None:
        """Take the settings of the run that will use this launcher."""
        self.settings = run.settings

    def review(self, steps: Sequence[str]) -> None:
        """Hear the names of a run's steps before any starts, to check settings that name them."""

    def retry(self, job: Job, ended: Exit) -> Job | None:
        """The job to try in place of one that ended in a mishap, if any."""
        return None

    @abstractmethod
    def cancel(self, handle: Any) -> None:
        """Ask the job to stop, without waiting. May be called from any thread."""


class Backend(_Checkable):
    """The simplest way to run commands somewhere new: one method that blocks."""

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
