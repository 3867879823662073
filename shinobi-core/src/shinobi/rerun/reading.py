"""A step that may only read a dataset, and what is done if that changes all the same."""

from contextlib import closing
from typing import TYPE_CHECKING

from shinobi.store.fingerprints import Tree, digest
from shinobi.store.standby import Standby

if TYPE_CHECKING:
    from shinobi.rerun.session import Session


class Reading:
    """Begins with the version that is on disk. Only if `alone` is a change undone.

    That says that no other process of the run may be at the data.
    """

    def __init__(self, session: "Session", path: str, step: str, *, alone: bool) -> None:
        self._session, self._path, self._step = session, path, step
        self._chain = chain = session.chains[path]
        with chain.lock:
            chain.readers += 1
            self._tree, self._obstacle = chain.dataset.tree, chain.obstacle
            self._edits = chain.dataset.state.get("edits", 0)
        mode = session.run.settings.cache.snapshots.mode
        self._may_undo = mode != "off" and alone
        self._standby = Standby(path, self._tree if self._may_undo else {}, reflink=mode != "copy")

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


def _own_part(tree: Tree) -> str:
    return digest({name: entry for name, entry in tree.items() if name[:1] in ("", "/")})
