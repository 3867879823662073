"""A step that may only read a path, and what is done if that changes all the same."""

from collections.abc import Iterable
from contextlib import closing
from itertools import pairwise
from typing import TYPE_CHECKING

from shinobi.exceptions import StepError, shortlist
from shinobi.plan import Access, Mode, Plan, Task
from shinobi.plan.access import contains
from shinobi.store.fingerprints import FILE, Tree, digest, scan
from shinobi.store.standby import Standby

if TYPE_CHECKING:
    from shinobi.rerun.session import Session
    from shinobi.rerun.transaction import Transaction


class ReadOnly:
    """Holds a step to the inputs that it declares read-only. Strict ones are held by contract."""

    def __init__(self, transaction: "Transaction") -> None:
        task, session, footprint = transaction.task, transaction.session, transaction.footprint
        self._session = session
        self._readings: dict[str, Reading] = {}
        self._files: dict[str, Tree] = {}

        def outermost(accesses: Iterable[Access]) -> set[str]:
            return {session.dataset_around(a.path) or a.path for a in accesses}

        paths = outermost(a for a in task.accesses if a.mode is Mode.READ)
        for path in paths - outermost(a for a in task.accesses if a.strict or a.writes()):
            if footprint.datasets.get(path) is False:
                self._readings[path] = Reading(session, path, task)
            elif path in footprint.reads:
                tree = transaction.observer.last_seen(path)
                if "" in tree and tree[""].kind == FILE:
                    self._files[path] = tree

    def check(self) -> None:
        """Raises StepError if one has changed."""
        changed = [path for path, reading in self._readings.items() if not reading.is_intact()]
        changed += [p for p, tree in self._files.items() if digest(scan(p, tree)) != digest(tree)]
        if changed:
            raise StepError(
                f"{shortlist(map(self._session.relative, changed))} changed while it ran, though"
                " it is declared read-only; if the tool writes it, declare writable=True"
            )

    def end(self, *, failed: bool) -> list[str]:
        """Returns what to tell the user. A plain file has no copy, and stays as it is."""
        return [note for each in self._readings.values() for note in each.end(failed=failed)]


class Reading:
    """Begins with the version that is on disk."""

    def __init__(self, session: "Session", path: str, task: Task) -> None:
        self._session, self._path, self._step = session, path, task.name
        self._chain = chain = session.chains[path]
        with chain.lock:
            chain.readers += 1
            self._tree, self._obstacle = chain.dataset.tree, chain.obstacle
            self._edits = chain.dataset.state.get("edits", 0)
        mode = session.run.settings.cache.snapshots.mode
        # The jobs of a detached run can't tell whether another is still at the data.
        alone = not session.run.within or _reads_alone(session.plan, task, path)
        self._may_undo = mode != "off" and alone
        kept = self._tree if self._may_undo else {}
        self._standby = Standby(path, kept, reflink=mode != "copy")

    def is_intact(self) -> bool:
        """Whether the step has left the dataset itself alone."""
        with self._chain.lock:
            found = self._chain.dataset.look()
        is_intact = _own_part(found) == _own_part(self._tree)
        if is_intact and digest(found) != digest(self._tree):
            self.note_companions()
        return is_intact

    def note_companions(self) -> None:
        """What it has put beside the dataset, such as flag versions, makes a version of its own.

        Otherwise that would count as someone's edit, past which the run can't be played again.
        """
        chain = self._chain
        with chain.lock:
            dataset = chain.dataset
            if self._may_undo and dataset.ledger.writable and chain.readers == 1:
                found, version = dataset.look(), digest(self._tree)
                is_beside = digest(found) != version and _own_part(found) == _own_part(self._tree)
                if is_beside and chain.cursor == dataset.head == version:
                    self._save()
                    chain.end_write(self._step)

    def end(self, *, failed: bool) -> list[str]:
        """Returns what to tell the user."""
        chain = self._chain
        with closing(self._standby), self._session.run.interrupts.finishing(), chain.lock:
            try:
                if failed:
                    self.note_companions()
            finally:
                chain.readers -= 1
            is_changed = failed and _own_part(chain.dataset.look()) != _own_part(self._tree)
            return [self._undo()] if is_changed else []

    def _save(self) -> None:
        with self._standby.files() as sources:
            spare = self._tree.keys() - sources.keys()
            self._chain.dataset.save_anyhow(self._tree, spare, sources)

    def _undo(self) -> str:
        """It is damaged until it is back. Of readers side by side, the last to end puts it back."""
        chain, step = self._session.chain(self._path, True), self._step
        dataset, why = chain.dataset, f"it changed while step {step!r} was to only read it"
        dataset.move(dataset.look(), f"(damaged by {step})", state={"damaged": why})
        chain.obstacle, chain.spoilt = f"{dataset.shown} is damaged: {why}", True
        if chain.readers:
            return f"{dataset.shown} is marked as damaged until its other readers have ended"
        changed = dataset.head
        if self._may_undo and dataset.ledger.writable and chain.cursor == digest(self._tree):
            self._save()
            if dataset.take_back(chain.cursor, self._edits):
                chain.obstacle, chain.spoilt = self._obstacle, False
                return (
                    f"{dataset.shown} was rolled back to before step {step!r}. If the change"
                    f" was yours: ninja restore {dataset.shown} --to {changed[:8]}"
                )
        return f"{dataset.shown} is marked as damaged: there is no snapshot of what changed"


def _reads_alone(plan: Plan, task: Task, path: str) -> bool:
    """Whether the readers between the writers before and after `task` are wired in one line."""
    readers: list[Task] = []
    for other in plan.tasks():
        near = [a for a in other.accesses if contains(a.path, path) or contains(path, a.path)]
        if not any(access.path == path and access.writes() for access in near):
            readers += [other] if any(access.mode is not Mode.PLACE for access in near) else []
        elif task in readers:
            break
        else:
            readers = []
    return task in readers and all(first in then.needs for first, then in pairwise(readers))


def _own_part(tree: Tree) -> str:
    return digest({name: entry for name, entry in tree.items() if name[:1] in ("", "/")})
