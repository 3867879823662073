"""What a script of `ninja compile` runs: `python -m shinobi.cli.job RUN SCRIPT INDEX`."""

import os
import pickle
import sys
import time
from importlib import import_module

import click

from shinobi.backends.sites import site_at
from shinobi.cli.errors import reporting_errors
from shinobi.cli.targets import load_target
from shinobi.clusters import patiently
from shinobi.detached.control import Control
from shinobi.detached.replay import Replay
from shinobi.detached.submission import Order, Submission
from shinobi.detached.worker import work
from shinobi.exceptions import BackendError, RerunError
from shinobi.plan.hazards import by_position
from shinobi.store import durable
from shinobi.store.journal import line_of
from shinobi.store.owner import Owner
from shinobi.store.runs import end_run, journal_path

_PAUSE = 10


def _thawed(submission: Submission, part: str) -> Replay:
    if not submission.is_open():
        raise RerunError(
            f"{os.uname().nodename} sees no submitted run in {submission.directory}. Use ninja"
            " compile --submit, in a directory that the nodes share"
        )
    sources, origin, pickled = submission.thaw()
    file, _, attribute = origin.rpartition(":")
    names = [name for name, path in sources.modules.items() if path == os.path.realpath(file)]
    with sources.thawing():
        target = getattr(import_module(names[0]), attribute) if names else load_target(origin)
        order: Order = pickle.loads(pickled)
    settings = order.settings
    settings.log.stream = False
    # A tag means what it did at submission, and a node may not reach its registry.
    if settings.backend.images.pull == "newer":
        settings.backend.images.pull = "missing"
    replay = Replay(submission, order, target, part)
    replay.refuse_another_shape()
    return replay


def main(run: str, script: str = "", index: str = "0") -> None:
    """With no `script`, only see that the run can be loaded."""
    submission = Submission(run)
    if os.path.exists(submission.cancelled):
        raise RerunError(f"run {run} was cancelled")
    tasks = submission.load("jobs", script).get("tasks") if script else None
    job = tasks[int(index)] if tasks else None
    try:
        replay = _thawed(submission, job["name"] if job else "control")
        if not script:
            return
        with replay.run.recording(replay.session.target, narrate=job is not None):
            replay.join()
            if job:
                work(replay, job["name"], job)
            else:
                _control(Control(replay, int(script)), replay)
    except Exception as error:
        if script and not job and submission.is_open():
            _abandon(submission, f"a job can't go on with the recipe: {error}")
        raise


def _abandon(submission: Submission, problem: str) -> None:
    """End the run without its plan, as `ninja cancel` would, once no other job is left."""
    from shinobi.cli.workspace import all_claims, recover_from

    run = submission.run
    site = site_at(Owner(*submission.load("", "start")["owner"]).address or {})
    while len(patiently(site.live, _PAUSE)) > 1:
        time.sleep(_PAUSE)
    outcome = {"type": "outcome", "outputs": {}, "problem": problem}
    durable.make_directory(os.path.dirname(part := os.path.abspath(journal_path(run, "end"))))
    durable.replace(part, line_of(outcome))
    for claim in all_claims():
        if claim.run == run:
            claim._replace(released=True).publish()
    with click.Context(click.Command("job"), obj={}):
        recover_from(run)
    end_run(run, "failed")
    submission.tidy()


def _control(control: Control, replay: Replay) -> None:
    if control.is_superseded():
        return
    # Asked first, so that a job which ends meanwhile is either live or has its result.
    live = control.live()
    replay.begin(quiet=False)
    replay.catch_up()
    try:
        if control.advance(live):
            return
    except BackendError as error:
        control.wait()
        replay.progress.ready[:], replay.open = sorted(replay.open, key=by_position), []
        replay.catch_up()
        control.conclude(error)
    else:
        control.conclude()


if __name__ == "__main__":
    sys.exit(reporting_errors(lambda: main(*sys.argv[1:])))
