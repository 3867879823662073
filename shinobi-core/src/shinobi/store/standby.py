"""What can be kept of a dataset at next to no cost, in case a reader writes it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryDirectory, TemporaryFile

from shinobi.store import STORE
from shinobi.store.fingerprints import FILE, VOLATILE, Entry, Tree
from shinobi.store.snapshots import reflink_file

_IN_MEMORY, _MOST_CLONES = 16 << 20, 64


class Standby:
    """The smallest files in memory, and reflinks of the others.

    None has a name on disk, so a shared claim is enough, and a kill leaves nothing behind.
    It takes that `share` of the memory and descriptors that a step may use so.
    """

    def __init__(self, path: str, tree: Tree, *, reflink: bool, share: float) -> None:
        self._path, self._open = path, ExitStack()
        self._small: dict[str, bytes] = {}
        self._clones: dict[str, str] = {}
        files = [(e.size, name) for name, e in tree.items() if e.kind in (FILE, VOLATILE)]
        room, most = _IN_MEMORY * share, int(_MOST_CLONES * share) if reflink else 0
        with suppress(OSError):
            for size, name in sorted(files):
                if (room := room - size) >= 0:
                    self._read(name, tree[name])
                elif not (len(self._clones) < most and self._clone(name, tree[name])):
                    break

    def _read(self, name: str, entry: Entry) -> None:
        with open(self._path + name, "rb") as file:
            data = file.read()
            if _is_still(entry, file.fileno()):
                self._small[name] = data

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
        self._small.clear()
        self._open.close()


def _is_still(entry: Entry, descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return entry.kind == VOLATILE or (status.st_size, status.st_ctime_ns) == (
        entry.size,
        entry.ctime,
    )
