"""A task's products: clearing the way for them, and telling what it made."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from shinobi.plan import Task
from shinobi.plan.access import contains, is_table
from shinobi.rerun.footprint import Footprint, canonical
from shinobi.rerun.guards import Guards, kept_notice
from shinobi.rerun.manifest import hash_of
from shinobi.rerun.targets import targets_of
from shinobi.schema.annotations import values_of
from shinobi.schema.paths import filled_globs
from shinobi.schema.templates import paths_in
from shinobi.store import aside, clock, durable
from shinobi.store.fingerprints import FILE, Tree, listing, rescan_as
from shinobi.store.records import OWN, PRESENT, SEEN

if TYPE_CHECKING:
    from shinobi.rerun.observer import Observer
    from shinobi.rerun.session import Session


def matches_of(task: Task, base: str = "") -> Iterator[str]:
    """What the task's harvest globs and open-ended families match under `base`, as they name it."""
    for pattern in filled_globs(task.scope, task.inputs.values):
        yield from glob.iglob(pattern, root_dir=base or None, recursive=True)
    for members in task.families.values():
        for member in members or ():
            if member.regex:
                yield from (path for path, _ in member.present(base))


class Products:
    """Only what the step declares, or is recorded to have made, is ever moved."""

    def __init__(
        self, session: "Session", task: Task, footprint: Footprint, observer: "Observer"
    ) -> None:
        self._session, self._task, self._observer = session, task, observer
        self._declared = footprint.products
        self._inputs = {*footprint.datasets, *footprint.reads}.difference(footprint.products)
        self._has_patterns = not task.traits.driven and bool(task.scope.harvests() or task.families)
        #: Declared paths that were not there, and earlier products with where they are now.
        self._new: list[str] = []
        self._moved: dict[str, str] = {}
        self._as_left: dict[str, Tree] = {}
        #: What stays in the tool's way, as it was before.
        self._left_there: dict[str, Tree] = {}
        #: What each of its reservations held.
        self._reserved: dict[str, list[str]] = {}
        self._guards = Guards(session, observer)
        self._given = session.given
        self._began = 0

    @cached_property
    def purpose(self) -> str:
        """Tells this use of the step from one for other data, whose files its globs may match."""
        task = self._task
        if not self._has_patterns:
            return ""
        regexes = [
            (m.path, m.regex.pattern) for f in task.families.values() for m in f or () if m.regex
        ]
        inputs = sorted(map(self._session.relative, self._inputs))
        return hash_of((filled_globs(task.scope, task.inputs.values), regexes, inputs))

    def _matches(self) -> list[str]:
        if not self._has_patterns:
            return []
        found = dict.fromkeys(map(canonical, matches_of(self._task)))
        return [path for path in found if path in self._declared or not self.is_anothers(path)]

    def is_anothers(self, path: str) -> bool:
        """Whether `path` is an input, or holds one, or is declared by another step."""
        session = self._session
        planned = session.planned.get(path)
        return (
            self._holds_input(path)
            or bool(session.dataset_around(path))
            or (planned is not None and planned.name != self._task.name and not planned.ghost)
            or (path in self._given and not self._is_own(path))
        )

    def _holds_input(self, path: str) -> bool:
        return any(contains(path, other) for other in (*self._inputs, self._session.run.workspace))

    def _is_own(self, path: str) -> bool:
        return self._task.name in self._observer.records.makers(self._session.relative(path))

    def clear_the_way(self) -> None:
        """Move earlier products aside, and note what stays."""
        self._began, movable, in_the_way = clock.now(), [], []
        has_paths = self._declared or self._task.traits.roles.outputs
        recorded = self._observer.last_products(self._task.name) if has_paths else {}
        # A function that names its own products may well use the same names again.
        again = recorded.items() if self._task.ref.func else ()
        self_named = [path for path, kind in again if kind == OWN and os.path.isdir(path)]
        for path in dict.fromkeys([*self._declared, *self._matches(), *self_named]):
            if not os.path.lexists(path):
                self._new.append(path)
            elif self._may_move(path):
                movable.append(path)
            elif not self._holds_input(path):
                self._left_there[path] = listing(path)
                in_the_way.append(path)
        for access in self._task.accesses if self._task.traits.enforcer else ():
            if access.orders_only and access.writes() and not access.certain:
                self._reserved[access.path] = list(durable.names_in(access.path))
                self._new += [] if os.path.lexists(access.path) else [access.path]
        in_the_way += [path for path, kind in recorded.items() if kind == SEEN]
        exposed = self._guards.copy(p for p in dict.fromkeys(in_the_way) if p not in movable)
        # Too much to copy. Whatever the step doesn't replace is put back.
        for path in exposed if self._session.run.settings.execution.clear_stale_outputs else ():
            self._left_there.pop(path, None)
            movable.append(path)
        if self._new or movable or self._reserved:
            self.set_aside(movable)

    def _may_move(self, path: str) -> bool:
        if self._task.traits.enforcer and path in (a.path for a in targets_of(self._task)):
            # The step has been admitted, so it has leave to replace it.
            return not self._holds_input(path)
        if not self._session.run.settings.execution.clear_stale_outputs or self._holds_input(path):
            return False
        if os.path.isdir(path) and not os.path.islink(path):
            is_known = self._observer.records.makers(self._session.relative(path))
            return bool(is_known) and not self._is_shared(path)
        is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
        return not is_special and (path in self._declared or self._is_own(path))

    def _is_shared(self, directory: str) -> bool:
        others = self._session.writers_in(directory) - {self._task.name}
        return bool(others) and not is_table(directory)

    def set_aside(self, paths: Iterable[str]) -> None:
        """Move these to the store. The journal says so first, for whoever finds this run dead."""
        run, moved = self._session.run, dict[str, str]()
        for path in sorted(paths):
            if not (moved and contains(next(reversed(moved)), path)):
                if tree := self._observer.as_left(path):
                    self._as_left[path] = tree
                moved[path] = aside.place_for(path, run.workspace, aside.KEPT, run.id)
        record = {"type": "products", "step": self._task.name, "new": self._new, "moved": moved}
        reserved = {"reserved": self._reserved} if self._reserved else {}
        run.record(record | reserved, durable=bool(moved))
        for path, place in moved.items():
            aside.move(path, place)
            self._moved[path] = place
        self._new += [
            p for p in self._declared if p not in moved and any(contains(m, p) for m in moved)
        ]

    def is_fresh(self, shown: str) -> bool:
        """Whether this step wrote what is at that path."""
        path = canonical(shown)
        before = self._left_there.get(path)
        return listing(path) != before if before is not None else not self._holds_input(path)

    def made(self, outputs: Any) -> dict[str, str]:
        """What the step has made, each as OWN, as SEEN if it may not be moved, or as PRESENT."""
        found: dict[str, str] = {}
        neighbours = self._neighbours_matches()
        for path in dict.fromkeys([*self._declared, *self._matches()]):
            if path in self._declared or (path not in neighbours and self.is_fresh(path)):
                found |= self._classify(path)
        named: Iterable[PurePath] = () if self._task.traits.driven else paths_in(values_of(outputs))
        declared = {access.shown for access in self._task.accesses if access.path in found}
        named = (path for path in named if str(path) not in declared)
        for path in filter(os.path.exists, map(canonical, named)):
            if found.keys().isdisjoint((path, os.path.realpath(path))):
                if os.path.realpath(path) not in self._inputs:
                    found |= self._classify_named(path)
        return found

    def _classify_named(self, path: str) -> dict[str, str]:
        """A path that only the outputs name may be a product, or just something that was found."""
        if self._session.dataset_around(path):
            return {}
        if path in self._session.made or (path not in self._moved and self.is_anothers(path)):
            return {path: PRESENT}
        if not clock.may_be_after(os.lstat(path).st_ctime_ns, self._began):
            return {path: PRESENT}
        entries = listing(path).values() if os.path.isdir(path) else ()
        is_new = len(entries) > 1 and all(clock.may_be_after(e.ctime, self._began) for e in entries)
        return {path: OWN if is_new and not self._is_shared(path) else SEEN}

    def _classify(self, path: str) -> dict[str, str]:
        before = self._left_there.get(path)
        is_directory = os.path.isdir(path) and not os.path.islink(path) and not is_table(path)
        if not is_directory or (
            before is None and not self._holds_input(path) and not self._is_shared(path)
        ):
            if self._holds_input(path):
                return {path: PRESENT}
            return {path: OWN if before is None or self._is_own(path) else SEEN}
        # Of a directory that isn't the step's own, only the files that it wrote there count.
        now = {} if self._holds_input(path) else listing(path)
        written = (
            path + n for n, e in now.items() if e.kind == FILE and e != (before or {}).get(n)
        )
        return {path: PRESENT} | {each: SEEN for each in written if not self.is_anothers(each)}

    def _neighbours_matches(self) -> set[str]:
        """What steps that ran beside this one may have made."""
        others = self._task.neighbours if self._has_patterns else ()
        return {canonical(path) for other in others for path in matches_of(other)}

    def commit(self) -> None:
        """Delete earlier products that are as they were left. Any other is kept, or put back."""
        run = self._session.run
        self._guards.commit()
        for path, place in self._moved.items():
            is_replaced = os.path.lexists(path)
            if path in self._as_left and (is_replaced or self._is_leftover(path)):
                aside.discard(place)
            elif is_replaced:
                run.warn(kept_notice(path, place))
            else:
                aside.undo([], {path: place}, run.workspace, run.id)
                self._note_put_back(path)

    def _is_leftover(self, path: str) -> bool:
        """Whether this step made `path` for the same purpose, and so would not have it now."""
        last = self._observer.records.last_to_write(self._session.relative(path))
        is_same = path in self._declared or (self.purpose and last.get("purpose") == self.purpose)
        return bool(is_same) and self._is_own(path)

    def roll_back(self) -> list[str]:
        """Take away what the step made, and put earlier products back."""
        run = self._session.run
        neighbours = self._neighbours_matches()
        partial = [p for p in self._matches() if p not in self._left_there and p not in neighbours]
        partial += aside.tables_added(self._reserved)
        new = [p for p in dict.fromkeys([*self._new, *partial]) if p not in self._moved]
        new = (
            [p for p in new if not (os.path.isdir(p) and self._is_shared(p))] if self._began else []
        )
        places = aside.undo(new, self._moved, run.workspace, run.id) + self._guards.roll_back()
        for path in self._moved:
            self._note_put_back(path)
        notes = [f"the earlier {os.path.relpath(path)} was put back" for path in self._moved][:3]
        where = os.path.relpath(os.path.commonpath(places)) if places else None
        return notes + ([f"what it had made is in {where}"] if where else [])

    def _note_put_back(self, path: str) -> None:
        """A rename changes a file's times, which for a large one stand for its content."""
        self._session.put_back.add(path)
        self._session.vouched.discard(path)
        durable.sync(os.path.dirname(path))
        if (tree := self._as_left.get(path)) and not tree[""].link:
            self._observer.remember(path, rescan_as(path, tree))
