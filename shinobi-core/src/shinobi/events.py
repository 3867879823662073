"""What happens in a run, as told to every `shinobi_event` hook.

Events of steps that run side by side come from different threads.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from shinobi.config import Settings

Stream = Literal["stdout", "stderr"]
StepStatus = Literal["ok", "failed", "interrupted", "skipped", "cached"]
RunStatus = Literal["ok", "failed", "interrupted"]


class Usage(NamedTuple):
    """What a step used, with all its processes. None is for what could not be measured."""

    cpu_seconds: float | None = None
    #: In bytes.
    peak_memory: int | None = None


class RunStarted(NamedTuple):
    """The plan is valid, and nothing has run yet. `narrate` asks for progress and a summary."""

    run: str
    target: str
    settings: "Settings"
    narrate: bool
    #: Set if another process began the run, and this one does only a part of it.
    part: str | None = None
    #: Takes a function, which is then given each record that goes into the journal.
    subscribe: Callable[[Callable[[dict[str, Any]], None]], None] | None = None


class StepStarted(NamedTuple):
    """A step begins. `command` can be pasted into a shell; `log` is where its output belongs."""

    run: str
    step: str
    command: str
    log: str | None
    # Why it can't be reused, in a run that reuses steps.
    reason: str | None = None


class StepOutput(NamedTuple):
    """A block of output, cut anywhere: as it came, and decoded."""

    run: str
    step: str
    stream: Stream
    data: bytes
    text: str
    # True if the backend has already shown it.
    shown: bool


class StepFinished(NamedTuple):
    """A step is over. One that was skipped or cached has had no `StepStarted`."""

    run: str
    step: str
    status: StepStatus
    seconds: float = 0.0
    problem: str | None = None
    made: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    returncode: int | None = None
    used: Usage | None = None
    #: On a cluster, the id of its job and where that ran.
    job: str | None = None
    host: str | None = None


class Notice(NamedTuple):
    """Something that the user should know."""

    run: str
    text: str
    warning: bool


class RunFinished(NamedTuple):
    """The run is over. `not_run` names the steps that a failure kept from starting."""

    run: str
    status: RunStatus
    seconds: float
    not_run: tuple[str, ...]
    outputs: dict[str, object]


Event = RunStarted | StepStarted | StepOutput | StepFinished | Notice | RunFinished
