"""What the commands that look after the store have in common."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from shinobi.cli.group import settings_from
from shinobi.config import Settings
from shinobi.engine.run import Run
from shinobi.exceptions import RerunError
from shinobi.rerun.holdings import Holdings, Need
from shinobi.store import STORE, durable
from shinobi.store.blocks import Meter
from shinobi.store.dataset import Dataset, directory_of
from shinobi.store.journal import StoreError


class Keeper:
    """Holds datasets for work that is not a run. Get one from `keeping`. Paths are real ones."""

    def __init__(self, run: Run, holdings: Holdings) -> None:
        self._run, self._holdings = run, holdings

    def claim(self, paths: Iterable[str], *, writes: bool) -> str | None:
        """Keep runs off these until the work ends; or else say who has one of them now.

        Any claim also cleans up after dead runs, in this workspace and beside the paths.
        """
        rival = self._holdings.take(dict.fromkeys(paths, Need(writes, is_dataset=True)))
        return f"{rival.describe()}; try again when that has ended" if rival else None

    def tidy(self) -> None:
        """Clean up after this workspace's dead runs, or wait for whoever is doing that."""
        self._holdings.acquire(dict)

    def look(self, path: str) -> Dataset | None:
        """Its record as it stands, if a run has kept versions of it."""
        if not self._holdings.has_ledger(path):
            return None
        return Dataset(path, self._run.settings, self._run.meter, writable=False)

    def open(self, path: str) -> Dataset:
        """Recovered, up to date, and ours alone. Raises RerunError if a run holds it."""
        if problem := self.claim([path], writes=True):
            raise RerunError(problem)
        dataset = self._holdings.open(path, True)
        if not dataset.ledger.writable:
            raise StoreError(f"you can't write to {dataset.directory}")
        return dataset

    def meter(self, work: str, size: int) -> Meter:
        """Takes counts of bytes done. It shows the progress, and stops the work on a signal."""
        return self._run.meter(work, size)


@contextmanager
def keeping(purpose: str, settings: Settings) -> Iterator[Keeper]:
    """For the length of some work. Runs that wait for its claims are told its `purpose`."""
    holdings = Holdings(run := Run(settings), purpose, dry=False)
    try:
        with run.interrupts.listening():
            yield Keeper(run, holdings)
    finally:
        holdings.release()


def current_settings() -> Settings:
    """Those of the command that is running, with the global options."""
    return settings_from(click.get_current_context().find_root().obj)


def known_datasets() -> list[str]:
    """Those that lie in this directory, and those elsewhere that its runs have changed."""
    here = [os.path.join(os.getcwd(), name) for name in durable.names_in(f"{STORE}/data")]
    notes = (Path(STORE, "elsewhere", name) for name in durable.names_in(f"{STORE}/elsewhere"))
    elsewhere = [os.fsdecode(note.read_bytes()) for note in notes]
    return [path for path in (*here, *elsewhere) if os.path.isdir(directory_of(path))]


def chosen_datasets(paths: Sequence[str]) -> list[str]:
    """The canonical paths of these; with none, all that are known."""
    for path in paths:
        if not os.path.isdir(directory_of(os.path.realpath(path))):
            raise StoreError(f"{path} has no recorded versions: no step has changed it in place")
    return [os.path.realpath(path) for path in paths] or known_datasets()


def as_recorded(path: str) -> Dataset:
    """For looking only. It needs no claim, so a run may be changing it."""
    run = Run(current_settings())
    return Dataset(path, run.settings, run.meter, writable=False)


def each_claimed(paths: Sequence[str]) -> Iterator[Dataset]:
    """One after another, passing over those that are in use."""
    for path in paths:
        try:
            with keeping("ninja", current_settings()) as keeper:
                yield keeper.open(path)
        except RerunError as error:
            click.echo(f"passed over: {error}")
