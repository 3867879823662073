"""`ninja diff`."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import click

from shinobi.builtin.display.screen import Line, Screen
from shinobi.cli.records import json_option, print_json, table
from shinobi.exceptions import shortlist
from shinobi.store import words
from shinobi.store.fingerprints import SMALL_FILE, SMALL_TOTAL, listing
from shinobi.store.history import History, Step, read_run
from shinobi.store.journal import StoreError
from shinobi.store.runs import RUN_ID, RunRecord, earlier_runs, find_run

_DONE = ("ok", "cached")
# A time is worth showing if it moved by this many seconds, and by this share.
_SECONDS, _SHARE = 1.0, 0.1


class Change(NamedTuple):
    """One difference. `step` is None for the run as a whole, and so is a value that was unset."""

    step: str | None
    kind: str
    name: str
    first: Any
    second: Any
    is_certain: bool = True


@click.command()
@click.argument("first", required=False)
@click.argument("second", required=False)
@json_option
def diff(first: str | None, second: str | None, as_json: bool) -> None:
    """Compare two runs: their steps' parameters, tools, inputs, outputs and times.

    SECOND is the newest run if it is left out, and FIRST the run of that target before it.
    """
    new = find_run(second)
    old = find_run(first) if first else next(earlier_runs(new), None)
    if old is None:
        raise StoreError(f"{new.target} has run only once here; name two runs, from ninja runs")
    if old.id == new.id:
        raise StoreError(f"both are run {new.id}; name another, from ninja runs")
    changes = list(_without_guesses(_compare(read_run(old), read_run(new))))
    if as_json:
        print_json({"first": old, "second": new, "changes": changes})
        return
    screen = Screen(sys.stdout)
    heading = ("", "RUN", "STARTED", "TARGET", "STATUS", "TOOK")
    screen.print([*table(screen, heading, [_run("-", old), _run("+", new)], ["TOOK"]), []])
    lines = list(_lines([change for change in changes if _is_notable(change)]))
    screen.print(lines or [[("They don't differ.", "")]])


def _compare(old: History, new: History) -> Iterator[Change]:
    # The first journals have no graph, and of a step only its command, state and time.
    is_full = all(step.kind for history in (old, new) for step in history.steps()[:1])
    if is_full:
        yield from _between(None, "input", old.inputs, new.inputs)
    if is_full and old.run.status == new.run.status == "ok":
        yield from _between(None, "output", old.outputs, new.outputs)
    before, after = ({step.name: step for step in history.steps()} for history in (old, new))
    for name in after | before:
        if name in before and name in after:
            yield from _of_step(before[name], after[name], is_full)
        else:
            first, second = (run[name].status if name in run else None for run in (before, after))
            yield Change(name, "status", "", first, second)


def _of_step(old: Step, new: Step, is_full: bool) -> Iterator[Change]:
    name, are_done = new.name, old.status in _DONE and new.status in _DONE
    if old.status != new.status:
        yield Change(name, "status", "", old.status, new.status)
    if not all(step.starts or step.status in (*_DONE, "failed") for step in (old, new)):
        return
    parameters = list(_between(name, "parameter", old.parameters, new.parameters)) * is_full
    yield from parameters
    if not parameters and _is_another_command(old.command, new.command):
        yield Change(name, "command", "", old.command, new.command)
    if is_full:
        yield from _between(name, "tool", _tool(old), _tool(new))
    if is_full and are_done:
        yield from _between(name, "read", old.read, new.read)
        yield from _between(name, "output", old.outputs, new.outputs)
        yield from _between(name, "wrote", old.made | old.changed, new.made | new.changed)
    if old.status == new.status == "ok":
        used = ({"seconds": s.seconds, **(s.used._asdict() if s.used else {})} for s in (old, new))
        yield from _between(name, "used", *used)


def _is_another_command(old: str | None, new: str | None) -> bool:
    """A sandbox is named for its run, and the paths of a command that runs in one are absolute."""
    if not (old and new) or old.startswith("cd ") != new.startswith("cd "):
        return False
    return RUN_ID.sub("", old) != RUN_ID.sub("", new) if old.startswith("cd ") else old != new


def _tool(step: Step) -> dict[str, Any]:
    fields = step.tool._asdict() if step.tool else {}
    # Of one image's id, docker gives the kind and podman doesn't.
    identity = (fields.get("identity") or "").removeprefix("sha256:")
    return fields | {"identity": identity or None, "code": step.code}


def _without_guesses(changes: Iterable[Change]) -> Iterator[Change]:
    """Large files are known by their times, so another version may have the same content."""

    @cache
    def is_large(path: str) -> bool:
        sizes = [0]
        with suppress(OSError):
            sizes += [entry.size for entry in listing(os.path.abspath(path)).values()]
        return max(sizes) > SMALL_FILE or sum(sizes) > SMALL_TOTAL

    for change in changes:
        is_path = change.kind in ("read", "wrote") and change.first and change.second
        yield change._replace(is_certain=False) if is_path and is_large(change.name) else change


def _between(
    step: str | None, kind: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[Change]:
    for name in {**new, **old}:
        if old.get(name) != new.get(name):
            yield Change(step, kind, name, old.get(name), new.get(name))


def _is_notable(change: Change) -> bool:
    if change.kind == "status":
        return {change.first, change.second} != set(_DONE)
    if change.kind != "used":
        return True
    if change.first is None or change.second is None or change.name == "cpu_seconds":
        return False
    least = _SECONDS if change.name == "seconds" else 64 << 20
    return bool(abs(change.first - change.second) >= max(least, _SHARE * change.first))


def _run(mark: str, run: RunRecord) -> Line:
    return [(mark, "red" if mark == "-" else "green"), *words.run_row(run)]


def _lines(changes: list[Change]) -> Iterator[Line]:
    by_step: dict[str | None, list[Change]] = {}
    for change in changes:
        by_step.setdefault(change.step, []).append(change)
    for step, own in by_step.items():
        yield [(step or "(the run)", "bold")]
        for change in (change for change in own if change.kind not in ("read", "wrote")):
            label, first, second = _put(change)
            name = [(f"{change.name}: ", "")] * (bool(change.name) and change.kind != "used")
            yield [
                (f"  {label:<10} ", "dim"),
                *name,
                (first, "red"),
                (" -> ", ""),
                (second, "green"),
            ]
        for kind in ("read", "wrote"):
            if paths := [_path(change) for change in own if change.kind == kind]:
                yield [(f"  {kind:<10} ", "dim"), (shortlist(paths, 6), "")]


def _put(change: Change) -> tuple[str, str, str]:
    """A label, and the two values."""
    if change.kind != "used":
        nothing = "absent" if change.kind == "status" else "unset"
        first, second = (nothing if v is None else words.format_value(v) for v in change[3:5])
        return change.kind, first, second
    if change.name == "seconds":
        return "took", words.format_duration(change.first), words.format_duration(change.second)
    from shinobi.resources import format_size

    return "memory", format_size(change.first), format_size(change.second)


def _path(change: Change) -> str:
    how = "differs" if change.first and change.second else "new" if change.second else "no more"
    return f"{change.name} ({how if change.is_certain else 'rewritten; too large to compare'})"
