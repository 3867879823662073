"""What the steps of each loop gave, round by round."""

import os
from collections import defaultdict
from typing import Any, NamedTuple

from shinobi.store.history import History, Step
from shinobi_report.folding import Box


class Series(NamedTuple):
    """One output of one step of a loop. Within a scatter, each slice has a `line` of its own."""

    loop: Box
    title: str
    line: str
    #: Each step's round and value. Round 0 is a step before the loop that made the same thing.
    points: list[tuple[int, Step, Any]]


def product_of(step: Step, value: Any) -> str | None:
    """The path among the step's products that an output names."""
    if not (isinstance(value, str) and (step.made or step.changed)) or "\0" in value:
        return None
    real = os.path.realpath(value)
    names = (value, os.path.relpath(real), real)
    return next((name for name in names if name in step.made or name in step.changed), None)


def series_of(history: History, boxes: dict[str, Box]) -> list[Series]:
    """Those of numbers, and those of products, whose values are paths."""
    found: dict[tuple[str, str, bool], Series] = {}
    latest: dict[tuple[str | None, str, bool], tuple[int, Step, Any]] = {}
    for step in history.steps():
        for name, value in step.outputs.items():
            is_number = type(value) in (int, float) and name != "returncode"
            if not is_number and (value := product_of(step, value)) is None:
                continue
            if not step.loops:
                latest[step.scope, name, is_number] = 0, step, value
                continue
            (loop, number), box = step.loops[-1], boxes[step.name]
            line = loop + step.name.removeprefix(f"{loop}.{number}")
            if (key := (line, name, is_number)) not in found:
                frame = [each for each in box.lineage() if each.kind == "loop"][-1]
                start = latest.get((step.scope, name, is_number))
                # A tool that is used for many things says nothing of this loop, unless it fed it.
                points = [start] if start and _feeds(boxes[start[1].name], frame) else []
                found[key] = Series(frame, f"{box.label}.{name}", line, points)
            found[key].points.append((number, step, value))
    return list(found.values())


def _feeds(box: Box, loop: Box) -> bool:
    return any(box in outer.after for outer in loop.lineage())


def by_loop(series: list[Series]) -> dict[Box, list[Series]]:
    """In the order of the run."""
    loops = defaultdict(list)
    for each in series:
        loops[each.loop].append(each)
    return loops
