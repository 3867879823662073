"""`ninja why`."""

import json
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click

from shinobi.builtin.display.screen import Line, Screen
from shinobi.cli.records import json_option, print_json
from shinobi.cli.show import assignments, labelled
from shinobi.store import words
from shinobi.store.history import History, Step, read_run
from shinobi.store.journal import StoreError
from shinobi.store.runs import RunRecord, find_run, journal_paths, run_ids

_MOST_EARLIER = 1000


class Source(NamedTuple):
    """A step that left a version of a path."""

    run: RunRecord
    step: Step
    version: str


@click.command()
@click.argument("path")
@json_option
def why(path: str, as_json: bool) -> None:
    """Say which step made PATH as it is now, with what command, and from what."""
    find_run(None)
    sources = _Sources()
    key = next((key for key in _keys(path) if sources.latest(key)), None)
    if key is None or (latest := sources.latest(key)) is None:
        absent = "" if os.path.lexists(path) else ", which doesn't exist"
        raise StoreError(
            f"no run recorded in {os.getcwd()} made or changed {path}{absent};"
            " a step's products are known only if it declares them"
        )
    version = _version_on_disk(key)
    found = (sources.latest(key, version) if version else None) or latest
    if version == found.version:
        state = "as it was left"
    elif remote := sources.history(found.run.id).remote:
        state = f"on {remote}"
    elif not os.path.lexists(key):
        state = "deleted since"
    else:
        state = "changed since" if found.version else "unknown"
    inputs = {p: sources.latest(p, v, before=found) for p, v in found.step.read.items() if p != key}
    earlier = list(sources.before(key, found))
    if not as_json:
        Screen(sys.stdout).print(_lines(key, state, found, inputs, earlier))
        return
    answer = {"path": key, "state": state, **found._asdict()}
    answer["inputs"] = [{"path": name, "made_by": _names(by)} for name, by in inputs.items()]
    print_json(answer | {"earlier": [_names(each) for each in earlier]})


def _keys(path: str) -> Iterator[str]:
    """How a record may name `path`: as the link that it is, or as a directory that it is in."""
    parent, name = os.path.split(os.path.abspath(path))
    real = Path(os.path.realpath(path))
    for each in dict.fromkeys([Path(os.path.realpath(parent), name), real, *real.parents]):
        if not Path.cwd().is_relative_to(each):
            yield str(each).removeprefix(f"{os.getcwd()}/")


def _version_on_disk(key: str) -> str:
    from shinobi.store.dataset import directory_of
    from shinobi.store.fingerprints import OTHER, Entry, digest, scan, tree_from
    from shinobi.store.ledger import Ledger

    if os.path.islink(path := os.path.abspath(key)):
        return digest({"": Entry(OTHER, os.readlink(path), 0, 0, 0, 0, 0)})
    # The ledger knows the content of a dataset's files, so they aren't read again.
    state = Ledger(f"{directory_of(path)}/ledger", writable=False).sections["state"]
    return digest(scan(path, tree_from(state.get("tree", {}))))


class _Sources:
    """Searches the journals, newest first, and parses only those that name the path."""

    def __init__(self) -> None:
        self._runs = run_ids()
        self._of = cache(self._written_in)
        self.history = cache(lambda run: read_run(RunRecord.read(run)))

    def _written_in(self, run: str, key: str) -> list[Source]:
        needle = json.dumps(key)[1:].encode()
        if not any(needle in Path(file).read_bytes() for file in journal_paths(run)):
            return []
        history: History = self.history(run)
        wrote = ((step, (step.made | step.changed).get(key)) for step in history.steps())
        found = [Source(history.run, s, v) for s, v in wrote if v is not None and s.status == "ok"]
        # A function has the credit for what its calls wrote, too.
        called = {(outer, s.version) for s in found for outer in _callers(s.step, history)}
        own = (source for source in found if (source.step.name, source.version) not in called)
        return sorted(own, key=lambda source: -(source.step.ended or 0))

    def latest(
        self, key: str, version: str | None = None, before: Source | None = None
    ) -> Source | None:
        """The last step that wrote the path, or that version of it."""
        for run in (run for run in self._runs if not before or run <= before.run.id):
            for source in self._of(run, key):
                is_later = before and source.run == before.run and not _precedes(source, before)
                if version in (None, source.version) and not is_later:
                    return source
        return None

    def before(self, key: str, source: Source | None) -> Iterator[Source]:
        """The steps whose changes in place led to that version, latest first."""
        for _ in range(_MOST_EARLIER):
            if source is None or key not in source.step.changed or key not in source.step.read:
                return
            if source := self.latest(key, source.step.read[key], before=source):
                yield source


def _precedes(one: Source, other: Source) -> bool:
    return (one.step.ended or 0) < (other.step.ended or 0)


def _callers(step: Step, history: History) -> Iterator[str]:
    while step.parent in history.nodes:
        step = history.nodes[step.parent]
        yield step.name


def _names(source: Source | None) -> dict[str, str] | None:
    return {"run": source.run.id, "step": source.step.name} if source else None


def _lines(
    key: str, state: str, found: Source, inputs: dict[str, Source | None], earlier: list[Source]
) -> list[Line]:
    def credit(source: Source) -> str:
        return source.step.name + f" in run {source.run.id}" * (source.run != found.run)

    step, run = found.step, found.run
    verb = "last changed" if key in step.changed else "made"
    when = words.format_time(step.ended or run.started)
    read = [f"{path}, from {credit(by)}" if by else path for path, by in inputs.items()]
    warning = {"changed since": "It has been changed since.", "deleted since": "It is gone now."}
    remark = f"It is {state}." if state.startswith("on ") else warning.get(state)
    return [
        [(key, "bold"), (f" was {verb} by step ", ""), (step.name, "bold")],
        *labelled("run", f"{run.id} of {run.target}, {when}"),
        *labelled("tool", words.tool(step.tool)),
        *labelled("command", words.call(step.command)),
        *labelled("parameters", assignments(step.parameters)),
        *labelled("inputs", read),
        *labelled("before that", [credit(source) for source in earlier]),
        *labelled("log", step.log),
        *([[(remark, "yellow")]] if remark else []),
    ]
