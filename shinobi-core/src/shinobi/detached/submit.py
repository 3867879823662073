"""Handing a recipe to a scheduler."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from shinobi.backends import PairedBackend
from shinobi.backends.waiting import finish
from shinobi.clusters import CommandError, Script, ask
from shinobi.detached.control import Control
from shinobi.detached.replay import Replay
from shinobi.detached.sources import Sources
from shinobi.detached.submission import Order, Submission
from shinobi.detached.worker import glimpse
from shinobi.engine.api import Target, open_data, run_within
from shinobi.engine.jobs import job_for, needs_only_a_program
from shinobi.engine.pipeline import perform
from shinobi.engine.preflight import check_tool, one_of_each_kind
from shinobi.exceptions import RecipeNotOffloadableError, ShinobiError, in_step
from shinobi.offloading import obstacles
from shinobi.plan import Mode
from shinobi.rerun.holdings import sweep_containers
from shinobi.store import durable
from shinobi.store.handles import Handle
from shinobi.store.owner import Owner
from shinobi.store.runs import file_name, new_run_id


class Submitted(NamedTuple):
    """Each script with its path and its job's id, and the first step that is linked later."""

    run: str
    handle: str | None
    scripts: list[tuple[str, Script, str]]
    later: str | None


def preview(target: Target, order: Order) -> Submitted:
    """Write the scripts, in place of the last preview's. Nothing is claimed or asked."""
    submission = Submission(f"preview-{file_name(target.name)}")
    replay = _checked(Replay(submission, order, target, None, dry=True), target)
    durable.remove(submission.directory)
    submission.create()
    replay.begin(quiet=True)
    control = Control(replay, preview=True)
    control.advance({})
    return _submitted(submission, None, control)


def submit(target: Target, order: Order, sources: Sources) -> Submitted:
    """Claim the data, reuse what stands, and submit the rest."""
    submission = Submission(new_run_id())
    replay = _checked(Replay(submission, order, target, None), target)
    replay.launcher.check()
    _check_tools(replay)
    run, session, site = replay.run, replay.session, replay.launcher.site
    sweep_containers(run.workspace)
    _freeze(replay, sources)
    address = {**site.address, "handed_over": os.path.abspath(submission.handed_over)}
    session.holdings.owner = owner = Owner.this_process()._replace(address=address)
    with run.recording(target.name, False, order.origin, owner), _taking_back(replay):
        open_data(replay.call, replay.make_plan, order.inputs)
        run.start_time()
        run.recorder.planned(replay.plan)
        replay.begin(quiet=False)
        _reuse(replay)
        submission.save("", "start", replay.describe_start(owner) | {"files": _files(replay)})
        control = Control(replay)
        is_over = not control.advance({})
        handle = Handle(run.id, target.name, order.engine).write()
        run.detached = True
    if is_over:
        control.conclude()
    else:
        Path(submission.handed_over).touch()
    return _submitted(submission, handle, control)


def _submitted(submission: Submission, handle: str | None, control: Control) -> Submitted:
    later = control.stage and control.stage.unsettled
    return Submitted(submission.run, handle, control.written, later.name if later else None)


def _checked(replay: Replay, target: Target) -> Replay:
    call, problems = replay.call, list(obstacles(target, worker=True))
    for task in one_of_each_kind(replay.plan, call):
        backend = replay.run.backend(name := call.backend_name(task))
        if isinstance(backend, PairedBackend) and not backend.launcher.local:
            problems.append(f"step {task.name!r} runs on {name}; drop that backend")
    if problems:
        raise RecipeNotOffloadableError.of(target.name, problems)
    replay.launcher.review([task.name for task in replay.plan.tasks()])
    return replay


def _check_tools(replay: Replay) -> None:
    """This also fetches images, which the nodes may have no way to do."""
    call = replay.call
    for task in one_of_each_kind(replay.plan, call):
        try:
            check_tool(call, task)
        except ShinobiError as error:
            backend = replay.run.backend(call.backend_name(task))
            if not needs_only_a_program(backend, job_for(call, task, [])):
                raise in_step(task.name, error) from None
            if not replay.launcher.software():
                replay.run.warn(f"step {task.name!r} will fail, unless the nodes differ: {error}")


def _freeze(replay: Replay, sources: Sources) -> None:
    """And load the copy once, as each job will, so that no job waits in a queue just to fail."""
    submission = replay.submission
    submission.create()
    try:
        submission.freeze(sources, replay.order)
        submission.save("", "shape", {"shape": replay.shape()})
        ask([sys.executable, "-Pm", "shinobi.cli.job", submission.run], timeout=None)
    except BaseException as error:
        durable.remove(submission.directory)
        if isinstance(error, CommandError):
            problem = str(error).removeprefix("Error: ")
            raise RecipeNotOffloadableError.of(replay.session.target, [problem]) from None
        raise


@contextmanager
def _taking_back(replay: Replay) -> Iterator[None]:
    """If the submission can't be completed, none of it stays."""
    try:
        yield
    except BaseException:
        Path(replay.submission.cancelled).touch()
        has_jobs = replay.submission.ledger(writable=False).sections["count"]
        if has_jobs:
            replay.launcher.site.end_all()
            # They may have begun, so the claims stay, as those of a dead run.
            Path(replay.submission.handed_over).touch()
        else:
            replay.session.close(complete=False)
            durable.remove(replay.submission.directory)
        raise


def _reuse(replay: Replay) -> None:
    """A step that can be reused needs no job."""
    session, ready = replay.session, replay.progress.ready
    session.selection.only_reuses = True
    while ready and session.rewinds:
        task, before = ready.pop(0), (set(session.vouched), set(session.put_back))
        if result := finish(perform(replay.call, task, run_within)):
            replay.submission.save("results", task.name, replay.result_of(task, result, *before))
            replay.progress.finish(task, result)
    session.selection.only_reuses = False
    session.close_records()


def _files(replay: Replay) -> dict[str, list[int]]:
    """The input files that no step is to write."""
    accesses = [access for task in replay.plan.tasks() for access in task.accesses if access.path]
    written = {access.path for access in accesses if access.mode not in (Mode.READ, Mode.USE)}
    paths = {access.path for access in accesses if access.needed} - written
    records = {replay.session.records(task) for task in replay.plan.tasks()}
    made = {replay.session.absolute(path) for each in records for path in each.products()}
    inputs = (path for path in paths - made if not replay.session.dataset_around(path))
    return {path: seen for path in inputs if (seen := glimpse(path))}
