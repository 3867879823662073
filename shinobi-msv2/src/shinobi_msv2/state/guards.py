"""Keeping the store's operations and runs off each other's datasets."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shinobi.cli.upkeep import Keeper, keeping
from shinobi.config import Settings
from shinobi.store.dataset import Dataset
from shinobi.store.fingerprints import VOLATILE, Tree, listing
from shinobi_msv2.closure import DatasetClosure, resolve_dataset_closure
from shinobi_msv2.state.records import StateError

# Whoever holds casacore's write lock may have changes that aren't on disk. It is tried in another
# process, since closing the file in this one would drop any lock that our caller has on it.
_HELD = 75
_TRY_LOCKS = f"""
import fcntl, sys
for path in sys.argv[1:]:
    try:
        with open(path) as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
    except BlockingIOError:
        sys.exit({_HELD})
    except OSError:
        pass
"""


class Guard:
    """The claims of one operation."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper

    def claim(self, paths: Iterable[Path], *, writes: bool) -> None:
        """Raises StateError if a run holds one of these, or has left one unsound."""
        names = [str(path) for path in paths]
        if problem := self.keeper.claim(names, writes=writes):
            raise StateError("busy", problem)
        for dataset in filter(None, map(self.keeper.look, names)):
            if dataset.state.get("intent"):
                raise StateError(
                    "unfinished-write",
                    f"a killed run left {dataset.shown} half-written; to roll that back, run in"
                    f" {os.path.dirname(dataset.path)}: ninja workspace reconcile",
                )
            # Once it has been replaced, the mark no longer holds.
            if not writes and dataset.state.get("damaged") and _is_still_damaged(dataset):
                raise StateError(
                    "damaged-source",
                    f"{dataset.shown} is marked as damaged: {dataset.state['damaged']};"
                    f" see: ninja history {dataset.shown}",
                )

    def drop_dead_claims(self, path: Path) -> None:
        """Those in this workspace, and beside `path`. Taking any claim does that."""
        self.keeper.claim([f"{path.parent}/."], writes=False)

    def claim_whole(self, root: Path, shown: str | Path) -> DatasetClosure:
        """For reading: the Measurement Set at `root`, and all that it takes tables from."""
        self.claim([root], writes=False)
        closure = resolve_dataset_closure(root, storage_namespace="/", max_resources=100_000)
        if not closure.valid:
            raise StateError(
                "invalid-source",
                f"{shown} can't be exported: {closure.message}",
                details={"status": closure.status.value},
            )
        outside = [each.path for each in closure.resources if each.external_to_root]
        owners = {up for path in outside for up in (path, *path.parents) if _is_table(up)}
        self.claim(sorted(up for up in owners if not _is_table(up.parent)), writes=False)
        locks = [each.path / "table.lock" for each in closure.resources]
        if subprocess.run([sys.executable, "-ISc", _TRY_LOCKS, *locks]).returncode == _HELD:
            problem = f"a program has {shown} open for writing; close it there, and try again"
            raise StateError("busy", problem)
        return closure


def _is_table(path: Path) -> bool:
    return os.path.exists(path / "table.dat")


def _is_still_damaged(dataset: Dataset) -> bool:
    dataset.sync()
    return bool(dataset.state.get("damaged"))


@contextmanager
def guarded() -> Iterator[Guard]:
    """For the length of an operation."""
    with keeping("ninja state", Settings.model_construct()) as keeper:
        yield Guard(keeper)


def stamps_of(closure: DatasetClosure) -> Tree:
    """The status of its files, which any write changes, even by a program that takes no claim."""
    tops = [each.path for each in closure.resources if each.external_to_root]
    return {
        f"{top}{name}": entry
        for top in (closure.root, *tops)
        for name, entry in listing(str(top)).items()
        if name.startswith("/") and entry.kind != VOLATILE
    }
