"""Keeping running tasks off each other's paths.

The plan orders the paths that it can foresee. This catches the rest: a link that was made
during the run, and the calls that functions make.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from shinobi.exceptions import StepError
from shinobi.plan import Access, Mode, Task

_Paths = Mapping[str, list[Access]]


class Busy:
    """The paths of the tasks that are running now."""

    def __init__(self, check_interrupt: Callable[[], None]) -> None:
        self._check_interrupt = check_interrupt
        self._held: dict[Task, _Paths] = {}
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
            for other in self._held if task.scope.harvests() or task.families else ():
                if other not in callers and (other.scope.harvests() or other.families):
                    task.neighbours.append(other)
                    other.neighbours.append(task)
            self._held[task] = paths
        try:
            yield
        finally:
            with self._changed:
                del self._held[task]
                if self._waits:
                    self._changed.notify_all()

    def _rival(self, paths: _Paths, callers: tuple[Task, ...]) -> Task | None:
        for other, held in self._held.items():
            if other not in callers and (_reaches(paths, held) or _reaches(held, paths)):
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


def _reaches(inner: _Paths, outer: _Paths) -> bool:
    """Whether a path of `inner` is at or below one of `outer`, and either is written."""
    for path, accesses in inner.items():
        while path:
            if path in outer and any(access.writes() for access in (*accesses, *outer[path])):
                return True
            path = path.rpartition("/")[0]
    return False
