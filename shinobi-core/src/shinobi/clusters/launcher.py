"""The base of launchers whose jobs are started, watched and stopped together."""

import os
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any

from shinobi.backends import Exit, Job, Launcher, Sink
from shinobi.backends.pairing import STREAMS
from shinobi.backends.sites import Site
from shinobi.backends.waiting import finish, preparing, result_of
from shinobi.clusters.programs import CommandError
from shinobi.config.clusters import ClusterConfig
from shinobi.containers.leftovers import Note
from shinobi.echo import say
from shinobi.exceptions import BackendError
from shinobi.resources import Resources
from shinobi.store import STORE

# Seconds: the quiet that ends a batch of submissions, and the longest that a batch is kept waiting.
_QUIET, _GATHERING = 0.05, 2.0
# Seconds between looks at the spool, and the least between two queries of the cluster.
_GLANCE, _LEAST = 0.1, 0.5


class Ticket:
    """One job. It writes to `stem` + ".stdout" and ".stderr", and at its end may make ".exit"."""

    def __init__(self, job: Job, stem: str) -> None:
        self.job, self.stem = job, stem
        #: Set by `start` as soon as the cluster may have the job.
        self.id: str | None = None
        #: Set by `start` or `poll`, once nothing of the job can be running.
        self.outcome: Exit | BaseException | None = None
        self.cancelled = False
        self.sink: Sink | None = None
        self.done: Future[Exit] = Future()
        self._read = dict.fromkeys(STREAMS, 0)
        #: When its files ".stdout" and ".exit" were first seen.
        self._seen: dict[str, float] = {}

    def see(self, ending: str) -> None:
        """That file is there. The sink hears of the job's start, even if it prints nothing."""
        if not self._seen and self.sink:
            self.sink("stdout", b"")
        self._seen.setdefault(ending, time.monotonic())

    def seconds(self) -> float | None:
        """How long it ran; None if it wasn't seen to start."""
        began = self._seen.get("stdout")
        return began and self._seen.get("exit", time.monotonic()) - began

    def pass_on_output(self) -> None:
        """Give the sink what the job has written since the last time."""
        for name, offset in self._read.items():
            with suppress(FileNotFoundError), open(f"{self.stem}.{name}", "rb", 0) as file:
                end = os.fstat(file.fileno()).st_size
                while offset < end and (data := os.pread(file.fileno(), 1 << 20, offset)):
                    offset = self._read[name] = offset + len(data)
                    if self.sink:
                        self.sink(name, data)


class ClusterLauncher(Launcher):
    """One thread serves all the jobs. The cluster's nodes must see the workspace.

    A BackendError from `start`, `poll` or `stop` fails no job: the call is made again later.
    """

    dataset_namespace = "shared-identity"

    def __init__(self) -> None:
        #: In the name or labels of each job, to tell them from those of other runs.
        self.token = os.urandom(4).hex()
        self.spool = os.path.abspath(f"{STORE}/spool/{self.token}")
        self.warn: Callable[[str], None] = lambda text: say(f"warning: {text}")
        self.tell: Callable[[str], None] = lambda text: None
        self._tickets: dict[str, Ticket] = {}
        self._numbers = count()
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._note: Note | None = None
        self._is_serving = False
        self._trouble = ""
        self._warned: set[str] = set()

    @property
    @abstractmethod
    def config(self) -> ClusterConfig:
        """The launcher's section of the settings."""

    @cached_property
    def site(self) -> Site:
        """From `find_site`."""
        return self.find_site()

    @abstractmethod
    def find_site(self) -> Site:
        """Where the jobs with our `token` will be. Raises BackendError if there is no cluster.

        A CommandError says that it doesn't answer, which a run that has begun waits out.
        """

    @abstractmethod
    def start(self, tickets: Sequence[Ticket]) -> None:
        """Submit these. One that gets neither an `id` nor an `outcome` is offered again later."""

    @abstractmethod
    def poll(self, tickets: Sequence[Ticket]) -> None:
        """Ask the cluster once, and set the `outcome` of those that have ended."""

    @abstractmethod
    def stop(self, tickets: Sequence[Ticket]) -> None:
        """Ask the cluster to end these."""

    def jobs_at_once(self) -> int:
        return self.config.max_jobs

    def attach(self, run: Any) -> None:
        super().attach(run)
        self.warn, self.tell = run.warn, run.tell

    def warn_once(self, about: str, text: str) -> None:
        """Unless it has warned `about` that before."""
        if about not in self._warned:
            self._warned.add(about)
            self.warn(text)

    def retry(self, job: Job, ended: Exit) -> Job | None:
        retries, resources = self.config.retries, job.resources or Resources()
        if not ended.mishap or not retries.allows(mishaps := [*job.mishaps, ended.mishap]):
            return None
        if ended.mishap != "out_of_memory":
            return job._replace(mishaps=mishaps)
        if not (had := ended.memory or resources.memory):
            return None
        more = resources.model_copy(update={"memory": int(had * retries.memory_factor)})
        return job._replace(mishaps=mishaps, resources=more)

    def submit(self, job: Job) -> Ticket:
        return Ticket(job, f"{self.spool}/{next(self._numbers)}")

    async def outcome(self, handle: Ticket, sink: Sink) -> Exit:
        handle.sink = sink
        with self._lock:
            self._tickets[os.path.basename(handle.stem)] = handle
            self._wake.set()
            if not self._is_serving:
                self._is_serving = True
                threading.Thread(target=self._serve, daemon=True).start()
        return await result_of(handle.done)

    def follow(self, handle: Ticket, sink: Sink) -> Exit:
        return finish(self.outcome(handle, sink))

    def cancel(self, handle: Ticket) -> None:
        handle.cancelled = True

    def _serve(self) -> None:
        pace = _Pace(self.config.poll_seconds)
        while True:
            began = time.monotonic()
            try:
                self._attend(pace)
            except BackendError as error:
                pace.back_off()
                if not self._trouble:
                    self.warn(f"{self.name} doesn't answer, and is asked again: {error}")
                self._trouble = str(error)
            except Exception as error:
                self._give_up(error)
            if not self._deliver():
                return
            # So that watching thousands of jobs takes a small part of a core.
            self._wake.wait(min(max(_GLANCE, 4 * (time.monotonic() - began)), 2))

    def _attend(self, pace: "_Pace") -> None:
        deadline, is_woken = time.monotonic() + _GATHERING, self._wake.is_set()
        while (self._wake.is_set() or (is_woken and preparing)) and time.monotonic() < deadline:
            self._wake.clear()
            time.sleep(_QUIET)
        with self._lock:
            tickets = dict(self._tickets)
        names = set(os.listdir(self.spool) if self._note else ())
        for name, ticket in tickets.items():
            if f"{name}.stdout" in names:
                ticket.see("stdout")
                ticket.pass_on_output()
                if f"{name}.exit" in names:
                    ticket.see("exit")
            if ticket.cancelled and ticket.id is None:
                ticket.outcome = Exit(-15, "it was cancelled")
        flying = [ticket for ticket in tickets.values() if ticket.id and not ticket.outcome]
        cancelled = [ticket for ticket in flying if ticket.cancelled]
        ending = {t.stem for name, t in tickets.items() if t.cancelled or f"{name}.exit" in names}
        if is_due := pace.is_due(ending):
            if cancelled:
                self.stop(cancelled)
            if flying:
                self.poll(flying)
        new = [ticket for ticket in tickets.values() if not (ticket.id or ticket.outcome)]
        if new and (is_due or is_woken):
            self._start(new)
        if is_woken:
            pace.hurry()
        if is_due:
            self._trouble = ""

    def _start(self, tickets: Sequence[Ticket]) -> None:
        try:
            self._note = self._note or Note(self.token, self.site.address, self.spool)
        except CommandError:
            raise
        except BackendError as error:
            for ticket in tickets:
                ticket.outcome = error
        else:
            self._note.add_heartbeats()
            self.start(tickets)

    def _give_up(self, error: Exception) -> None:
        """The steps fail with `error`, but are rolled back only when their jobs have ended."""
        try:
            if self._note:
                self.site.end_all()
        except BackendError:
            time.sleep(self.config.poll_seconds)
            return
        for ticket in list(self._tickets.values()):
            ticket.outcome = error

    def _deliver(self) -> bool:
        """End the tickets that have an outcome. Says whether any are left."""
        over = {name: ticket for name, ticket in list(self._tickets.items()) if ticket.outcome}
        for ticket in over.values():
            with suppress(OSError):
                ticket.pass_on_output()
            for ending in (*STREAMS, "exit", "job"):
                with suppress(OSError):
                    os.unlink(f"{ticket.stem}.{ending}")
        with self._lock:
            for name in over:
                del self._tickets[name]
            is_serving = self._is_serving = bool(self._tickets)
            if not is_serving and self._note:
                self._note.forget()
                self._note = None
        for ticket in over.values():
            if isinstance(ticket.outcome, Exit):
                ticket.done.set_result(ticket.outcome._replace(seconds=ticket.seconds()))
            else:
                ticket.done.set_exception(ticket.outcome)
        return is_serving


class _Pace:
    """When to ask the cluster: soon after anything happens, and then ever more seldom."""

    def __init__(self, longest: float) -> None:
        self._longest, self._least = longest, min(_LEAST, longest)
        self._pause, self._last = self._least, 0.0
        self._ending: set[str] = set()

    def hurry(self) -> None:
        self._pause = min(self._pause, 4 * self._least)

    def back_off(self) -> None:
        self._pause = min(self._pause * 2, self._longest)

    def is_due(self, ending: set[str]) -> bool:
        if not ending <= self._ending:
            self._pause = self._least
        self._ending = ending
        if (now := time.monotonic()) < self._last + self._pause:
            return False
        self._last, self._pause = now, min(self._pause * 1.5, self._longest)
        return True
