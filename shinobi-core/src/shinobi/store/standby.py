"""What can be kept of a dataset at next to no cost, in case a reader writes it."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryDirectory, TemporaryFile
from weakref import WeakSet

from shinobi.store import STORE
from shinobi.store.fingerprints import FILE, VOLATILE, Entry, Tree
from shinobi.store.snapshots import reflink_file

_IN_MEMORY, _MOST_CLONES = 16 << 20, 64
# For all that this process holds at once.
_ALL_IN_MEMORY, _ALL_CLONES = 256 << 20, 256
_live: "WeakSet[Standby]" = WeakSet()
_lock = threading.Lock()


class Standby:
    """The smallest files in memory, and reflinks of the others.

    None has a name on disk, so a shared claim is enough, and a kill leaves nothing behind.
    """

    def __init__(self, path: str, tree: Tree, *, reflink: bool) -> None:
        self._path, self._open = path, ExitStack()
        self._small: dict[str, bytes] = {}
        self._clones: dict[str, str] = {}
        self._size = 0
        files = [(e.size, name) for name, e in tree.items() if e.kind in (FILE, VOLATILE)]
        room, most = self._allowance()
        with suppress(OSError):
            for size, name in sorted(files):
                if (room := room - size) >= 0:
                    self._read(name, tree[name])
                elif not (reflink and len(self._clones) < most and self._clone(name, tree[name])):
                    break

    def _allowance(self) -> tuple[int, int]:
        """In bytes and in clones. A step may read hundreds of tables, and a cluster run as many."""
        with _lock:
            held = [(each._size, len(each._clones)) for each in _live]
            _live.add(self)
        room = _ALL_IN_MEMORY - sum(size for size, _ in held)
        return min(_IN_MEMORY, room), min(_MOST_CLONES, _ALL_CLONES - sum(n for _, n in held))

    def _read(self, name: str, entry: Entry) -> None:
        with open(self._path + name, "rb") as file:
            data = file.read()
            if _is_still(entry, file.fileno()):
                self._small[name] = data
                self._size += len(data)

    def _clone(self, name: str, entry: Entry) -> bool:
        store = os.path.join(os.path.dirname(self._path), STORE)
        clone = self._open.enter_context(TemporaryFile(dir=store))  # noqa: SIM115
        with open(self._path + name, "rb") as file:
            if is_done := reflink_file(file, clone) and _is_still(entry, file.fileno()):
                self._clones[name] = f"/proc/self/fd/{clone.fileno()}"
        return is_done

    @contextmanager
    def files(self) -> Iterator[dict[str, str]]:
        """For each name that was kept, a path from which it can be read."""
        with TemporaryDirectory() as directory:
            paths = {name: f"{directory}/{n}" for n, name in enumerate(self._small)}
            for name, path in paths.items():
                with open(path, "wb") as file:
                    file.write(self._small[name])
            yield paths | self._clones

    def close(self) -> None:
        """Let go of it all."""
        with _lock:
            _live.discard(self)
        self._small.clear()
        self._open.close()


def _is_still(entry: Entry, descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return entry.kind == VOLATILE or (status.st_size, status.st_ctime_ns) == (
        entry.size,
        entry.ctime,
    )
