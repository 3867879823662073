"""Keeping running tasks off each other's paths.

The plan orders the paths that it can foresee. This catches the rest: a link that was made
during the run, and the calls that functions make.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from shinobi.exceptions import StepError
from shinobi.plan import Access, Mode, Task

_Paths = Mapping[str, list[Access]]
_Key = tuple[str, bool, bool]


class Busy:
    """The paths of the tasks that are running now."""

    def __init__(self, check_interrupt: Callable[[], None]) -> None:
        self._check_interrupt = check_interrupt
        self._held: dict[Task, _Paths] = {}
        self._neighbourly: set[Task] = set()
        #: By path, by whether theirs is at or below it, and by whether they write: who holds one.
        self._index: dict[_Key, set[Task]] = defaultdict(set)
        self._indexed: dict[Task, set[_Key]] = {}
        #: A task that runs alone is never indexed.
        self._unindexed: set[Task] = set()
        self._waits: dict[Task, tuple[tuple[Task, ...], Task]] = {}
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, task: Task, callers: tuple[Task, ...]) -> Iterator[None]:
        """Wait until no other task has a path of `task`. Those of its `callers` are its own."""
        paths: dict[str, list[Access]] = {}
        for access in task.accesses:
            if access.mode is not Mode.PLACE:
                paths.setdefault(access.path, []).append(access)
        with self._changed:
            while paths and (rival := self._rival(paths, callers)):
                self._wait(task, callers, rival)
            if task.has_patterns():
                for other in self._neighbourly.difference(callers):
                    task.neighbours.append(other)
                    other.neighbours.append(task)
                self._neighbourly.add(task)
            self._held[task] = paths
            self._unindexed.add(task)
        try:
            yield
        finally:
            with self._changed:
                del self._held[task]
                self._neighbourly.discard(task)
                for key in self._indexed.pop(task, ()):
                    self._index[key].discard(task)
                self._unindexed.discard(task)
                if self._waits:
                    self._changed.notify_all()

    def _rival(self, paths: _Paths, callers: tuple[Task, ...]) -> Task | None:
        while self._unindexed:
            other = self._unindexed.pop()
            for key in self._indexed.setdefault(other, set(_keys(self._held[other]))):
                self._index[key].add(other)
        for path, is_above, writes in _keys(paths) if self._held else ():
            for is_below in (False,) if is_above else (False, True):
                for also_writes in (True, False) if writes else (True,):
                    for other in self._index.get((path, is_below, also_writes), ()):
                        if other not in callers:
                            return other
        return None

    def _wait(self, task: Task, callers: tuple[Task, ...], rival: Task) -> None:
        awaited = [rival]
        for holder in awaited:
            if holder in callers:
                raise StepError(
                    f"it needs a path of {rival.name!r}, which is waiting for one of"
                    f" {holder.name!r}; put one of those steps after= the other"
                )
            waits = self._waits.values()
            awaited += [on for under, on in waits if holder in under and on not in awaited]
        self._waits[task] = callers, rival
        try:
            self._changed.wait(0.2)
            self._check_interrupt()
        finally:
            del self._waits[task]


def _keys(paths: _Paths) -> Iterator[_Key]:
    """Each path, and each above it, with whether the path is written."""
    for path, accesses in paths.items():
        writes, is_above = any(access.writes() for access in accesses), False
        while path:
            yield path, is_above, writes
            path, is_above = path.rpartition("/")[0], True
