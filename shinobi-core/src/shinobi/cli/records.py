"""`ninja runs` and `ninja logs`, and what the commands that look back at runs share."""

import json
import os
import shutil
import sys
from codecs import getincrementaldecoder
from collections.abc import Iterable, Sequence
from typing import Any

import click

from shinobi.builtin.display.screen import Line, Screen
from shinobi.echo import echo, end_line, say, without_escapes
from shinobi.exceptions import unknown
from shinobi.store import words
from shinobi.store.history import UNFINISHED, History, Step, following, origin_of, read_run
from shinobi.store.journal import StoreError
from shinobi.store.runs import RunRecord, find_run, run_ids

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
_BLOCK = 1 << 20


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """In columns. The first row is the heading."""
    screen = Screen(sys.stdout)
    screen.print(table(screen, rows[0], [[(text, "") for text in row] for row in rows[1:]]))


def table(
    screen: Screen, heading: Sequence[str], rows: Iterable[Line], right: Sequence[str] = ()
) -> list[Line]:
    """`right` names the columns of figures. An empty column is left out."""
    places = [heading.index(name) for name in right]
    return screen.table([[(name, "dim") for name in heading], *rows], places)


def print_json(value: Any) -> None:
    """With an object for each named tuple and each step."""
    click.echo(json.dumps(_as_objects(value), indent=1))


def _as_objects(value: Any) -> Any:
    if isinstance(value, Step) or hasattr(value, "_asdict"):
        value = vars(value) if isinstance(value, Step) else value._asdict()
    if isinstance(value, dict):
        return {name: _as_objects(each) for name, each in value.items()}
    return [_as_objects(each) for each in value] if isinstance(value, list | tuple) else value


def chosen(run: str | None, step: str | None) -> tuple[History, Step | None]:
    """What the arguments [RUN] [STEP] mean. One alone may be either."""
    history = None
    if run and not step:
        history = read_run(find_run(None))
        is_run = any(each.startswith(run) or each.endswith(run) for each in run_ids())
        if run in history.nodes or not (is_run or run[:8].isdigit()):
            step = run
        else:
            history = None
    history = history or read_run(find_run(run))
    if step is None:
        return history, None
    steps = {each.name: each for each in history.steps()}
    if step not in steps:
        raise StoreError(unknown("step", step, steps, f"in run {history.run.id}"))
    return history, steps[step]


@click.command()
@click.option(
    "-n", "limit", type=click.IntRange(1), default=20, help="How many.", show_default=True
)
@json_option
def runs(limit: int, as_json: bool) -> None:
    """List the runs made in this directory, newest first."""
    found, screen = [RunRecord.read(run) for run in run_ids()[:limit]], Screen(sys.stdout)
    rows = [words.run_row(run) for run in found]
    if as_json:
        print_json(found)
    elif rows:
        screen.print(table(screen, ("RUN", "STARTED", "TARGET", "STATUS", "TOOK"), rows, ["TOOK"]))
    else:
        click.echo(f"No run is recorded in {os.getcwd()}.")


@click.command()
@click.argument("run", required=False)
@click.argument("step", required=False)
@click.option(
    "--follow", "-f", is_flag=True, help="Go on as it is written. Without STEP, all logs."
)
@json_option
def logs(run: str | None, step: str | None, follow: bool, as_json: bool) -> None:
    """Show the log of STEP, or list the steps.

    RUN is the beginning or end of a run's id, and the newest run if it is left out.
    """
    if follow and as_json:
        raise click.UsageError("--follow prints logs as they are; leave out --json")
    history, found = chosen(run, step)
    if found is None and follow:
        _follow_all(history.run)
    elif found is None:
        _list_logs(history, as_json)
    elif follow and found.status in UNFINISHED:
        _follow_one(history.run, found.name)
    elif as_json:
        with open(path := _log_of(history, found), encoding="utf-8", errors="replace") as text:
            print_json(
                {"run": history.run.id, "step": found.name, "log": path, "text": text.read()}
            )
    else:
        _Reader(_log_of(history, found)).copy()


def _list_logs(history: History, as_json: bool) -> None:
    run, screen = history.run, Screen(sys.stdout)
    steps = [step for step in history.steps() if step.status not in ("waiting", "not run")]
    if as_json:
        fields = ("name", "status", "seconds", "problem", "log")
        print_json([{name: getattr(step, name) for name in fields} for step in steps])
        return
    rows = (
        [
            (s.name, ""),
            words.state(s.status),
            (words.format_duration(s.seconds), ""),
            (s.problem or "", ""),
        ]
        for s in steps
    )
    screen.print([[(f"{run.id}: {run.target}, ", ""), words.state(run.status)]])
    screen.print(table(screen, ("STEP", "STATUS", "TOOK", ""), rows, ["TOOK"]), cut=True)


def _log_of(history: History, step: Step) -> str:
    """For a cached step, that of the run which did the work."""
    if step.status == "cached" and (origin := origin_of(history, step)):
        say(f"step {step.name!r} was cached; this is its log from run {origin.run.id}")
        step = origin.nodes[step.name]
    if step.log is None:
        raise StoreError(f"step {step.name!r} has no log: {step.problem or step.status}")
    if not os.path.exists(step.log):
        raise StoreError(f"the log of step {step.name!r} is gone: {step.log}")
    return step.log


class _Reader:
    """Copies a log, and each time after that what has been added."""

    def __init__(self, path: str, label: str | None = None) -> None:
        self._path, self._label, self._place = path, label, 0
        self._decoder = getincrementaldecoder("utf-8")(errors="replace")

    def copy(self) -> None:
        if not os.path.exists(self._path):
            return
        # Opened anew each time, since NFS shows what another host wrote only then.
        with open(self._path, "rb") as file:
            file.seek(self._place)
            if self._label is None and not sys.stdout.isatty():
                shutil.copyfileobj(file, sys.stdout.buffer)
            while text := self._decoder.decode(file.read(_BLOCK)):
                if self._label is None:
                    sys.stdout.write(without_escapes(text))
                else:
                    echo(self._label, "stdout", text)
            self._place = file.tell()
        sys.stdout.flush()


def _follow_one(run: RunRecord, name: str) -> None:
    reader = None
    for history in following(run):
        if (step := history.nodes.get(name)) is None:
            raise StoreError(f"step {name!r} is no longer in the plan; see ninja show")
        if step.log:
            reader = reader or _Reader(step.log)
            reader.copy()
        if step.status not in UNFINISHED:
            return None if reader else _Reader(_log_of(history, step)).copy()
    return None


def _follow_all(run: RunRecord) -> None:
    readers: dict[str, _Reader] = {}
    complete = set()
    for history in following(run):
        for step in sorted(history.steps(), key=lambda step: step.started or 0):
            if step.log and (step.name, step.starts) not in complete:
                readers.setdefault(step.name, _Reader(step.log, step.name)).copy()
                if step.status not in UNFINISHED:
                    complete.add((step.name, step.starts))
    end_line()
