"""Saved versions of one dataset: a manifest each, over shared clones and packs."""

import errno
import fcntl
import os
import shutil
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing, suppress
from functools import cached_property
from typing import IO, BinaryIO, NamedTuple

from shinobi.lifecycle import lifecycle_of
from shinobi.store import STORE, durable
from shinobi.store.blocks import Index, Meter, OverAllowanceError, Packs, PackWriter
from shinobi.store.fingerprints import DIRECTORY, FILE, OTHER, VOLATILE, Entry, Tree, tree_from
from shinobi.store.journal import FORMAT, line_of, records_in

_FICLONE = 0x40049409
# How many earlier copies of a file are searched for its blocks.
_EARLIER = 8
# Up to this size, a place in a pack is cheaper than a clone with an fsync of its own.
_TINY = 1 << 16


class Copy(NamedTuple):
    """Where one file's data is: in a clone, or in the blocks of `indexes`."""

    clone: str | None
    indexes: list[Index]
    objects: list[str]


class Snapshot(NamedTuple):
    """One saved version. A file with no copy is one that the step was not going to write."""

    time: float
    tree: Tree
    copies: dict[str, Copy]


class Snapshots:
    """Those of the dataset at `path`, kept in `directory`."""

    def __init__(self, path: str, directory: str) -> None:
        self._path = path
        self._manifests, self._objects = f"{directory}/snapshots", f"{directory}/objects"
        self._by_content: dict[str, Copy] = {}
        self._by_name: dict[str, deque[list[Index]]] = defaultdict(lambda: deque(maxlen=_EARLIER))
        self._sizes: dict[str, int] = {}

    @cached_property
    def saved(self) -> dict[str, Snapshot]:
        """By version, oldest first. One whose data has gone missing doesn't count."""
        found = {}
        present = set(durable.names_in(self._objects))
        for name in durable.names_in(self._manifests):
            with open(f"{self._manifests}/{name}", "rb") as file:
                for record in records_in(file) if name.endswith(".json") else ():
                    copies = {name: Copy(*copy) for name, copy in record["copies"].items()}
                    snapshot = Snapshot(record["time"], tree_from(record["tree"]), copies)
                    if present.issuperset(_objects_of([snapshot])):
                        found[name.removesuffix(".json")] = snapshot
        found = dict(sorted(found.items(), key=lambda item: item[1].time))
        for snapshot in found.values():
            self._remember(snapshot)
        return found

    def _remember(self, snapshot: Snapshot) -> None:
        for name, copy in snapshot.copies.items():
            self._by_content[snapshot.tree[name].content] = copy
            if copy.indexes and copy.indexes not in self._by_name[name]:
                self._by_name[name].append(copy.indexes)
        self._by_content.pop("", None)
        for name in _objects_of([snapshot]).difference(self._sizes):
            self._sizes[name] = os.stat(f"{self._objects}/{name}").st_size

    def manifest_of(self, version: str) -> str | None:
        """Its path, if `version` is saved."""
        return f"{self._manifests}/{version}.json" if version in self.saved else None

    def size(self) -> int:
        """In bytes. A clone counts in full, though it shares most of its space."""
        return sum(self._sizes.values()) if self.saved else 0

    def size_of_only(self, versions: Collection[str]) -> int:
        """The bytes that dropping these would free."""
        others = (self.copies_of(key) for key in self.saved if key not in versions)
        needed = {name for copies in others for copy in copies.values() for name in copy.objects}
        return sum(size for name, size in self._sizes.items() if name not in needed)

    def copies_of(self, version: str) -> dict[str, Copy]:
        """Its own, and for a file that it spared, that of any snapshot with the same content."""
        _, tree, own = self.saved[version]
        others = ((name, self._by_content.get(entry.content)) for name, entry in tree.items())
        return {name: copy for name, copy in others if copy} | own

    def can_restore(self, version: str, present: Tree) -> bool:
        """Whether `version` is saved, or at least all in which it differs from `present`."""
        if version not in self.saved:
            return False
        copies = self.copies_of(version)
        return all(
            name in copies or _is_unchanged(entry, present.get(name))
            for name, entry in self.saved[version].tree.items()
            if entry.kind == FILE
        )

    def save(
        self,
        version: str,
        tree: Tree,
        meter: Meter,
        *,
        reflink: bool,
        allowance: float,
        spare: Collection[str] = (),
        sources: Mapping[str, str] = {},
    ) -> bool:
        """Save the dataset, which is `tree`, but for the files `spare`. Some may be at `sources`.

        Returns False, with nothing stored, if that would write more than `allowance` bytes.
        """
        copies = dict(self.saved[version].copies) if version in self.saved else {}
        files = {name: entry for name, entry in tree.items() if entry.kind in (FILE, VOLATILE)}
        wanted = [name for name in files if name not in copies and name not in spare]
        if version in self.saved and not any(files[name].kind == FILE for name in wanted):
            return True
        for directory in (self._manifests, self._objects):
            durable.make_directory(directory)
        try:
            with closing(PackWriter(self._objects, allowance, meter)) as writer:
                for name in wanted:
                    source = sources.get(name, self._path + name)
                    copy = self._by_content.get(files[name].content)
                    copy = copy or (
                        self._clone(source) if reflink and files[name].size > _TINY else None
                    )
                    if copy is None and files[name].size > allowance and not self._by_name[name]:
                        raise OverAllowanceError
                    copies[name] = copy or self._pack(name, source, writer)
            durable.sync(self._objects)
            self._publish(version, Snapshot(time.time(), tree, copies))
        except OverAllowanceError:
            self.drop(())
            return False
        except BaseException:
            self.drop(())
            raise
        return True

    def _publish(self, version: str, snapshot: Snapshot) -> None:
        snapshot = snapshot._replace(
            copies={n: c for n, c in snapshot.copies.items() if n in snapshot.tree}
        )
        line = line_of({"format": FORMAT, **snapshot._asdict()})
        durable.replace(f"{self._manifests}/{version}.json", line)
        self.saved[version] = snapshot
        self._remember(snapshot)

    def _pack(self, name: str, source: str, writer: PackWriter) -> Copy:
        indexes, packs = writer.copy(source, self._by_name[name])
        return Copy(None, indexes, sorted(packs))

    def _clone(self, path: str) -> Copy | None:
        clone = os.urandom(8).hex()
        target = f"{self._objects}/{clone}"
        with open(path, "rb") as source, open(durable.create(target), "wb") as file:
            if reflink_file(source, file):
                os.fsync(file.fileno())
                return Copy(clone, [], [clone])
        os.unlink(target)
        return None

    def restore(self, version: str, present: Tree, meter: Meter) -> None:
        """Make the dataset, which is now `present`, that version. Safe to begin again."""
        tree, copies = self.saved[version].tree, self.copies_of(version)
        for name in ("", *lifecycle_of(self._path).companions):
            if name not in tree and (name in present or not name):
                durable.remove(self._path + name)
        for name, entry in tree.items():
            path = self._path + name
            is_new = _make_way(path, entry)
            if entry.kind == DIRECTORY:
                os.makedirs(os.path.realpath(path), exist_ok=True)
                for child in os.listdir(path):
                    if f"{name}/{child}" not in tree and not child.startswith((STORE, ".nfs")):
                        durable.remove(f"{path}/{child}")
            elif name in copies and (is_new or not _is_unchanged(entry, present.get(name))):
                self._restore_file(path, entry, copies[name], meter)
        for name, entry in reversed(tree.items()):
            if entry.kind == DIRECTORY:
                _set_mode(self._path + name, entry.mode)
                durable.sync(self._path + name)
        durable.sync(os.path.dirname(self._path))

    def _restore_file(self, path: str, entry: Entry, copy: Copy, meter: Meter) -> None:
        if os.path.exists(path) and not os.access(path, os.W_OK):
            if entry.kind == VOLATILE:
                return
            os.chmod(path, entry.mode | 0o600)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            file.truncate(0 if copy.clone else entry.size)
            if copy.clone is None:
                Packs(self._objects).restore(copy.indexes, entry.size, file, meter)
            else:
                with open(f"{self._objects}/{copy.clone}", "rb") as source:
                    if not reflink_file(source, file):
                        shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        _set_mode(path, entry.mode)

    def verify(self, version: str, meter: Meter) -> None:
        """Read all the blocks of a version. Raises StoreError if one is damaged."""
        tree, copies = self.saved[version][1:]
        for name, copy in copies.items():
            if copy.clone is None:
                Packs(self._objects).restore(copy.indexes, tree[name].size, None, meter)

    def drop(self, versions: Iterable[str]) -> None:
        """Forget these, and delete all data that no other needs."""
        gone = set(versions)
        for version in [each for each in self.saved if each not in gone] if gone else ():
            # What it has borrowed should outlast the lender, but a full disk must not stop this.
            if len(copies := self.copies_of(version)) > len(self.saved[version].copies):
                with suppress(OSError):
                    self._publish(version, self.saved[version]._replace(copies=copies))
        for version in gone:
            self.saved.pop(version, None)
        for name in durable.names_in(self._manifests):
            if name.removesuffix(".json") not in self.saved:
                os.unlink(f"{self._manifests}/{name}")
        for name in set(durable.names_in(self._objects)) - _objects_of(self.saved.values()):
            os.unlink(f"{self._objects}/{name}")
        for cache in (self._by_content, self._by_name, self._sizes):
            cache.clear()
        for snapshot in self.saved.values():
            self._remember(snapshot)


def _objects_of(snapshots: Iterable[Snapshot]) -> set[str]:
    return {name for each in snapshots for copy in each.copies.values() for name in copy.objects}


def _is_unchanged(entry: Entry, present: Entry | None) -> bool:
    return entry.kind == FILE and present is not None and present.content == entry.content


def _set_mode(path: str, mode: int) -> None:
    status = os.stat(path)
    if status.st_mode & 0o7777 != mode and os.geteuid() in (0, status.st_uid):
        os.chmod(path, mode)


def _make_way(path: str, entry: Entry) -> bool:
    """Leave at `path` the link that `entry` is, or else something of its kind, or nothing."""
    if (os.readlink(path) if os.path.islink(path) else "") != entry.link:
        durable.remove(path)
        if entry.link:
            os.symlink(entry.link, path)
        return True
    if entry.kind != OTHER and os.path.isdir(path) != (entry.kind == DIRECTORY):
        durable.remove(os.path.realpath(path))
    return not os.path.exists(path)


def reflink_file(source: BinaryIO, target: IO[bytes]) -> bool:
    """Make `target` a reflink of `source`, if the file system can."""
    try:
        fcntl.ioctl(target.fileno(), _FICLONE, source.fileno())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
            raise
        return False
    return True
