"""One path that steps change in place: its versions, and which of them is on disk."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from shinobi.config import Settings
from shinobi.lifecycle import lifecycle_of
from shinobi.store import STORE, durable
from shinobi.store.blocks import Meter
from shinobi.store.fingerprints import (
    ABSENT,
    FILE,
    Tree,
    digest,
    is_replaced,
    rescan_as,
    scan,
    size_of,
    tree_from,
)
from shinobi.store.heartbeat import Heartbeat
from shinobi.store.journal import StoreError
from shinobi.store.ledger import Ledger
from shinobi.store.snapshots import Snapshots

#: Makes the meter of a piece of work, from its description and its size in bytes.
Meters = Callable[[str, int], Meter]
FOUND, EDITED, KILLED = "(as found)", "(changed outside shinobi)", "(left by a killed run)"


class Version(NamedTuple):
    """A state that the dataset has had, and the step that made it or a remark in brackets."""

    step: str
    recipe: str
    time: float
    size: int
    #: For each recipe whose history it is part of, the epoch of that history.
    owners: dict[str, int]


class History(NamedTuple):
    """What one recipe has done to the dataset: it began at `base`, and last left `tip`."""

    base: str
    tip: str
    #: Grows when the recipe starts afresh from the data as it is.
    epoch: int
    #: The number of outside changes there had been when it left `tip`.
    edits: int
    finished: bool = False
    #: Someone changed the data between its steps, so it can't be played again.
    broken: bool = False


def history_name(recipe: str, workspace: str, dataset: str) -> str:
    """The same recipe in another workspace has another. It holds if both are moved together."""
    return f"{recipe}@{os.path.relpath(workspace, os.path.dirname(dataset))}"


def recipe_of(history: str) -> str:
    """From a `history_name`."""
    return history.partition("@")[0]


def workspace_of(history: str, dataset: str) -> str:
    """Likewise."""
    return os.path.normpath(os.path.join(os.path.dirname(dataset), history.partition("@")[2]))


def directory_of(path: str) -> str:
    """Where all that belongs to the dataset at `path` is kept."""
    parent, name = os.path.split(path)
    return os.path.join(parent, STORE, "data", name)


class Dataset:
    """Needs a claim on `path`; an exclusive one if `writable`. Otherwise nothing is written."""

    def __init__(self, path: str, settings: Settings, meters: Meters, *, writable: bool) -> None:
        self.path, self.directory = path, directory_of(path)
        self.shown = os.path.relpath(path) if path.startswith(os.getcwd() + "/") else path
        self._settings, self._meters = settings.cache, meters
        self.ledger = Ledger(f"{self.directory}/ledger", writable)
        self.state = self.ledger.sections["state"]
        self.tree = tree_from(self.state.get("tree", {}))
        self.snapshots = Snapshots(path, self.directory)
        self._heartbeat = Heartbeat(f"{self.directory}/heartbeat")
        self.claimed_to_write = writable
        #: True in a dry run that has only imagined a recovery, so that the disk disagrees.
        self.recovered_on_paper = False
        #: What was done about a killed run's write, when it was opened.
        self.recovery: str | None = None
        #: The last look since `tree`, so that a step's changes are read only once.
        self._seen: Tree | None = None

    @property
    def head(self) -> str:
        """The version on disk, as of the last look."""
        return str(self.state.get("head", ABSENT))

    def versions(self) -> dict[str, Version]:
        """Oldest first."""
        return {key: Version(*row) for key, row in self.ledger.sections["versions"].items()}

    def version(self, version: str) -> Version | None:
        """One of those."""
        row = self.ledger.sections["versions"].get(version)
        return row and Version(*row)

    def histories(self) -> dict[str, History]:
        """By recipe."""
        return {key: History(*row) for key, row in self.ledger.sections["histories"].items()}

    def columns(self, version: str) -> tuple[list[str] | None, list[str]]:
        """Those that `version` has, and those that its step changed, if a strict step has seen."""
        present, changed = self.ledger.sections["columns"].get(version, (None, []))
        return present, changed

    def note_columns(
        self, began: str, before: Sequence[str], present: Sequence[str], changed: Sequence[str]
    ) -> None:
        """A step has gone from the version `began`, with the columns `before`, to the head."""
        if began != self.head:
            sections = self.ledger.sections
            notes: dict[str, Any] = dict.fromkeys(sections["columns"].keys() - sections["versions"])
            notes[began] = [before, self.columns(began)[1]]
            is_ours = self.versions()[self.head].recipe and not self.columns(self.head)[1]
            notes[self.head] = [present, changed if is_ours else self.columns(self.head)[1]]
            self.update(columns=notes)

    def can_reach(self, version: str) -> bool:
        """Whether `version` is on disk, or can be put there."""
        return version == self.head or self.snapshots.can_restore(version, self.tree)

    def update(self, **changes: dict[str, Any]) -> None:
        """Change the ledger."""
        if self.ledger.writable and not os.path.isdir(self.directory):
            # Copies of private data must be as private.
            mode = stat.S_IMODE(os.stat(self.path).st_mode) if os.path.exists(self.path) else 0o700
            durable.make_directory(self.directory, mode & 0o777 | (mode & 0o444) >> 2 | 0o700)
            durable.sync(os.path.dirname(self.directory))
        self.ledger.update(**changes)

    def look(self, known: Tree | None = None) -> Tree:
        """What is on disk now."""
        known = self._seen or self.tree if known is None else known
        self._seen = scan(self.path, known, settle=True, sample=self._settings.content_sample)
        return self._seen

    def sync(self, known: Tree | None = None) -> str | None:
        """Take note of what others have done. Returns FOUND for a new dataset, or EDITED."""
        found = self.look(known if "head" not in self.state else None)
        version = digest(found)
        if "head" in self.state and version == self.head:
            if any(e != self.tree.get(name) for name, e in found.items() if e.kind == FILE):
                self.update(state={"tree": found})
            self.tree = found
            return None
        is_new = not found or (self._is_replaced(found) and not self.version(version))
        forgotten = dict.fromkeys(self.histories()) if is_new else {}
        state = {"edits": self.state.get("edits", 0) + 1, **({"damaged": None} if is_new else {})}
        self.move(found, FOUND if is_new else EDITED, state=state, histories=forgotten)
        return FOUND if is_new else EDITED

    def _is_replaced(self, found: Tree) -> bool:
        bases = filter(None, (self.version(each.base) for each in self.histories().values()))
        return is_replaced(self.tree, found, min((b.time for b in bases), default=float("inf")))

    def remember(self, tree: Tree) -> None:
        """The same version is on disk, but its files have another status."""
        self.update(state={"tree": tree})
        self.tree, self._seen = tree, None

    def move(self, tree: Tree, step: str, **changes: dict[str, Any]) -> None:
        """Record, in one update with `changes`, that `tree` is on disk and no write is open."""
        head, versions = digest(tree), changes.setdefault("versions", {})
        if not self.version(head):
            versions.setdefault(head, Version(step, "", time.time(), size_of(tree), {}))
        changes.setdefault("state", {}).update(head=head, tree=tree, intent=None)
        self.update(**changes)
        self.tree, self._seen = tree, None
        self._heartbeat.stop()

    def save(self, keep: str, columns: Collection[str] | None = None, share: float = 0) -> bool:
        """Snapshot the version on disk, if there is room. `keep` is "run", "cache" or "always".

        Failing that, save what a write to `columns` would change. `share` of the free space may
        be used, where that is more than the settings allow.
        """
        settings = self._settings.snapshots
        if not self.ledger.writable or (settings.mode == "off" and not share):
            return False
        allowance = shutil.disk_usage(self.directory).free * max(settings.free_share, share)
        meter = self._meters(f"saving {self.shown}", size_of(self.tree))
        options: Any = {"reflink": settings.mode != "copy", "allowance": allowance}
        try:
            saved = self.snapshots.save(self.head, self.tree, meter, **options)
            if not saved and columns is not None:
                spare = lifecycle_of(self.path).spared_files(self.path, columns)
                saved = bool(spare) and self.snapshots.save(
                    self.head, self.tree, meter, spare=spare, **options
                )
            ranks = [None, "run", "cache", "always"]
            if saved and ranks.index(keep) > ranks.index(
                self.ledger.sections["keep"].get(self.head)
            ):
                self.update(keep={self.head: keep})
        except OSError as error:
            raise StoreError(
                f"can't save {self.shown}, so it was left alone: {error.strerror}; make room in"
                f" {self.directory} (see ninja cache evict), or set cache.snapshots.mode to off"
            ) from None
        return saved

    def verify(self, version: str) -> None:
        """Read a snapshot back. Raises StoreError if it is damaged."""
        size = size_of(self.snapshots.saved[version].tree)
        self.snapshots.verify(version, self._meters(f"checking {self.shown}", size))

    def begin(self, step: str | None, back_to: str) -> None:
        """Record that `step`, or with None a restore, is about to write."""
        if self.ledger.writable:
            self._heartbeat.start()
        self.update(state={"intent": {"step": step, "back_to": back_to}})

    def written(self) -> Tree:
        """What a step has left, made sure of on disk."""
        tree = self.look()
        for name, entry in tree.items():
            if entry != self.tree.get(name) and entry.kind in "fd" and self.ledger.writable:
                durable.sync(self.path + name)
        return tree

    def go_to(self, version: str, **changes: dict[str, Any]) -> None:
        """Restore a version that `can_reach`. Save the present one first, if it matters."""
        self.begin(None, version)
        self._restore(version, self.tree, "restoring", **changes)

    def _restore(self, version: str, present: Tree, doing: str, **changes: dict[str, Any]) -> None:
        tree = self.snapshots.saved[version].tree
        meter = self._meters(f"{doing} {self.shown}", size_of(tree))
        try:
            self.snapshots.restore(version, present, meter)
            self.move(rescan_as(self.path, tree), FOUND, **changes)
        except OSError as error:
            raise StoreError(
                f"can't finish {doing} {self.shown}: {error.strerror}; the next run will try again"
            ) from None
        finally:
            self._heartbeat.stop()

    def roll_back(self) -> str | None:
        """Undo the open write. Returns what to tell the user, if anything had changed."""
        return self._undo(self.look())

    def _undo(self, found: Tree) -> str | None:
        step, version = self.state["intent"]["step"], self.state["intent"]["back_to"]
        if digest(found) == version:
            self.move(found, FOUND)
            return None
        if self.snapshots.can_restore(version, found):
            self._restore(version, found, "rolling back")
            return f"{self.shown} was rolled back" + (f" to before step {step!r}" if step else "")
        why = f"step {step!r} changed it and failed, and there is no snapshot to go back to"
        self.move(found, f"(damaged by {step})", state={"damaged": why})
        return f"{self.shown} is marked as damaged: {why}"

    def take_back(self, version: str, edits: int) -> bool:
        """Undo a change that no write was open for, if the snapshots have enough of `version`.

        It may have been someone's edit, so it is saved first. `edits` is the count before it.
        """
        if not self.snapshots.can_restore(version, self.tree):
            return False
        self._rescue(self.tree, version)
        self.update(state={"damaged": None, "edits": edits})
        self.go_to(version)
        return True

    def recover(self) -> str | None:
        """Deal with a write that a dead process left open. Returns what to tell the user."""
        if not (intent := self.state.get("intent")):
            return None
        found, deadline = self.look(), self._heartbeat.last_possible_write()
        version, step = digest(found), intent["step"]
        changed = [e for name, e in found.items() if e.kind == FILE and e != self.tree.get(name)]
        if version not in (self.head, intent["back_to"]) and any(
            e.ctime > deadline for e in changed
        ):
            return self._note_late_edit(found, deadline, step)
        if not self.ledger.writable and self.snapshots.can_restore(intent["back_to"], found):
            self.recovered_on_paper = True
            self.move(self.snapshots.saved[intent["back_to"]].tree, FOUND)
            return f"{self.shown} was left half-written by a killed run, and will be rolled back"
        if step and version != self.head and self.snapshots.can_restore(intent["back_to"], found):
            self._rescue(found, intent["back_to"])
            self._heartbeat.start()
            return (
                f"{self._undo(found)}, whose run was killed; what it left is saved as {version[:8]}"
            )
        if self.ledger.writable:
            self._heartbeat.start()
        return self._undo(found)

    def _rescue(self, found: Tree, back_to: str) -> None:
        """Save `found`, but for the untouched files that there was no room for in `back_to`."""
        version, old = digest(found), self.snapshots.saved[back_to].tree
        spared = (old.keys() & found.keys()) - self.snapshots.copies_of(back_to).keys()
        self.save_anyhow(found, {name for name in spared if found[name].kind == FILE})
        row = self.version(version) or Version(KILLED, "", time.time(), size_of(found), {})
        self.update(versions={version: row}, keep={version: "always"})

    def save_anyhow(
        self, tree: Tree, spare: Collection[str], sources: Mapping[str, str] = {}
    ) -> None:
        """As `Snapshots.save`, in however much room that takes."""
        meter = self._meters(f"saving {self.shown}", size_of(tree))
        options: Any = {"reflink": True, "allowance": float("inf"), "sources": sources}
        try:
            self.snapshots.save(digest(tree), tree, meter, spare=spare, **options)
        except OSError as error:
            raise StoreError(
                f"{self.shown} is half-written, and that state can't be saved before it is rolled"
                f" back: {error.strerror}; make room in {self.directory}"
            ) from None

    def _note_late_edit(self, found: Tree, deadline: int, step: str | None) -> str | None:
        state: dict[str, Any] = {"edits": self.state.get("edits", 0) + 1}
        if self._is_replaced(found) and all(e.ctime > deadline for e in found.values()):
            self.move(found, FOUND, state=state, histories=dict.fromkeys(self.histories()))
        else:
            doing = f"step {step!r}" if step else "a restore"
            state["damaged"] = f"{doing} was killed while writing it, and it has been edited since"
            self.move(found, EDITED, state=state)
        return None
