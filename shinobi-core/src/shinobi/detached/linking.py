"""Which tasks can be submitted now, in which arrays, and waiting for what."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from shinobi.clusters import Links
from shinobi.engine.checks import missing_inputs
from shinobi.plan import Group, Mode, Node, Plan, State, Task
from shinobi.store.records import without_indexes

#: The submitted tasks that a node waits for.
_Front = frozenset[Task]
_NOTHING: _Front = frozenset()


class Placed(NamedTuple):
    """A task's job: its own id, and that of its array, with its index and the array's length."""

    job: str
    array: str
    place: int
    length: int


class Stage:
    """As much of the plan as is certain.

    A scatter whose list isn't known, or a task whose paths aren't, is left to a later stage,
    with all that waits for it. So jobs wait for each other just as a local run's tasks do.
    """

    def __init__(
        self,
        plan: Plan,
        flying: Collection[str],
        is_barred: Callable[[Task], bool],
        request: Callable[[Task], Hashable],
    ) -> None:
        self._plan, self._flying, self._is_barred = plan, flying, is_barred
        self._fronts: dict[Node, _Front | None] = {}
        self._depths: dict[_Front, int] = {_NOTHING: 0}
        self.waits: dict[Task, set[_Front]] = {}
        #: The first node that is left for later, and the tasks whose results will settle it.
        self.unsettled: Node | None = None
        self.awaited: set[Task] = set()
        self._written: set[str] = set()
        self._linked: list[Task] = []
        self._has_barred = False
        # Tasks at one depth can't wait for each other, nor can two such groups.
        groups: dict[tuple[int, str, Hashable], list[Task]] = defaultdict(list)
        for node in plan.nodes():
            self._fronts[node] = front = self._front_of(node)
            if front and isinstance(node, Task) and node in self.waits:
                groups[self._depths[front], without_indexes(node.name), request(node)].append(node)
        self.groups = [groups[key] for key in sorted(groups, key=lambda key: key[0])]

    def _front_of(self, node: Node) -> _Front | None:
        if node.state is State.DONE:
            return _NOTHING
        if node.state is State.DEAD or (isinstance(node, Task) and self._is_barred(node)):
            self._has_barred = True
            return None
        if (wired := self._fronts_of(node.needs)) is None:
            return None
        is_flying = isinstance(node, Task) and node.name in self._flying
        if not is_flying and wired and _is_unsettled(node):
            return self._leave(node, wired)
        if not isinstance(node, Task):
            return self._joined(wired)
        if (shared := self._fronts_of(self._plan.hazards.blockers(node))) is None:
            return None
        if not is_flying and (self._linked or self._has_barred) and self._hopes(node):
            return self._leave(node, set() if self.unsettled else {frozenset(self._linked)})
        if not is_flying:
            self.waits[node] = wired | shared
        self._linked.append(node)
        self._written.update(a.path for a in node.accesses if a.mode in (Mode.CREATE, Mode.CHANGE))
        self._depths[front := frozenset([node])] = 1 + self._deepest(wired | shared)
        return front

    def _fronts_of(self, nodes: Collection[Node]) -> set[_Front] | None:
        fronts = {self._fronts[node] for node in nodes}
        return None if None in fronts else set(filter(None, fronts))

    def _deepest(self, fronts: set[_Front]) -> int:
        return max(map(self._depths.__getitem__, fronts), default=0)

    def _joined(self, fronts: set[_Front]) -> _Front:
        if len(fronts) == 1:
            return next(iter(fronts))
        self._depths[front := _NOTHING.union(*fronts)] = self._deepest(fronts)
        return front

    def _leave(self, node: Node, fronts: set[_Front]) -> _Front | None:
        self.unsettled = self.unsettled or node
        if without_indexes(node.name) == without_indexes(self.unsettled.name):
            self.awaited.update(*fronts)
        return None

    def _hopes(self, task: Task) -> bool:
        """Whether it lacks an input that an earlier task may make without saying so."""
        for access in missing_inputs(task):
            is_declared = any(path in self._written for path in _upwards(access.path))
            if not is_declared and access.certain:
                return True
        return False

    def links(self, tasks: list[Task], placed: Mapping[str, Placed]) -> Links:
        """For an array of `tasks`. All that they wait for has been `placed`."""
        waiters: dict[_Front, list[int]] = defaultdict(list)
        for index, task in enumerate(tasks):
            for front in self.waits[task]:
                waiters[front].append(index)
        wanted: dict[str, set[Placed]] = defaultdict(set)
        crossed = set()
        for front, indexes in waiters.items():
            for job in (placed[task.name] for task in front):
                wanted[job.array].add(job)
                if indexes != [job.place] or job.length != len(tasks) or job.length == 1:
                    crossed.add(job.array)
        succeeded = [id for array in sorted(crossed) for id in ids_of(wanted[array])]
        return Links(succeeded, sorted(wanted.keys() - crossed))


def ids_of(jobs: Collection[Placed]) -> list[str]:
    """An array's id stands for its jobs, if all are there."""
    counts: dict[str, int] = defaultdict(int)
    for job in jobs:
        counts[job.array] += 1
    return sorted({job.array if counts[job.array] == job.length else job.job for job in jobs})


def _is_unsettled(node: Node) -> bool:
    if isinstance(node, Group):
        return bool(node.ref.scatter) and any(each.ghost for each in node.members.values())
    return isinstance(node, Task) and any(not access.path for access in node.accesses)


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
