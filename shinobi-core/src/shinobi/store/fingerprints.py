"""Telling what is at a path, while reading as little of it as possible."""

import errno
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_128

from shinobi.lifecycle import lifecycle_of
from shinobi.store import STORE, clock

#: Files up to this size are known by their content, until a tree has this much of them.
SMALL_FILE, SMALL_TOTAL = 64 << 20, 1 << 30
_SAMPLE = 4096
FILE, DIRECTORY, VOLATILE, OTHER = "f", "d", "v", "o"
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Entry(NamedTuple):
    """One name in a tree. If it is a link, all but `link` describes what that points to."""

    kind: str
    link: str
    mode: int
    size: int
    mtime: int
    #: 0 if the file was read so soon after a write that its times prove nothing.
    ctime: int
    inode: int
    #: A hash of the data or, after a "?", of the status that stands for it.
    content: str = ""
    sample: str = ""


#: Entries by what follows the root's path: "" for the root, "/table.dat", ".flagversions".
Tree = dict[str, Entry]


def tree_from(stored: Mapping[str, Any]) -> Tree:
    """A tree that has been through JSON."""
    return {name: Entry(*entry) for name, entry in stored.items()}


def digest(tree: Tree) -> str:
    """The id of this content, which is also its version. That of nothing at all is `ABSENT`."""
    parts = (
        f"{n}\0{e.kind}\0{e.link}\0{e.content}\0" for n, e in tree.items() if e.kind != VOLATILE
    )
    return xxh3_64_hexdigest(os.fsencode("".join(parts)))


ABSENT = digest({})


def size_of(tree: Tree) -> int:
    """In bytes."""
    return sum(entry.size for entry in tree.values())


def scan(
    path: str,
    known: Tree | None = None,
    *,
    skip: Collection[str] = (),
    settle: bool = False,
    sample: bool = False,
) -> Tree:
    """The tree at `path`. Files whose status is as in `known` are not read.

    With `settle`, wait until all times can be trusted, so that the next scan reads nothing.
    With `sample`, don't trust them alone: read the two ends of each file too.
    """
    tree, known, hashed = listing(path, skip), known or {}, 0
    for name, entry in tree.items():
        if entry.kind != FILE:
            continue
        is_small = entry.size <= SMALL_FILE and (hashed := hashed + entry.size) <= SMALL_TOTAL
        ends = _ends(path + name, entry.size) if sample else ""
        before = known.get(name)
        if before and before[3:7] == entry[3:7] and (before.sample in ("", ends) or not ends):
            tree[name] = Entry(*entry[:7], before.content, ends)
            continue
        wait = clock.unsettled(entry.ctime)
        if wait and (settle or not is_small):
            time.sleep(wait)
            wait = 0
        content = _hash(path + name, entry.size) if is_small else None
        content = content or "?" + xxh3_64_hexdigest(f"{entry[3:7]}{ends}".encode())
        tree[name] = Entry(*entry[:5], 0 if wait else entry.ctime, entry.inode, content, ends)
    return tree


def rescan_as(path: str, tree: Tree) -> Tree:
    """The tree at `path`, where we have just put the content of `tree` ourselves."""
    found = listing(path)
    time.sleep(max((clock.unsettled(e.ctime) for e in found.values() if e.kind == FILE), default=0))
    same = {n: e for n, e in found.items() if n in tree and e.size == tree[n].size}
    return scan(path, {n: e._replace(content=tree[n].content) for n, e in same.items()})


def listing(path: str, skip: Collection[str] = ()) -> Tree:
    """The status of all that is at `path`, through links, with parents before their children."""
    root = _entry(path)
    if root is None or root.kind != DIRECTORY:
        return {"": root} if root else {}
    lifecycle = lifecycle_of(path)
    tree: Tree = {}
    for name in ("", *lifecycle.companions):
        for inner, entry in _walk(path, name, skip, ()):
            is_volatile = entry.kind == FILE and inner.rpartition("/")[2] in lifecycle.volatile
            tree[inner] = entry._replace(kind=VOLATILE) if is_volatile else entry
    return tree


def _walk(
    root: str, name: str, skip: Collection[str], above: tuple[str, ...]
) -> Iterator[tuple[str, Entry]]:
    path = root + name
    if path in skip or (entry := _entry(path)) is None:
        return
    if entry.kind != DIRECTORY:
        yield name, entry
        return
    real = (
        os.path.realpath(path)
        if entry.link or not above
        else f"{above[-1]}/{name.rpartition('/')[2]}"
    )
    if any(f"{each}/".startswith(f"{real}/") for each in above):
        # A link to a directory that we are inside.
        yield name, entry._replace(kind=OTHER)
        return
    yield name, entry
    for child in sorted(os.listdir(path)) if os.access(path, os.R_OK | os.X_OK) else ():
        if child != STORE and not child.startswith(".nfs"):
            yield from _walk(root, f"{name}/{child}", skip, (*above, real))


def _entry(path: str) -> Entry | None:
    link = ""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            link = os.readlink(path)
            status = os.stat(path)
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return Entry(OTHER, link, 0, 0, 0, 0, 0) if link else None
    mode = status.st_mode
    kind = FILE if stat.S_ISREG(mode) else DIRECTORY if stat.S_ISDIR(mode) else OTHER
    size = status.st_size if kind == FILE else 0
    times = status.st_mtime_ns, status.st_ctime_ns
    return Entry(kind, link, stat.S_IMODE(mode), size, *times, status.st_ino)


def _hash(path: str, size: int) -> str | None:
    hasher = xxh3_128()
    try:
        if size:
            with open(path, "rb", buffering=0) as file:
                while block := file.read(1 << 18):
                    hasher.update(block)
    except (PermissionError, FileNotFoundError):
        return None
    return hasher.hexdigest()


def _ends(path: str, size: int) -> str:
    with open(path, "rb", buffering=0) as file:
        last = os.pread(file.fileno(), _SAMPLE, max(size - _SAMPLE, 0))
        return xxh3_64_hexdigest(file.read(_SAMPLE) + last)


def is_replaced(before: Tree, after: Tree, since: float) -> bool:
    """Whether `after` is another dataset altogether, and not `before` edited or copied.

    Steps have been changing `before` from the time `since`.
    """
    if "" not in before or "" not in after:
        return True
    files = [[name for name, e in tree.items() if e.kind == FILE] for tree in (before, after)]
    if len(files[0]) == 1 and files[0] == files[1]:
        # Editors replace the file that they change, so a new inode proves nothing.
        return False
    own = (name for name, old in before.items() if name[:1] in ("", "/") and old.kind != VOLATILE)
    pairs = [(before[name], after.get(name)) for name in own]
    if any(new and (old.inode, old.ctime) == (new.inode, new.ctime) for old, new in pairs):
        return False
    # After a copy or a chmod, only large files look changed, since we can't compare those.
    alike = [
        (old, new)
        for old, new in pairs
        if new and old.size == new.size and (old.content == new.content or old.content[:1] == "?")
    ]
    # A copy that keeps times, if only to the second, shows that it has some step's work in it.
    return len(alike) < len(pairs) and not any(
        old.kind == FILE and old.mtime / 1e9 > since and new.mtime in (old.mtime, _whole(old.mtime))
        for old, new in alike
    )


def _whole(nanoseconds: int) -> int:
    return nanoseconds - nanoseconds % 1_000_000_000
