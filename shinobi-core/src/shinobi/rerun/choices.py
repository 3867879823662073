"""What the user asked of a run: reuse, and which steps."""

import re
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from shinobi.exceptions import ParameterError, unknown
from shinobi.plan import Node, Plan
from shinobi.plan.nodes import Position
from shinobi.plan.overrides import step_pattern

Globs = str | Sequence[str] | None


class Choices(NamedTuple):
    """The options of `shinobi.run` that bear on re-running."""

    cache: bool | None = None
    cache_dir: str | None = None
    sandbox: bool | None = None
    resume: bool = False
    restart: bool = False
    adopt: bool = False
    from_step: Globs = None
    until: Globs = None
    only: Globs = None
    force: Globs = None
    overwrite_steps: Globs = None

    @property
    def selects(self) -> bool:
        """Whether any step is named."""
        return bool(self.from_step or self.until or self.only or self.force)


class Role(Enum):
    """What a selection allows a step."""

    FORCED = "runs, even if nothing has changed"
    FREE = "runs, unless it can be reused"
    REUSE_ONLY = "is reused if it can be, and never runs"
    OMITTED = "is left out"


class Selection:
    """`from_step` and `until` go by the order of a run with one worker."""

    def __init__(self, choices: Choices, plan: Plan) -> None:
        nodes = list(plan.nodes()) if choices.selects else []
        self._only = steps_named(choices.only, nodes)
        self._force = steps_named(choices.force, nodes)
        #: While this is set, no step runs.
        self.only_reuses = False
        self._first: Position | None = None
        self._last: Position | None = None
        if pattern := steps_named(choices.from_step, nodes):
            self._first = next(node for node in nodes if pattern.fullmatch(node.name)).position
        if pattern := steps_named(choices.until, nodes):
            last = [node for node in nodes if pattern.fullmatch(node.name)][-1]
            # The slices of a list that isn't known yet will all come before its scatter's end.
            while last.ghost and last.group:
                last = last.group.close
            self._last = last.position
        if self._first and self._last and self._first > self._last:
            raise ParameterError(f"{choices.from_step} comes after {choices.until}; swap them")

    def role(self, node: Node) -> Role:
        """That of one step."""
        role = self._chosen(node)
        if self.only_reuses:
            return Role.OMITTED if role in (Role.FORCED, Role.OMITTED) else Role.REUSE_ONLY
        return role

    def _chosen(self, node: Node) -> Role:
        if self._last is not None and node.position > self._last:
            return Role.OMITTED
        if self._force and self._force.fullmatch(node.name):
            return Role.FORCED
        if self._only is None and self._first is None:
            return Role.FREE
        is_chosen = self._only is None or self._only.fullmatch(node.name)
        return (
            Role.FORCED if is_chosen and node.position >= (self._first or ()) else Role.REUSE_ONLY
        )


def names_pattern(globs: Sequence[str]) -> re.Pattern[str]:
    """Matches the steps that `globs` name, and all inside those recipes, loops and scatters."""
    return re.compile("|".join(rf"(?:{step_pattern(glob).pattern})(?:\..*)?" for glob in globs))


def steps_named(globs: Globs, nodes: list[Node]) -> re.Pattern[str] | None:
    """`names_pattern`, refusing a glob that names none of `nodes`; None for no globs."""
    listed = [globs] if isinstance(globs, str) else list(globs or ())
    for glob in listed:
        pattern = names_pattern([glob])
        if not any(pattern.fullmatch(node.name) for node in nodes):
            names = [node.name for node in nodes if node.group or len(nodes) == 1]
            loops = {level.loop for node in nodes for level in node.ref.loops()}
            raise ParameterError(unknown("step", glob, dict.fromkeys(names), also=loops))
    return names_pattern(listed) if listed else None
