"""The order of tasks that touch one path."""

import os
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from shinobi.exceptions import RecipeGraphError
from shinobi.plan.access import ANYWHERE, Access, Mode, is_table
from shinobi.plan.nodes import Node, State
from shinobi.plan.tasks import Task

by_position = attrgetter("position")
_Users = dict[Mode, list[Task]]


class Hazards:
    """The unfinished users of each path, so that none has to be compared with all the others."""

    def __init__(self) -> None:
        self._users: dict[str, _Users] = {}
        self._children: dict[str, set[str]] = defaultdict(set)
        self._entered: dict[Task, set[tuple[str, Mode]]] = {}

    def enter(self, task: Task, accesses: Iterable[Access]) -> None:
        """Record these accesses of `task`, in place of any before."""
        keys: set[tuple[str, Mode]] = {
            (access.path, access.mode) for access in accesses if access.mode is not Mode.PLACE
        }
        before = self._entered.pop(task, set())
        if keys:
            self._entered[task] = keys
        for path, mode in before - keys:
            tasks = self._users[path][mode]
            del tasks[bisect_left(tasks, task.position, key=by_position)]
        for path, mode in keys - before:
            if path not in self._users:
                self._link(path)
            insort(self._users.setdefault(path, {}).setdefault(mode, []), task, key=by_position)

    def _link(self, path: str) -> None:
        while path and path not in self._children[parent := path.rpartition("/")[0]]:
            self._children[parent].add(path)
            path = parent

    def blockers(self, task: Task) -> set[Task]:
        """The nearest earlier tasks that `task` must wait for, because one of the two writes."""
        found: set[Task] = set()
        for access in task.accesses:
            if access.path == ANYWHERE or access.mode is Mode.PLACE:
                continue
            for path in self._overlapping(access.path):
                found.update(_conflicts(self._users[path], path, access, task))
            if access.mode is not Mode.CREATE and ANYWHERE in self._users:
                found.update(_conflicts(self._users[ANYWHERE], access.path, access, task))
        return found

    def _overlapping(self, path: str) -> Iterator[str]:
        above = path
        while above := above.rpartition("/")[0]:
            if above in self._users:
                yield above
        below = [path]
        for inner in below:
            below += self._children.get(inner, ())
            if inner in self._users:
                yield inner


def _conflicts(users: _Users, path: str, access: Access, task: Task) -> list[Task]:
    """The last writer before `task` and, if `access` writes, the readers since."""
    ends = {
        mode: end
        for mode, tasks in users.items()
        if (end := bisect_left(tasks, task.position, key=by_position))
    }
    reading = {Mode.READ} if Mode.USE in ends and is_table(path) else {Mode.READ, Mode.USE}
    writers = [users[mode][end - 1] for mode, end in ends.items() if mode not in reading]
    found = [max(writers, key=by_position)] if writers else []
    since = found[0].position if found else ()
    if (readers := reading & ends.keys()) and access.writes():
        for mode in readers:
            found += users[mode][bisect_left(users[mode], since, key=by_position) : ends[mode]]
    return found


class Products:
    """Who creates each path. Two that aren't wired together would overwrite each other."""

    def __init__(self) -> None:
        self._creators: dict[str, list[Task]] = defaultdict(list)
        self._seen: set[tuple[Task, str]] = set()

    def enter(self, task: Task) -> None:
        """Record what `task` creates. Raises RecipeGraphError if it has a rival."""
        if task.ghost or task.traits.driven:
            return
        for access in task.accesses:
            meta = task.scope.field_meta.get(access.field)
            if access.mode is Mode.CHANGE and meta and meta.must_exist is False:
                # Added to by whoever comes, as a directory of logs is.
                continue
            if access.certain and (task, access.path) not in self._seen and self._creates(access):
                creators = self._creators[access.path]
                place = bisect_left(creators, task.position, key=by_position)
                for other in creators[max(place - 1, 0) : place + 1]:
                    first, second = sorted((task, other), key=by_position)
                    _refuse_rivals(first, second, access)
                creators.insert(place, task)
                self._seen.add((task, access.path))

    def _creates(self, access: Access) -> bool:
        if access.mode is Mode.CHANGE and not access.needed and not access.kept:
            # An echoed input that isn't there, and that no step is declared to make.
            made = any(
                other.path == access.path and other.mode is Mode.CREATE
                for creator in self._creators.get(access.path, ())[:1]
                for other in creator.accesses
            )
            return not made and not os.path.exists(access.path)
        return access.mode is Mode.CREATE


def _refuse_rivals(first: Task, second: Task, access: Access) -> None:
    modes = {a.mode for task in (first, second) for a in task.accesses if a.path == access.path}
    if State.DEAD in (first.state, second.state):
        return
    if Mode.CHANGE in modes and first.scope.name != second.scope.name:
        return
    shared_directory = os.path.isdir(access.path) and not is_table(access.path)
    if not shared_directory and not _leads_to(first, second):
        raise RecipeGraphError(
            f"steps {first.name!r} and {second.name!r} would each create {access.shown}; give them"
            " different names, or put one after= the other if it is meant to replace it"
        )


def _leads_to(first: Node, second: Node) -> bool:
    seen, unvisited = {second}, [second]
    while unvisited:
        needs = unvisited.pop().needs
        if first in needs:
            return True
        fresh = [node for node in needs if node not in seen and node.position > first.position]
        seen.update(fresh)
        unvisited += fresh
    return False
