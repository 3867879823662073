"""Starting ready tasks, within the limits on workers and the budget."""

import os
import signal
import threading
from bisect import bisect_left, insort
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from heapq import heappop, heappush
from itertools import chain
from typing import Any, NamedTuple

from shinobi.backends.waiting import Steps, finish
from shinobi.engine.checks import missing_inputs
from shinobi.engine.jobs import cluster_of
from shinobi.engine.progress import Outcome, Progress
from shinobi.engine.run import Call
from shinobi.plan import Group, Node, Plan, Task
from shinobi.plan.hazards import by_position
from shinobi.plan.nodes import Position
from shinobi.plan.tasks import Traits
from shinobi.resources import Budget, Resources
from shinobi.results import StepResult
from shinobi.schema.recipe import Recipe

# How many ready tasks are tried for the gap in front of one that doesn't fit.
_LOOKAHEAD = 100
_NOTHING = Resources.model_construct()
_CLONE_FS = 0x200


class _Pool:
    """The workers of one recipe or of this machine, or a cluster's jobs in flight."""

    def __init__(self, size: int, *, is_remote: bool = False) -> None:
        self.free, self.is_remote = size, is_remote
        self.parked: list[tuple[Position, Task]] = []


class _Start(NamedTuple):
    task: Task
    pool: _Pool
    backfilled: bool


def _declared_workers(node: Node) -> int | None:
    is_recipe = isinstance(node, Group) and not node.ref.scatter
    return node.scope.max_workers if is_recipe and isinstance(node.scope, Recipe) else None


def _demand(task: Task, pool: _Pool) -> Resources | None:
    return None if pool.is_remote else task.resources


def _clusters(call: Call, nodes: list[Node]) -> dict[tuple[Traits, str | None, bool], _Pool]:
    """The pool of each kind of task that runs as a cluster's job."""
    kinds = {(n.traits, n.backend, not n.resources): n for n in nodes if isinstance(n, Task)}
    pools: dict[str, _Pool] = {}
    found = {}
    for kind, task in kinds.items():
        if launcher := cluster_of(call, task):
            cap = launcher.jobs_at_once() or 1
            found[kind] = pools.setdefault(launcher.name, _Pool(cap, is_remote=True))
    return found


@cache
def _c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def _take_own_directory(path: str) -> None:
    """Where the system allows, a function's `os.chdir` then moves no step of another thread."""
    with suppress(ImportError, AttributeError, OSError):
        if _c_library().unshare(_CLONE_FS) == 0:
            os.chdir(path)


class Scheduler:
    """Runs one plan. A worker that finishes a task takes the next itself, so none stands idle."""

    def __init__(
        self, plan: Plan, call: Call, perform: Callable[[Task], Steps[StepResult | None]]
    ) -> None:
        self._call, self._perform = call, perform
        self._interrupts = call.run.interrupts
        nodes = list(plan.nodes())
        configured = call.run.settings.execution.max_workers
        outermost = call.max_workers or _declared_workers(plan.root) or configured
        slots = call.max_workers or max(outermost, *(_declared_workers(n) or 1 for n in nodes))
        self._machine = _Pool(slots)
        self._clusters = {} if isinstance(plan.root, Task) else _clusters(call, nodes)
        self._inline = (slots == 1 and not self._clusters) or isinstance(plan.root, Task)
        self._pools: dict[Node | None, _Pool] = {None: _Pool(outermost)}
        self._pools[plan.root] = self._pools[None]
        any_demand = any(node.resources for node in nodes)
        self._budget = call.budget or (call.run.budget if any_demand else Budget(_NOTHING))
        if any(node.ref.loop for node in nodes):
            call.run.start_time()
        has_functions = not self._inline and any(node.ref.func for node in nodes)
        self._directory = os.getcwd() if has_functions else None
        self._lock = threading.Lock()
        self._running: set[Task] = set()
        #: The task that was refused by the budget. It stays first in line until it starts.
        self._head: Task | None = None
        #: Tasks with a missing input, which an earlier task may yet make without saying so.
        self._hopeful: list[tuple[Position, Task]] = []
        self._crash: BaseException | None = None
        if plan.root.caller or not call.run.part:
            call.run.recorder.planned(plan)
        self.progress = Progress(plan, call.session)

    def run(self) -> None:
        """Return when nothing runs and nothing more can."""
        try:
            while not self._interrupts.is_overdue(len(self._running)):
                generation = self._budget.generation
                with self._lock:
                    starts = self._admit()
                    if not self._running and (self._stopping() or not self.progress.ready):
                        break
                if self._inline and starts:
                    self._work(starts[0])
                else:
                    self._spawn(starts)
                    self._budget.wait_for_change(generation, timeout=0.25)
        finally:
            self._budget.abandon(owner=self)
        if self._crash:
            raise self._crash

    def _stopping(self) -> bool:
        failed = self.progress.failures and not self._call.keep_going
        return bool(failed or self._interrupts.number or self._crash)

    def _spawn(self, starts: list[_Start]) -> None:
        for start in starts:
            if start.pool.is_remote:
                from shinobi.engine.crew import crew

                crew.run(self._perform(start.task), partial(self._job_ended, start))
            else:
                threading.Thread(target=self._work_apart, args=(start,), daemon=True).start()

    def _work_apart(self, start: _Start) -> None:
        if self._directory:
            _take_own_directory(self._directory)
        self._work(start)

    def _work(self, start: _Start) -> None:
        starts = [start]
        while starts:
            starts = self._ended(starts[0], partial(finish, self._perform(starts[0].task)))
            own = [each for each in starts if not each.pool.is_remote][:1]
            self._spawn([each for each in starts if each not in own])
            starts = own

    def _job_ended(self, start: _Start, result: Callable[[], StepResult | None]) -> None:
        self._spawn(self._ended(start, result))

    def _ended(self, start: _Start, result: Callable[[], StepResult | None]) -> list[_Start]:
        """Get the task's result, and admit those that can start after it."""
        outcome: Outcome | None
        try:
            outcome = result()
        except BaseException as error:
            if not isinstance(error, Exception):
                self._interrupts.stop(signal.SIGINT)
            outcome = error
        with self._lock:
            try:
                self._retire(start, outcome)
                starts = self._admit()
            except BaseException as error:
                self._crash, starts = error, []
            if not self._running:
                self._budget.release(_NOTHING)
        return starts

    def _retire(self, start: _Start, outcome: Outcome | None) -> None:
        task, pool = start.task, start.pool
        self._running.remove(task)
        pool.free += 1
        self._machine.free += not pool.is_remote
        if demand := _demand(task, pool):
            self._budget.release(demand, backfilled=start.backfilled)
        if outcome is None:
            self.progress.leave_out(task)
        else:
            self.progress.finish(task, outcome)
        self._unpark(pool)
        self._unpark(self._machine)

    def _unpark(self, pool: _Pool) -> None:
        if pool.parked:
            insort(self.progress.ready, heappop(pool.parked)[1], key=by_position)

    def _admit(self) -> list[_Start]:
        """Reserve a worker and resources for every task that can start now."""
        starts: list[_Start] = []
        ready = self.progress.ready
        while self._hopeful and not self._may_be_provided_for(self._hopeful[0][1]):
            insort(ready, heappop(self._hopeful)[1], key=by_position)
        while ready and (self._machine.free or self._clusters) and not self._stopping():
            task, self._head = self._head or ready[0], None
            pool = self._pool_of(task)
            demand = _demand(task, pool)
            if full := self._full(pool):
                heappush(full.parked, (task.position, self._take(task)))
                if self._machine.free:
                    self._unpark(self._machine)
            elif self._may_be_provided_for(task):
                heappush(self._hopeful, (task.position, self._take(task)))
                self._unpark(pool)
                self._unpark(self._machine)
            elif not demand or self._budget.try_acquire(demand, task.name, owner=self)[0]:
                starts.append(self._start(task, pool, backfilled=False))
            else:
                self._head = task
                return starts + self._backfill(task, demand)
        self._budget.abandon(owner=self)
        return starts

    def _backfill(self, head: Task, behind: Resources) -> list[_Start]:
        starts = []
        for task in self.progress.ready[:_LOOKAHEAD]:
            pool = self._pool_of(task)
            demand = _demand(task, pool)
            if task is head or self._full(pool) or self._may_be_provided_for(task):
                continue
            if not demand or self._budget.try_backfill(demand, behind, task.name, owner=self):
                starts.append(self._start(task, pool, backfilled=True))
        return starts

    def _start(self, task: Task, pool: _Pool, *, backfilled: bool) -> _Start:
        self._running.add(self._take(task))
        pool.free -= 1
        self._machine.free -= not pool.is_remote
        return _Start(task, pool, backfilled)

    def _full(self, pool: _Pool) -> _Pool | None:
        """The pool that keeps a task of `pool` waiting, if one does."""
        if not pool.free:
            return pool
        return None if pool.is_remote or self._machine.free else self._machine

    def _take(self, task: Task) -> Task:
        ready = self.progress.ready
        return ready.pop(bisect_left(ready, task.position, key=by_position))

    def _may_be_provided_for(self, task: Task) -> bool:
        others = chain(self._running, self.progress.ready[:1])
        return bool(missing_inputs(task)) and any(o.position < task.position for o in others)

    def _pool_of(self, task: Task) -> _Pool:
        """That of its cluster, or of the nearest recipe that declares `max_workers`."""
        if self._clusters:
            if pool := self._clusters.get((task.traits, task.backend, not task.resources)):
                return pool
        group = task.group
        while group is not None and group not in self._pools:
            if size := _declared_workers(group):
                self._pools[group] = _Pool(size)
            else:
                group = group.group
        return self._pools[group]
