"""How long a run has left, by what its steps took in earlier runs."""

import re
from contextlib import suppress
from functools import cache
from itertools import islice

from shinobi.store.history import UNFINISHED, History, Step, read_run
from shinobi.store.journal import StoreError
from shinobi.store.runs import RunRecord, earlier_runs

# How many runs are searched for those of this target, and how many of these are read.
_SEARCHED, _READ = 50, 3
# Added to both sides of the pace, so that the first few seconds don't set it.
_STEADYING = 20.0


@cache
def _family(name: str) -> str:
    """The name that all rounds and slices of a step share."""
    return re.sub(r"\[(\d+|\*)\]|\.\d+(?=\.|$)", "", name)


class Forecast:
    """Reads the earlier runs when it is made."""

    def __init__(self, run: RunRecord) -> None:
        self._seconds: dict[str, float] = {}
        self._families: dict[str, float] = {}
        with suppress(OSError, StoreError):
            for other in islice(earlier_runs(run, _SEARCHED), _READ):
                self._learn(read_run(other))

    def _learn(self, history: History) -> None:
        for step in history.steps():
            if step.status == "ok" and step.seconds is not None:
                self._seconds.setdefault(step.name, step.seconds)
                self._families.setdefault(_family(step.name), step.seconds)
            elif step.status == "skipped":
                self._seconds.setdefault(step.name, 0)

    def usual(self, step: Step) -> float | None:
        """What it took before. A round that was skipped then is not expected now."""
        seconds = self._seconds.get(step.name)
        if seconds is None or (step.starts and not seconds):
            return self._families.get(_family(step.name))
        return seconds

    def left(self, history: History, now: float) -> float | None:
        """None unless there is a time for every step that is yet to end."""
        steps = [step for step in history.steps() if not _is_called(step, history)]
        done = [step for step in steps if step.status == "ok"]
        pairs = [(step.seconds or 0, usual) for step in done if (usual := self.usual(step))]
        # On other data or another machine, all takes longer or shorter alike.
        pace = (sum(p[0] for p in pairs) + _STEADYING) / (sum(p[1] for p in pairs) + _STEADYING)
        fresh = {_family(step.name): step.seconds for step in done}
        running, waiting = [], 0.0
        for step in (step for step in steps if step.status in UNFINISHED):
            usual = self.usual(step)
            if (
                seconds := fresh.get(_family(step.name)) if usual is None else usual * pace
            ) is None:
                return None
            if step.status == "running" and step.started:
                running.append(max(seconds - (now - step.started), 0))
            else:
                waiting += seconds
        return max([*running, (sum(running) + waiting) / max(len(running), 1)])


def _is_called(step: Step, history: History) -> bool:
    """By a step's function, whose own time includes it."""
    while outer := history.nodes.get(step.parent or ""):
        if not outer.is_group:
            return True
        step = outer
    return False
