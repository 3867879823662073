"""Writes that must survive a crash, in directories that a group may share."""

import os
import shutil
import stat
from contextlib import suppress


def sync(path: str) -> None:
    """Put a file's data, or a directory's names, on disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def make_directory(path: str, mode: int | None = None) -> None:
    """Make `path` and its parents, each as open to others as the directory that holds it."""
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        make_directory(parent)
        inherited = stat.S_IMODE(os.stat(parent).st_mode)
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
            os.chmod(path, inherited if mode is None else mode | inherited & stat.S_ISGID)


def create(path: str, flags: int = os.O_EXCL) -> int:
    """Open a new file for writing, as open to others as its directory."""
    handle = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    directory = os.stat(os.path.dirname(path)).st_mode
    with suppress(PermissionError):
        os.fchmod(handle, directory & (0o644 if directory & stat.S_ISVTX else 0o666))
    return handle


def replace(path: str, data: bytes, *, durable: bool = True) -> None:
    """Give `path` this content, whole or not at all."""
    draft = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(create(draft), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        remove(draft)
        raise
    if durable:
        sync(os.path.dirname(path))


def remove(path: str) -> None:
    """Delete a file, a link or a tree, if it is there. A link is never followed."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)


def names_in(directory: str) -> list[str]:
    """Sorted; none if it isn't there or isn't ours to read."""
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
