"""The run as a tree of boxes, in which all the rounds and slices of a step share one."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from shinobi.store.history import History, Step

# So many steps that differ only in a number are folded too.
_ALIKE = 6


@dataclass(eq=False)
class Box:
    """A step or, if it has members, a loop, a scatter or a recipe."""

    label: str
    kind: str
    outer: "Box | None" = None
    members: dict[str, "Box"] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    #: The members of the same outer box that it follows.
    after: dict["Box", None] = field(default_factory=dict)

    def member(self, label: str, kind: str) -> "Box":
        """Made on first use."""
        key = f"{kind == 'loop'} {label}"
        if key not in self.members:
            self.members[key] = Box(label, kind, self)
        return self.members[key]

    def lineage(self) -> list["Box"]:
        """From the outermost box to this one."""
        return [*(self.outer.lineage() if self.outer else ()), self]


def fold(history: History) -> tuple[Box, dict[str, Box]]:
    """The outermost box, and the box of each step and group."""
    root = Box("", "recipe")
    boxes: dict[str, Box] = {}
    alike = _alike(history)
    for node in history.walk():
        parent = history.nodes.get(node.parent or "")
        box, within = (boxes[parent.name], parent.name) if parent else (root, "")
        if parent is None or parent.kind != "scatter":
            for loop, number in node.loops[len(parent.loops) if parent else 0 :]:
                box, within = box.member(_local(loop, within), "loop"), f"{loop}.{number}"
            label = alike.get(node.name) or _local(node.name, within) or node.scope or box.label
            box = box.member(label, node.kind if node.is_group and node.kind else "step")
        boxes[node.name] = box
        box.steps += [] if node.is_group else [node]
    for node in history.walk():
        for name in (*node.needs, *node.waits_for):
            if name in boxes and _in_one_round(history.nodes[name], node):
                _connect(boxes[name], boxes[node.name])
    return root, boxes


def _local(name: str, within: str) -> str:
    return name.removeprefix(within).removeprefix(".") if within else name


def _alike(history: History) -> dict[str, str]:
    """One label for each set of steps that a Python `for` has made."""
    sets = defaultdict(list)
    for node in history.walk():
        if node.slice is None:
            within = "{}.{}".format(*node.loops[-1]) if node.loops else ""
            name = _local(node.name, max(within, node.parent or "", key=len))
            sets[node.parent, within, node.scope, re.sub(r"\d+", "", name)].append((node, name))
    return {
        node.name: f"{found[0][1]} … {found[-1][1]}"
        for found in sets.values()
        if len(found) >= _ALIKE
        for node, _ in found
    }


def _in_one_round(one: Step, other: Step) -> bool:
    rounds = dict(one.loops)
    return all(rounds.get(loop, number) == number for loop, number in other.loops)


def _connect(source: Box, target: Box) -> None:
    """An arrow that would cross a frame ends at the frame."""
    for one, other in zip(source.lineage(), target.lineage(), strict=False):
        if one is not other:
            other.after[one] = None
            return
