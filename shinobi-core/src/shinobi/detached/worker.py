"""One task of a detached run, on its node."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from shinobi.backends.waiting import finish
from shinobi.detached.replay import Replay
from shinobi.engine.api import run_within
from shinobi.engine.commands import see_anew
from shinobi.engine.pipeline import perform
from shinobi.exceptions import CabRunError, RerunError, ShinobiError, in_step
from shinobi.plan import State, Task
from shinobi.plan.access import contains
from shinobi.rerun.footprint import footprint_of
from shinobi.rerun.holdings import sweep_containers
from shinobi.resources import Resources
from shinobi.store.aside import undo_dead_run
from shinobi.store.claims import Claims
from shinobi.store.journal import Record
from shinobi.store.owner import Owner
from shinobi.store.runs import file_name


class PostponedError(ShinobiError):
    """The task must wait for one that it wasn't linked to."""


def work(replay: Replay, name: str, job: Record) -> None:
    """Run the task `name`, if it is still to be run. Raises if it fails."""
    # It has two jobs if the answer to its submission was lost, or the job that got that answer.
    with _turn(replay, f"step {name}"):
        if "outputs" not in replay.submission.load("results", name):
            _work(replay, name, job)


def _work(replay: Replay, name: str, job: Record) -> None:
    run, submission = replay.run, replay.submission
    replay.begin(quiet=True)
    replay.catch_up(name, tuple(job["position"]))
    if not replay.open or (task := replay.open[-1]).name != name:
        _pass_over(replay, name)
        return
    if job["resources"]:
        task.resources = Resources(**job["resources"])
    session = replay.session
    before = set(session.vouched), set(session.put_back)
    is_reported = False
    try:
        with _opened(replay, task):
            is_reported = True
            result = finish(perform(replay.call, task, run_within))
        if result and not result.success:
            raise CabRunError(result.failure_report)
        is_reported = False
        record = replay.result_of(task, result, *before) if result else {"left": True}
    except Exception as error:
        if not is_reported:
            run.recorder.lost(name, str(error))
        submission.save("results", name, {"problem": str(error)})
        raise
    finally:
        session.close_records()
    submission.save("results", name, record | {"chains": replay.chain_states()})
    if result:
        # Any verdict on a loop is given now, before a later round can change the evidence.
        replay.progress.finish(task, result)


def _pass_over(replay: Replay, name: str) -> None:
    task = next((each for each in replay.plan.tasks() if each.name == name), None)
    if task and task.state is State.DONE:
        replay.run.recorder.skipped(task)
    elif task and task.state is State.DEAD:
        for node, problem in replay.progress.failures:
            if node is task.blamed and isinstance(problem, Exception):
                raise problem
    else:
        replay.submission.save("results", name, {"postponed": True})
        raise PostponedError(
            f"step {name!r} shares a path with an unfinished step; it is submitted again after that"
        )


@contextmanager
def _opened(replay: Replay, task: Task) -> Iterator[None]:
    """Open the task's datasets, as the jobs before it left them."""
    session, submission, run = replay.session, replay.submission, replay.run
    if begun := submission.load("begun", task.name):
        replay.adopt_states(begun)
        sweep_containers(run.workspace)
        for notice in undo_dead_run(run.workspace, run.id, task.name):
            run.warn(notice)
    see_anew(access.path for access in task.accesses if access.path)
    _refuse_other_files(replay, task)
    footprint = footprint_of(task, session)
    datasets = footprint.datasets | {p: True for p in footprint.products if p in session.carried}
    for access in task.accesses if session.carried else ():
        if os.path.isdir(access.path) and access.path not in datasets:
            datasets = {p: False for p in session.carried if contains(access.path, p)} | datasets
    with ExitStack() as whole, ExitStack() as preparing:
        for path, writes in sorted(datasets.items()):
            (whole if writes else preparing).enter_context(_turn(replay, path))
            if session.chain(path, writes).edited_from:
                raise in_step(task.name, _other_data(path, "has changed since the run's last step"))
        note = _Start(replay, task, begun).note
        note()
        # A function's calls may come to other datasets.
        run.subscribe(lambda record: note() if record["type"] == "step-start" else None)
        if task.has_patterns():
            task.neighbours = _Neighbours(replay, task)
        # Readers need each other out of the way only while the right version is put on disk.
        run.subscribe(lambda record: preparing.close() if record["type"] == "step-start" else None)
        yield


class _Start:
    """When a task began, and each dataset as it first found it: where another try starts from."""

    def __init__(self, replay: Replay, task: Task, earlier: Record) -> None:
        self._replay, self._name, self._lock = replay, task.name, threading.Lock()
        journal = replay.run.journal
        self._time = os.stat(journal.path).st_mtime if journal else time.time()
        self._chains: dict[str, Record] = earlier.get("chains", {})
        self._is_saved = False

    def note(self) -> None:
        with self._lock:
            chains = self._replay.chain_states() | self._chains
            if not self._is_saved or len(chains) > len(self._chains):
                record = {"chains": chains, "time": self._time}
                self._replay.submission.save("begun", self._name, record)
            self._chains, self._is_saved = chains, True


def _other_data(path: str, problem: str) -> RerunError:
    return RerunError(
        f"on {os.uname().nodename}, {path} {problem}, so it was not touched. Keep the data on a"
        " file system that all nodes share, and submit again with --resume"
    )


def _refuse_other_files(replay: Replay, task: Task) -> None:
    """The same name on a node's own disk is other data."""
    start = replay.start
    for access in task.accesses:
        place, name = os.path.split(access.path)
        is_claimed = name in start["claims"].get(place, ()) and place not in start["read_only"]
        if is_claimed and not replay.session.holdings.claims.is_published(place):
            raise in_step(task.name, _other_data(access.path, "is not what the run has claimed"))
        if (seen := start["files"].get(access.path)) and seen != glimpse(access.path):
            # An earlier step may write a file without declaring it.
            if not replay.submission.was_written_by_a_job(access.path):
                problem = "is not as it was at submission"
                raise in_step(task.name, _other_data(access.path, problem))


def glimpse(path: str) -> list[int] | None:
    """What any host that shares the file sees of it."""
    if not os.path.isfile(path):
        return None
    return [(status := os.stat(path)).st_size, int(status.st_mtime)]


@contextmanager
def _turn(replay: Replay, at: str) -> Iterator[None]:
    """Keep the run's other jobs away from a step, or from a dataset's ledger."""
    place = os.path.abspath(f"{replay.submission.directory}/turns/{file_name(at)}")
    os.makedirs(place, exist_ok=True)
    address = {**replay.start["owner"][-1], "job": (job := replay.launcher.own_job())}
    owner = Owner.this_process()._replace(address=address)
    claims = Claims(str(job), at, replay.run.workspace, owner)
    try:
        while claims.take({place: {"turn": True}}):
            time.sleep(0.05 + os.urandom(1)[0] / 1000)
            replay.run.interrupts.check()
        claims.recovered()
        yield
    finally:
        claims.release()


class _Neighbours(list[Task]):
    """The tasks with patterns that other jobs have run meanwhile, as of when it is asked."""

    def __init__(self, replay: Replay, task: Task) -> None:
        self._submission = submission = replay.submission
        over = submission.names("results")
        tasks = (each for each in replay.plan.tasks() if each is not task and each.has_patterns())
        self._possible = [each for each in tasks if file_name(each.name) not in over]

    def __iter__(self) -> Iterator[Any]:
        begun = self._submission.names("begun")
        return (task for task in self._possible if file_name(task.name) in begun)
