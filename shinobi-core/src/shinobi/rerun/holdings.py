"""The claims that a run holds, and the datasets that it has opened under them."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from shinobi.exceptions import RerunError
from shinobi.store import STORE, durable
from shinobi.store.fingerprints import Tree

if TYPE_CHECKING:
    from shinobi.engine.run import Run
    from shinobi.store.claims import Claims, Rival
    from shinobi.store.dataset import Dataset
    from shinobi.store.owner import Owner


def sweep_containers(workspace: str, dead: "Owner | None" = None) -> None:
    """Stop any, and any jobs, that a killed run has left there, since they may still be writing."""
    if durable.names_in(f"{workspace}/{STORE}/jobs"):
        from shinobi.containers.leftovers import sweep

        sweep(workspace, dead)


class Need(NamedTuple):
    """How a run will use a path. A dataset is claimed where it lies, for every workspace to see."""

    writes: bool
    is_dataset: bool
    #: False if a step makes it before any uses it.
    is_input: bool = True


class Holdings:
    """With `dry`, nothing is claimed or written."""

    def __init__(self, run: "Run", target: str, *, dry: bool) -> None:
        self._run, self._target, self._dry = run, target, dry
        self.datasets: dict[str, Dataset] = {}
        #: What others had done to each dataset when it was opened.
        self.news: dict[str, str | None] = {}
        #: When a claim was last taken.
        self.claimed_at = time.time()
        #: Whose life the claims go by, if not this process's.
        self.owner: Owner | None = None
        self._ledgers: dict[str, set[str]] = {}

    @cached_property
    def claims(self) -> "Claims":
        """Made on first use: a run that touches no path needs none."""
        from shinobi.store.claims import Claims

        return Claims(self._run.id, self._target, self._run.workspace, self.owner)

    def has_ledger(self, path: str) -> bool:
        """Whether some run has recorded versions of `path`."""
        parent, _, name = path.rpartition("/")
        if parent not in self._ledgers:
            self._ledgers[parent] = set(durable.names_in(f"{parent}/{STORE}/data"))
        return name in self._ledgers[parent] or path in self.datasets

    def acquire(self, needs: Callable[[], Mapping[str, Need]]) -> Mapping[str, Need]:
        """Claim all that a run needs, waiting for others, and clean up after dead ones."""
        told, pause, wanted = None, 0.02, needs()
        while not self._dry and (rival := self.take(wanted)):
            if rival.claim.run in self._run.in_functions:
                raise RerunError(
                    f"{rival.describe()}, which may be waiting for this call. To call steps from a"
                    " step's own threads, submit contextvars.copy_context().run with each"
                )
            if rival.claim.run != told:
                told = rival.claim.run
                self._run.warn(f"waiting: {rival.describe()}")
            # At random, so that two runs which keep seeing each other's claims fall out of step.
            time.sleep(pause * (1 + os.urandom(1)[0] / 255))
            pause = min(pause * 1.5, 0.5)
            self._run.interrupts.check()
            self._ledgers.clear()
            wanted = needs()
        return wanted

    def take(self, needs: Mapping[str, Need]) -> "Rival | None":
        """Claim these now, and clean up after dead runs; or else say who is in the way."""
        from shinobi.store.aside import undo_dead_run

        workspace = self._run.workspace
        wanted: dict[str, dict[str, bool]] = defaultdict(dict, {workspace: {}})
        for path, need in needs.items():
            parent, _, name = path.rpartition("/")
            if need.is_dataset:
                wanted[parent or "/"][name] = need.writes
            else:
                wanted[workspace][path.removeprefix(f"{workspace}/")] = need.writes
        if rival := self.claims.take(wanted):
            return rival
        for claim in self.claims.dead:
            sweep_containers(claim.workspace, claim.owner)
            for notice in undo_dead_run(claim.workspace, claim.run):
                self._run.warn(notice)
        self.claims.recovered()
        self.claimed_at = time.time()
        return None

    def open(self, path: str, writes: bool, known: Tree | None = None) -> "Dataset":
        """The dataset at `path`, claimed, recovered and up to date with what is on disk."""
        from shinobi.store.dataset import Dataset

        dataset = self.datasets.get(path)
        if dataset and (dataset.claimed_to_write or not writes):
            return dataset
        if not self._dry and (rival := self.take({path: Need(writes, is_dataset=True)})):
            raise RerunError(f"{rival.describe()}; use --resume when that has ended")
        writable = writes and not self._dry and os.path.dirname(path) not in self.claims.read_only
        dataset = Dataset(path, self._run.settings, self._run.meter, writable=writable)
        if dataset.state.get("intent") and not self._dry:
            if not writes:
                return self.open(path, True, known)
            if not writable:
                raise RerunError(
                    f"a killed run left {dataset.shown} half-written, and you can't write beside it"
                    " to roll it back; ask its owner to run: ninja workspace reconcile"
                )
        dataset.claimed_to_write = writes
        if notice := dataset.recover():
            dataset.recovery = notice
            self._run.warn(notice)
        self.news[path] = None if dataset.recovered_on_paper else dataset.sync(known)
        self.datasets[path] = dataset
        if writable and os.path.dirname(path) != self._run.workspace:
            self._note_elsewhere(path)
        return dataset

    def _note_elsewhere(self, path: str) -> None:
        """So that the maintenance commands find it from this workspace."""
        from shinobi.store.runs import file_name

        with suppress(OSError):
            os.makedirs(folder := f"{self._run.workspace}/{STORE}/elsewhere", exist_ok=True)
            if not os.path.exists(note := f"{folder}/{file_name(path)}"):
                durable.replace(note, os.fsencode(path), durable=False)

    def release(self) -> None:
        """Give up every claim."""
        if "claims" in vars(self):
            self.claims.release()
