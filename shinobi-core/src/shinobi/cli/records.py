"""`ninja runs` and `ninja logs`."""

import os
import shutil
import sys
import time
from collections.abc import Sequence

import click

from shinobi.builtin.console import format_duration
from shinobi.exceptions import unknown
from shinobi.store.history import read_run
from shinobi.store.journal import StoreError
from shinobi.store.runs import RunRecord, find_run, log_path, run_ids


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """In columns. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else format_duration(seconds)


@click.command()
@click.option(
    "-n", "limit", type=click.IntRange(1), default=20, help="How many.", show_default=True
)
def runs(limit: int) -> None:
    """List the runs made in this directory, newest first."""
    rows = [
        (
            run.id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
            run.target,
            run.status,
            _duration(run.seconds),
        )
        for run in map(RunRecord.read, run_ids()[:limit])
    ]
    if rows:
        print_table([("RUN", "STARTED", "TARGET", "STATUS", "TOOK"), *rows])
    else:
        click.echo(f"No run is recorded in {os.getcwd()}.")


@click.command()
@click.argument("run", required=False)
@click.argument("step", required=False)
def logs(run: str | None, step: str | None) -> None:
    """Show the log of STEP, or list the steps.

    RUN is the beginning or end of a run's id, and the newest run if it is left out.
    """
    if run and not step:
        is_step = any(each.name == run for each in read_run(find_run(None)).steps())
        if is_step or not any(run in each for each in run_ids()):
            run, step = None, run
    record = find_run(run)
    steps = {each.name: each for each in read_run(record).steps()}
    if step is None:
        click.echo(f"{record.id}: {record.target}, {record.status}")
        rows = [(s.name, s.status, _duration(s.seconds), s.problem or "") for s in steps.values()]
        print_table([("STEP", "STATUS", "TOOK", ""), *rows])
    elif step not in steps:
        raise StoreError(unknown("step", step, steps, f"in run {record.id}"))
    elif not os.path.exists(path := log_path(record.id, step)):
        raise StoreError(f"step {step!r} has no log: {steps[step].problem or steps[step].status}")
    else:
        with open(path, "rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
