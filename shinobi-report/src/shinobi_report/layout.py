"""Boxes in columns, with a gap for each arrow that passes one. The browser does the geometry."""

from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from statistics import fmean
from typing import Any

from shinobi.graph import without_shortcuts
from shinobi_report.folding import Box

# In a graph that needs more gaps than this, the other arrows go straight.
_GAPS = 2000


def lay_out(box: Box, numbers: dict[str, int]) -> dict[str, Any]:
    """For the page. `numbers` has the place of each step in the run."""
    drawn: dict[str, Any] = {"label": box.label, "kind": box.kind}
    drawn["steps"] = [numbers[step.name] for step in box.steps]
    if box.members:
        members, before = _reduced(list(box.members.values()))
        columns, arrows = _columns(before)
        drawn["members"] = [lay_out(member, numbers) for member in members]
        drawn |= {"columns": columns, "arrows": arrows}
    return drawn


def _reduced(members: list[Box]) -> tuple[list[Box], list[list[int]]]:
    """In an order where arrows point forwards, each with the arrows that no others imply."""
    place = {box: number for number, box in enumerate(members)}
    if any(place[other] > place[box] for box in members for other in box.after):
        # Folding makes a cycle if a step runs between two rounds. Its arrow back is dropped.
        with suppress(CycleError):
            members = list(TopologicalSorter({box: box.after for box in members}).static_order())
        place = {box: number for number, box in enumerate(members)}
    before = (
        sorted((place[other] for other in box.after if place[other] < place[box]), reverse=True)
        for box in members
    )
    return members, without_shortcuts(before, len(members))


def _columns(before: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
    """The members of each column, and the way of each arrow. A number past the members is a gap."""
    depth: list[int] = []
    for sources in before:
        depth.append(max((depth[source] + 1 for source in sources), default=0))
    feeds: list[list[int]] = [[] for _ in before]
    arrows = []
    for target, sources in enumerate(before):
        for source in sources:
            way, passed = [source], range(depth[source] + 1, depth[target])
            for column in passed if len(depth) + len(passed) <= len(before) + _GAPS else ():
                feeds.append([way[-1]])
                way.append(len(depth))
                depth.append(column)
            feeds[target].append(way[-1])
            arrows.append([*way, target])
    columns: list[list[int]] = [[] for _ in set(depth)]
    for number, column in enumerate(depth):
        columns[column].append(number)
    # Each goes level with what feeds it, which undoes most crossings.
    height: dict[int, float] = {}
    for members in columns:
        members.sort(key=lambda member: fmean([height[each] for each in feeds[member]] or [0]))
        height |= {member: row - len(members) / 2 for row, member in enumerate(members)}
    return columns, arrows
