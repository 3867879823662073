"""One run: its record, its listeners and what its tasks share."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

from shinobi import events
from shinobi.backends import PairedBackend, variants_of
from shinobi.backends.watchdog import watchdog
from shinobi.config import Settings
from shinobi.echo import say
from shinobi.engine.busy import Busy
from shinobi.engine.interrupts import Interrupts
from shinobi.engine.recorder import Recorder
from shinobi.exceptions import Terminated
from shinobi.plan import Overrides, Task
from shinobi.plugins import manager
from shinobi.rerun.session import Session
from shinobi.rerun.transaction import Transaction
from shinobi.resources import Budget, format_size
from shinobi.results import StepResult
from shinobi.schema.annotations import values_of
from shinobi.steps.dispatch import get_step_backend
from shinobi.store import clock, runs
from shinobi.store.journal import Journal, Record, StoreError

_PROGRESS_SECONDS = 3.0


class Run:
    """All that one call from outside starts, with the calls that its steps make in turn."""

    #: The runs of this process that are inside a step's function now.
    in_functions: ClassVar[list[str]] = []

    def __init__(
        self,
        settings: Settings,
        id: str | None = None,
        part: str | None = None,
        *,
        within: str | None = None,
        may_fetch: bool = True,
        keeps_manifest: bool = False,
        keeps_text: bool = True,
    ) -> None:
        """With `part`, this process does a part of the run `id`, which another has begun.

        `within` is the launcher whose job this process is, or stands for: its steps run right
        here. `keeps_text` says that the caller may want the steps' output in their results.
        """
        self.settings, self.id, self.part = settings, id or runs.new_run_id(), part
        self.within, self.may_fetch = within, may_fetch
        self.keeps_manifest, self.keeps_text = keeps_manifest, keeps_text
        self.workspace = os.getcwd()
        self.interrupts = Interrupts()
        self.busy = Busy(self.interrupts.check)
        self.journal: Journal | None = None
        self.recorder = Recorder(self.record, part)
        self.variants_of = cache(variants_of)
        #: What `start_time` gives, once it has been taken.
        self.tick: int | None = None

        #: That of the outermost call, once it has returned.
        self.result: StepResult | None = None
        #: The steps that a failure kept from starting.
        self.not_run: list[str] = []
        #: If the run keeps a manifest: each call, with its tasks.
        self.calls: list[tuple[Call, list[Task]]] = []
        #: If set, other processes go on with the run, and one of them calls `runs.end_run`.
        self.detached = False

        self._backends: dict[str, Any] = {}
        self._subscribers: list[Callable[[Record], None]] = []
        self._listeners = manager().hook.shinobi_event.get_hookimpls()
        self._complaints: set[str] = set()
        # Listeners hear only of runs that start; dry runs and maintenance speak for themselves.
        self._is_announced = False

    @cached_property
    def budget(self) -> Budget:
        """The pool of this machine."""
        return Budget(self.settings.execution.resources.resolve()[0], warn=self.warn)

    def backend(self, name: str) -> Any:
        """The run's one backend of that name."""
        if name not in self._backends:
            launcher, _, runtime = name.partition("+")
            backend = get_step_backend((runtime or "native") if launcher == self.within else name)
            if isinstance(backend, PairedBackend):
                backend.runtime.settings, backend.runtime.may_fetch = self.settings, self.may_fetch
                backend.launcher.attach(self)
            self._backends.setdefault(name, backend)
        return self._backends[name]

    @contextmanager
    def recording(
        self,
        target: str,
        narrate: bool,
        origin: str | None = None,
        owner: Sequence[Any] | None = None,
    ) -> Iterator[None]:
        """Announce and record the run, and see that nothing outlives it if it is stopped.

        `origin` is the target as the command was given it. The run lives as long as its `owner`.
        """
        began, problem = time.monotonic(), None
        status: events.RunStatus = "failed"
        with watchdog.marking(), self.interrupts.listening():
            self.emit(
                events.RunStarted(
                    self.id, target, self.settings, narrate, self.part, self.subscribe
                )
            )
            self._is_announced = True
            self._open_journal(self.recorder.header(target, origin, owner))
            try:
                yield
                status = "failed" if self.result and not self.result.success else "ok"
            except (KeyboardInterrupt, Terminated):
                status = "interrupted"
                self.interrupts.stop(signal.SIGINT)
                raise
            except Exception as error:
                problem = str(error) or type(error).__name__
                raise
            finally:
                self._close(status, time.monotonic() - began, problem)

    def _close(self, status: events.RunStatus, seconds: float, problem: str | None) -> None:
        outputs = values_of(self.result.outputs) if self.result and status == "ok" else {}
        goes_on_elsewhere = self.part or (self.detached and status == "ok")
        if not goes_on_elsewhere:
            self.recorder.close(status, seconds, outputs, problem)
        if journal := self.journal:
            self.journal = None
            journal.close()
        self.emit(events.RunFinished(self.id, status, seconds, tuple(self.not_run), outputs))

    def _open_journal(self, header: Record) -> None:
        # A job that is requeued has the name that it had, and must not touch what it wrote then.
        part = self.part and f"{runs.file_name(self.part)}.{os.urandom(4).hex()}"
        try:
            os.makedirs(os.path.join(self.workspace, runs.log_directory(self.id)), exist_ok=True)
            path = os.path.join(self.workspace, runs.journal_path(self.id, part))
            self.journal = Journal(path, header)
            clock.calibrate(os.stat(path))
        except OSError as error:
            where = f"{self.workspace}/.shinobi"
            self.warn(f"this run keeps no record and no logs: {where}: {error.strerror}")

    def subscribe(self, subscriber: Callable[[Record], None]) -> None:
        """Have it given each record from now on."""
        self._subscribers.append(subscriber)

    def record(self, record: Record, *, durable: bool = False) -> None:
        """Add to the journal, if there is one. A full disk stops only what must be `durable`."""
        for subscriber in self._subscribers:
            subscriber(record)
        try:
            if self.journal:
                self.journal.append(record, durable=durable)
        except OSError as error:
            if durable:
                raise StoreError(
                    f"can't write {self.journal and self.journal.path}: {error.strerror}"
                ) from None
            self._complain("journal", f"the record of this run is incomplete: {error.strerror}")

    def meter(self, work: str, size: int) -> Callable[[int], None]:
        """Follows a long copy: says how far it is every few seconds, and stops it on a signal."""
        done, due = 0, time.monotonic() + _PROGRESS_SECONDS

        def advance(more: int) -> None:
            nonlocal done, due
            done += more
            self.interrupts.check()
            if (now := time.monotonic()) > due:
                due = now + _PROGRESS_SECONDS
                self.tell(f"{work}: {format_size(done)} of {format_size(size)}")

        return advance

    def log_path(self, step: str) -> str | None:
        """Where that step's output is kept."""
        return f"{self.workspace}/{runs.log_path(self.id, step)}" if self.journal else None

    def start_time(self) -> int:
        """A file system time, taken at the first call, before which all old files were made."""
        if self.tick is None:
            self.tick = time.time_ns()
            with suppress(OSError):
                self.tick = clock.next_tick(self.journal.path) if self.journal else self.tick
        return self.tick

    def emit(self, event: events.Event) -> None:
        """Tell every listener."""
        for listener in self._listeners:
            try:
                listener.function(event)
            except Exception as error:
                name = listener.plugin_name
                self._complain(name, f"the plugin {name!r} failed, and the run goes on: {error}")

    def warn(self, text: str) -> None:
        """Tell the user of something that may be wrong."""
        if self._is_announced:
            self.emit(events.Notice(self.id, text, warning=True))
        else:
            say(f"warning: {text}")

    def tell(self, text: str) -> None:
        """Tell the user how the run is going."""
        if self._is_announced:
            self.emit(events.Notice(self.id, text, warning=False))
        else:
            say(text)

    def _complain(self, about: str, text: str) -> None:
        if about not in self._complaints:
            self._complaints.add(about)
            with suppress(OSError):
                say(f"warning: {text}")


class Call(NamedTuple):
    """One call of a target: the outermost, or one that a step's function makes."""

    run: Run
    session: Session
    #: For steps that name none.
    backend: str
    max_workers: int | None
    keep_going: bool
    overrides: Overrides
    #: The tasks whose functions led to this call, outermost first.
    callers: tuple[Task, ...] = ()
    #: The transaction of the last of those.
    parent: Transaction | None = None
    #: What a caller has reserved, within which this call must stay.
    budget: Budget | None = None

    def backend_name(self, task: Task) -> str:
        """The step's own backend, else its recipe's, else the call's; in a fitting runtime."""
        with_image, without = self.run.variants_of(name := task.backend or self.backend)
        if with_image == without:
            return name
        if self.image_of(task):
            return with_image
        return name if task.traits.cab or task.traits.driven else without

    def backend_of(self, task: Task) -> Any:
        """The backend of that name."""
        return self.run.backend(self.backend_name(task))

    def image_of(self, task: Task) -> str | None:
        """The step's image, or what the settings put in its place."""
        return self.run.settings.backend.images.chosen(task.name, task.scope.name, task.scope.image)
