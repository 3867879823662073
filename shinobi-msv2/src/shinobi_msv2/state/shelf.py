"""Directories that never change, each named by what it holds and by the hash of its manifest."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from blake3 import blake3

from shinobi.exceptions import shortlist
from shinobi.store import durable
from shinobi.store.blocks import Meter
from shinobi.store.dataset import Meters
from shinobi_msv2.state.records import Inventory, Manifest, StateError, damaged, stored

MANIFEST, MSV4 = "manifest.json", "msv4.zarr"
_PREFIX = "blake3:"
M = TypeVar("M", bound=Manifest)


def id_of(data: bytes) -> str:
    """As every id is written."""
    return _PREFIX + blake3(data).hexdigest()


def short(identity: str) -> str:
    """Enough of an id to name it by."""
    return identity.removeprefix(_PREFIX)[:12]


def files_in(folder: Path) -> list[str]:
    """Relative paths, sorted."""
    found = (f"{above}/{name}" for above, _, names in os.walk(folder) for name in names)
    return sorted(path[len(str(folder)) + 1 :] for path in found)


def inventory_of(folder: Path, meters: Meters, known: Collection[str] = ()) -> Inventory:
    """Reads every file but the manifest and the `known` ones."""
    names = (name for name in files_in(folder) if name != MANIFEST and name not in known)
    sizes = {name: os.path.getsize(folder / name) for name in names}
    meter = meters("checking files", sum(sizes.values()))
    return {name: (size, hash_of(folder / name, meter)) for name, size in sizes.items()}


def hash_of(path: str | Path, meter: Meter) -> str:
    """Of a file's content."""
    hasher = blake3()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            hasher.update(block)
            meter(len(block))
    return hasher.hexdigest()


class Entry(NamedTuple, Generic[M]):
    """One directory."""

    folder: Path
    manifest: M

    def check_files(self, meters: Meters) -> None:
        """Raises StateError if any byte is not as it was written."""
        found, listed = inventory_of(self.folder, meters), self.manifest.files
        for name in sorted(found.keys() | listed.keys()):
            if name not in found:
                raise damaged(self.folder, f"{name} is missing")
            if name not in listed:
                raise damaged(self.folder, f"{name} has been added")
            if found[name] != listed[name]:
                raise damaged(self.folder / name, "its content has changed")


class Shelf(Generic[M]):
    """Those of one `kind`. Several may represent the same thing."""

    def __init__(self, directory: Path, model: type[M], kind: str) -> None:
        self.directory, self._model, self._kind = directory, model, kind

    def names(self, identity: str = "") -> list[str]:
        """Of those whose id begins so."""
        start = identity.strip().lower().removeprefix(_PREFIX)
        names = os.listdir(self.directory) if self.directory.exists() else ()
        return [n for n in names if len(n) == 129 and n[64] == "." and n[:64].startswith(start)]

    def _read(self, name: str) -> Entry[M]:
        file, identity = self.directory / name / MANIFEST, _PREFIX + name[65:]
        if not file.exists():
            raise damaged(file.parent, f"{MANIFEST} is missing")
        if id_of(data := file.read_bytes()) != identity:
            raise damaged(file, "its content has changed")
        manifest = stored(self._model, data, file)
        if manifest.identity != _PREFIX + name[:64]:
            raise damaged(file.parent, "it has been renamed")
        return Entry(file.parent, manifest.model_copy(update={"representation_id": identity}))

    def entries(self, identity: str = "", spoilt: list[StateError] | None = None) -> list[Entry[M]]:
        """Oldest first. With `spoilt`, one that can't be read goes there, and is passed over."""
        entries = []
        for name in self.names(identity):
            try:
                entries.append(self._read(name))
            except StateError as error:
                if spoilt is None:
                    raise
                spoilt.append(error)
        return sorted(entries, key=lambda entry: entry.manifest.captured_at)

    def find(self, identity: str, representation: str | None) -> Entry[M]:
        """By ids, or by how they begin. The default representation is the newest."""
        names = self.names(identity) if identity.strip().removeprefix(_PREFIX) else []
        whole = self._one(self._kind, identity, {name[:64] for name in names})
        if representation is None:
            spoilt: list[StateError] = []
            if entries := self.entries(whole, spoilt):
                return entries[-1]
            raise spoilt[0]
        start = representation.strip().lower().removeprefix(_PREFIX)
        own = {name[65:] for name in names if name[65:].startswith(start)}
        kind = f"representation of {short(whole)}"
        return self._read(f"{whole}.{self._one(kind, representation, own)}")

    def _one(self, kind: str, wanted: str, found: set[str]) -> str:
        if not found:
            command = "list" if self._kind == "state" else "list-derived"
            problem = f"no {kind} in {self.directory.parent} has the id {wanted!r}"
            raise StateError("not-found", f"{problem}; see: ninja state {command}")
        if len(found) > 1:
            choices = shortlist(sorted(map(short, found)))
            raise StateError("ambiguous", f"{wanted!r} begins several ids: {choices}; give more")
        return found.pop()

    def seal(self, folder: Path, manifest: M) -> Entry[M]:
        """Write the manifest into `folder`. Returns the entry that it will be on this shelf."""
        data = manifest.model_dump_json(exclude={"representation_id"}).encode()
        durable.replace(str(folder / MANIFEST), data, durable=False)
        sealed = manifest.model_copy(update={"representation_id": id_of(data)})
        name = f"{sealed.identity}.{sealed.representation_id}".replace(_PREFIX, "")
        return Entry(self.directory / name, sealed)
