"""`ninja status` and `ninja cancel`."""

import os
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click

from shinobi.backends.sites import site_at
from shinobi.builtin.display.screen import Screen
from shinobi.cli.records import json_option, print_json
from shinobi.cli.show import as_plain, print_run, watch
from shinobi.echo import say
from shinobi.exceptions import BackendError, RerunError
from shinobi.store import STORE
from shinobi.store.handles import Handle, handle_path
from shinobi.store.history import UNFINISHED, History, read_run
from shinobi.store.ledger import Ledger
from shinobi.store.runs import RunRecord, end_run, find_run, owner_of, submission_directory


def _find(name: str | None) -> RunRecord:
    """By its handle's file, its recipe's name, or its id. Goes to its workspace."""
    path = name if name and name.endswith(".json") else handle_path(name or "")
    if not name or not (path == name or os.path.isfile(path)):
        return find_run(name)
    handle = Handle.read(path)
    # A copy of the file says nothing of where its workspace is.
    if (store := Path(path).resolve().parent.parent).name == STORE:
        os.chdir(store.parent)
    return find_run(handle.run)


@click.command()
@click.argument("handle", required=False)
@click.option("--watch", "-w", "watches", is_flag=True, help="Wait for the end; exit 1 unless ok.")
@json_option
def status(handle: str | None, watches: bool, as_json: bool) -> int:
    """Show how far a detached run has come.

    HANDLE is .shinobi/RECIPE/handle.json, a recipe's name or a run's id; else the newest run.
    """
    history, screen = read_run(_find(handle)), Screen(sys.stdout)
    if watches:
        watch(history, Screen(sys.stderr) if as_json else screen)
        history = read_run(RunRecord.read(history.run.id))
    jobs, run = _ask_for_jobs(history), history.run
    if run.status == "killed" and os.path.isdir(f"{submission_directory(run.id)}/output"):
        from shinobi.detached.submission import Submission

        history.problem = f"its last job didn't end the run; {Submission(run.id).last_words()}"
    if as_json:
        print_json(as_plain(history) | {"jobs": jobs})
    else:
        print_run(history, screen)
        states = ", ".join(f"{count} {state}" for state, count in Counter(jobs.values()).items())
        screen.print([[], [(f"jobs: {states}", "")]] if states else [])
    return int(watches and history.run.status != "ok")


def _ask_for_jobs(history: History) -> dict[str, str]:
    """The state of each live job. Steps that have yet to end get their jobs' ids."""
    run, owner = history.run, owner_of(history.run.id)
    if not (owner and owner.address and run.status == "running"):
        return {}
    try:
        live = dict(site_at(owner.address).live())
    except BackendError as error:
        say(f"warning: its jobs can't be seen, so this may be out of date: {error}")
        return {}
    placed = Ledger(f"{submission_directory(run.id)}/ledger", False).sections["jobs"]
    for step in history.steps():
        if step.name in placed and step.status in UNFINISHED:
            step.job = placed[step.name][0]
    return live


@click.command()
@click.argument("handle", required=False)
def cancel(handle: str | None) -> None:
    """Stop a run, and roll back the steps that were running. --resume goes on from there.

    HANDLE is as for ninja status.
    """
    run = _find(handle)
    if run.status != "running" or not (owner := owner_of(run.id)):
        raise RerunError(f"run {run.id} is not running; it is {run.status}")
    click.echo(f"Stopping run {run.id} of {run.target!r}.")
    if owner.address:
        with suppress(FileNotFoundError):
            Path(submission_directory(run.id), "cancelled").touch()
        submitter = owner._replace(address=None)
        is_submitting = not os.path.exists(owner.address["handed_over"])
        if is_submitting and submitter.is_visible() and not submitter.is_dead():
            os.kill(owner.pid, signal.SIGTERM)
        else:
            site_at(owner.address).end_all()
    elif owner.is_visible():
        os.kill(owner.pid, signal.SIGTERM)
    else:
        raise RerunError(f"it is {owner.describe()}; run this there")
    while (status := RunRecord.read(run.id).status) == "running":
        time.sleep(0.2)
    if status == "killed":
        from shinobi.cli.workspace import recover_from

        recover_from(run.id)
        end_run(run.id, "interrupted")
    click.echo("It has stopped.")
