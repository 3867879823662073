"""`ninja show`."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

import click

from shinobi.builtin.display.screen import Line, Screen
from shinobi.cli.records import chosen, json_option, print_json, table
from shinobi.exceptions import shortlist
from shinobi.store import words
from shinobi.store.history import TROUBLE, History, Step, continuation, following, origin_of
from shinobi.store.words import Span, format_duration, format_value

# With more rows than this, only the slowest steps and those that need attention are listed.
_MOST_ROWS, _SLOWEST = 50, 15
_MOST_FAILURES, _LAST_LINES, _LAST_BYTES = 5, 12, 8192
_FOLDED = ("cached", "skipped", "waiting", "queued", "not run")


@click.command()
@click.argument("run", required=False)
@click.argument("step", required=False)
@click.option("--all", "-a", "in_full", is_flag=True, help="List every step, however many.")
@click.option("--follow", "-f", is_flag=True, help="First watch the run until it ends.")
@json_option
def show(run: str | None, step: str | None, in_full: bool, follow: bool, as_json: bool) -> None:
    """Show what happened in a run, or all that is known of one STEP.

    RUN is the beginning or end of a run's id, and the newest run if it is left out.
    """
    screen = Screen(sys.stdout)
    history, found = chosen(run, step)
    if follow:
        watch(history, screen)
        history, found = chosen(history.run.id, found.name if found else None)
    if as_json:
        print_json(found or as_plain(history))
    elif found:
        screen.print(describe_step(history, found))
    else:
        print_run(history, screen, in_full)


def print_run(history: History, screen: Screen, in_full: bool = False) -> None:
    """Its heading, its steps and how it ended."""
    screen.print(_heading(history))
    screen.print(_steps(history.steps(), screen, in_full), cut=True)
    screen.print(_ending(history))


def as_plain(history: History) -> dict[str, object]:
    """For JSON."""
    fields = ("origin", "argv", "host", "remote", "version", "inputs", "outputs", "problem")
    return {
        **history.run._asdict(),
        **{name: getattr(history, name) for name in fields},
        "continue": continuation(history),
        "steps": history.steps(),
        "groups": [node for node in history.walk() if node.is_group],
    }


def watch(first: History, screen: Screen) -> None:
    """Until the run has ended, with the live panel on a terminal."""
    from shinobi.builtin.display.live import Footer
    from shinobi.builtin.display.panel import Panel

    footer, panel = Footer(screen), Panel(first, screen, end_of_log)
    try:
        for panel.history in following(first.run):
            if screen.is_terminal and panel.history.run.status == "running":
                screen.measure()
                footer.draw(panel.lines())
    finally:
        footer.draw([])


def end_of_log(step: Step) -> str:
    """Without the command that it begins with."""
    with suppress(OSError), open(step.log or "", "rb") as file:
        start = len(os.fsencode(step.command or "")) + 1
        file.seek(max(file.seek(0, os.SEEK_END) - _LAST_BYTES, start))
        return file.read().decode(errors="replace")
    return ""


def labelled(label: str, texts: object, style: str = "") -> list[Line]:
    """A text, or a list of them, beside its label; nothing if it is empty."""
    lines = texts if isinstance(texts, list) else str(texts or "").splitlines()
    return [
        [(f"  {'' if i else label:<11} ", "dim"), (text, style)] for i, text in enumerate(lines)
    ]


def assignments(values: dict[str, object]) -> list[str]:
    """One for each line."""
    return [f"{name} = {format_value(value)}" for name, value in values.items()]


def _heading(history: History) -> list[Line]:
    run = history.run
    seconds = time.time() - run.started if run.status == "running" else run.seconds
    link = {"ok": "in", "running": "for"}.get(run.status, "after")
    took = f" {link} {format_duration(seconds)}" if seconds is not None else ""
    counts = words.tally(step.status for step in history.steps())
    return [
        [(f"{run.target} ", "bold"), words.state(run.status), (took, "")],
        *labelled("run", run.id),
        *labelled(
            "started",
            words.format_time(run.started) + f" on {history.remote or history.host or '?'}",
        ),
        *labelled("inputs", assignments(history.inputs)),
        *([[*labelled("steps", [""])[0], *counts]] if counts else []),
    ]


def _steps(steps: list[Step], screen: Screen, in_full: bool) -> list[Line]:
    batches = [[step] for step in steps] if in_full else list(_batches(steps))
    is_long = not in_full and len(batches) > _MOST_ROWS
    if is_long:
        ran = sorted((s for s in steps if s.status == "ok"), key=lambda s: -(s.seconds or 0))
        urgent = [step for step in steps if step.status in (*TROUBLE, "running")]
        names = {step.name for step in (*ran[:_SLOWEST], *urgent[:_MOST_ROWS])}
        batches = [[step] for step in steps if step.name in names]
    heading = ["STEP", "STATUS", "TOOK", "CPU", "CORES", "MEMORY", ""]
    rows = [_row(batch) for batch in batches]
    if screen.width < 100:
        heading.remove("CPU")
        rows = [row[:3] + row[4:] for row in rows]
    lines = [[], *table(screen, heading, rows, heading[2:-1])] if rows else []
    more = f"and {len(steps) - len(batches)} other steps, none slower; --all lists them"
    return lines + [[(more, "dim")]] * is_long


def _batches(steps: list[Step]) -> Iterator[list[Step]]:
    """Neighbours that didn't run, for the same cause, share a row."""
    for status, neighbours in groupby(steps, key=lambda step: step.status):
        batch = list(neighbours)
        yield from [batch] if status in _FOLDED and len(batch) > 3 else ([each] for each in batch)


def _row(batch: list[Step]) -> list[Span]:
    step = batch[0]
    if len(batch) > 1:
        note = (f"and the next {len(batch) - 1}, to {batch[-1].name}", "dim")
        return [(step.name, "dim"), words.state(step.status), *[("", "")] * 4, note]
    seconds = _seconds(step)
    figures: list[Span] = [
        (format_duration(seconds), ""),
        (format_duration(step.used and step.used.cpu_seconds), ""),
        words.cores(step.used, seconds, step.declared),
        words.memory(step.used, step.declared),
    ]
    note = (words.numbers(step.outputs), "magenta")
    return [
        (step.name, "bold" if step.status in TROUBLE else "dim" * (step.status in _FOLDED)),
        words.state(step.status),
        *(figures if step.starts and step.status != "queued" else [("", "")] * 4),
        note if note[0] else (words.reason(step.reason), "dim"),
    ]


def _seconds(step: Step) -> float | None:
    if step.status == "running" and step.started:
        return max(time.time() - step.started, 0)
    return step.seconds


def _ending(history: History) -> Iterator[Line]:
    """What went wrong comes last, where the eye falls."""
    if history.outputs:
        yield from [[], *labelled("outputs", assignments(history.outputs), "bold")]
    troubled = [step for step in history.steps() if step.status in TROUBLE]
    troubled.sort(key=lambda step: (step.status != "failed", step.ended or 0))
    for step in troubled[:_MOST_FAILURES]:
        yield from [
            [],
            _title(step),
            *labelled("command", words.call(step.command)),
            *_trouble(step),
        ]
    if rest := [step.name for step in troubled[_MOST_FAILURES:]]:
        yield from [[], [(f"Also {shortlist(rest)}; see ninja show RUN STEP", "")]]
    if history.problem and not troubled:
        yield from [[], *labelled("error", history.problem, "red")]
    # A run that was refused has nothing to go on with; one that was stopped between steps has.
    if (troubled or history.run.status != "failed") and (command := continuation(history)):
        yield from [[], [("To continue: ", ""), (command, "bold")]]


def _title(step: Step) -> Line:
    took = f" {'in' if step.status == 'ok' else 'after'} {format_duration(_seconds(step))}"
    is_timed = step.starts and step.seconds is not None
    return [(f"{step.name} ", "bold"), words.state(step.status), (took if is_timed else "", "")]


def _trouble(step: Step) -> list[Line]:
    output = words.last_lines(end_of_log(step), _LAST_LINES) if step.status != "ok" else []
    return [
        *labelled("problem", step.problem, "red"),
        *labelled("last lines", [line[-300:] for line in output]),
        *labelled("log", step.log),
    ]


def describe_step(history: History, step: Step) -> list[Line]:
    """All that is known of it."""
    origin = origin_of(history, step) if step.status == "cached" else None
    when = step.started and words.format_time(step.started)
    cores = words.cores(step.used, step.seconds, step.declared)[0]
    cpu = step.used and format_duration(step.used.cpu_seconds)
    return [
        _title(step),
        *labelled("run", f"{history.run.id} of {history.run.target}"),
        *labelled("taken from", origin and origin.run.id),
        *labelled("started", when and when + f", {step.starts} times in all" * (step.starts > 1)),
        *labelled("because", step.reason),
        *labelled("tool", words.tool(step.tool)),
        *labelled("job", " on ".join(filter(None, (step.job, step.host)))),
        *labelled("command", words.call(step.command)),
        *labelled("parameters", assignments(step.parameters)),
        *labelled("outputs", assignments(step.outputs)),
        *labelled("read", list(step.read)),
        *labelled("changed", list(step.changed)),
        *labelled("made", list(step.made)),
        *labelled("CPU time", cpu),
        *labelled("cores", cores),
        *labelled("memory", words.memory(step.used, step.declared)[0]),
        *labelled("GPUs", step.declared.get("gpus")),
        *_trouble(step),
    ]
