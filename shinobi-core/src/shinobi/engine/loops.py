"""Deciding whether a loop is over."""

import os
from dataclasses import replace
from typing import Any

from shinobi.plan import Node
from shinobi.rerun.session import Session
from shinobi.results import StepResult
from shinobi.schema.recipe import Recipe
from shinobi.schema.stepref import LoopIteration
from shinobi.schema.wiring import OutputRef
from shinobi.steps.loops import has_converged, sentinel_exists


def sentinel_fields(node: Node) -> set[str]:
    """The outputs of `node` that end a loop, and so are missing until it converges."""
    fields = {level.sentinel_field for level in node.ref.loops() if level.decides}
    if node.group and isinstance(recipe := node.group.scope, Recipe):
        for source in map(recipe.output_wiring.get, sentinel_fields(node.group)):
            if isinstance(source, OutputRef) and source.step == node.ref.name:
                fields.add(source.field)
    return fields


def fresh_sentinels(task: Node, result: StepResult, session: Session) -> list[str]:
    """The files among the task's outputs that end a loop, for its record to vouch for."""
    values: Any = (getattr(result.outputs, field, None) for field in sentinel_fields(task))
    return [os.path.realpath(v) for v in values if sentinel_exists(v) and _is_new(v, session)]


def _is_new(path: Any, session: Session) -> bool:
    """Whether this run made the file, or a step that it reused did."""
    real = os.path.realpath(path)
    if real in session.vouched or (real in session.made and real not in session.put_back):
        return True
    is_recent = not session.rehearsing and os.stat(path).st_ctime_ns >= session.run.start_time()
    return is_recent and real not in session.put_back


class Verdicts:
    """Judges each round once, when it ends, so that what later rounds write can't change it."""

    def __init__(self, session: Session) -> None:
        self._session, self._run = session, session.run
        self._spent: dict[tuple[int, int], str] = {}

    def judge(self, node: Node, result: StepResult) -> None:
        """If `node` decides for a loop, record and announce whether the loop is over."""
        group, verdicts = node.group, {}
        if group is None:
            return
        prefix = node.name.removesuffix(node.ref.name)
        outer_is_over = False
        for level in node.ref.loops():
            before = group.verdicts.get(level.sentinel_step or "")
            outer_is_over |= bool(before and getattr(before.outputs, level.sentinel_field))
            if level.decides:
                value = getattr(result.outputs, level.sentinel_field, None)
                over = outer_is_over or self._announce(node, prefix + level.loop, level, value)
                verdicts[level.sentinel_field] = over
        if verdicts:
            outputs = result.outputs.model_copy(update=verdicts)
            group.verdicts[node.ref.name] = replace(result, outputs=outputs)

    def _announce(self, node: Node, loop: str, level: LoopIteration, value: Any) -> bool:
        over = has_converged(value) and (value is True or self._is_fresh(loop, value))
        if self._session.rehearsing:
            return over
        if (ask := self._session.first_verdict) and (
            first := ask(f"{node.name} {loop}", over)
        ) is not None:
            return first
        if over:
            self._run.tell(f"loop {loop!r} converged in round {level.index}")
        elif level.final:
            self._run.warn(
                f"loop {loop!r} did not converge in {level.index} round{'s' * (level.index > 1)};"
                " what follows uses the last"
            )
        return over

    def _is_fresh(self, loop: str, path: Any) -> bool:
        """Whether this loop made the file: not an earlier run, nor another loop of this one."""
        status = os.stat(path)
        first = self._spent.setdefault((status.st_ino, status.st_ctime_ns), loop)
        is_ours = first == loop or first.startswith(f"{loop}.")
        return is_ours and _is_new(path, self._session)
