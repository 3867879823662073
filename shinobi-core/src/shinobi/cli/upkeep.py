"""What the commands that look after the store have in common."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from shinobi.cli.group import settings_from
from shinobi.engine.run import Run
from shinobi.exceptions import RerunError
from shinobi.rerun.holdings import Holdings, Need
from shinobi.store import STORE, durable
from shinobi.store.dataset import Dataset, directory_of
from shinobi.store.journal import StoreError


def new_run() -> Run:
    """For its settings, its name in claims, and its progress messages."""
    return Run(settings_from(click.get_current_context().find_root().obj))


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
    run = new_run()
    return Dataset(path, run.settings, run.meter, writable=False)


@contextmanager
def claimed(path: str) -> Iterator[Dataset]:
    """Recovered, up to date, and ours alone. Raises RerunError if a run holds it."""
    run = new_run()
    holdings = Holdings(run, "ninja", dry=False)
    try:
        with run.interrupts.listening():
            if rival := holdings.take({path: Need(writes=True, is_dataset=True)}):
                raise RerunError(f"{rival.describe()}; try again when that has ended")
            dataset = holdings.open(path, True)
            if not dataset.ledger.writable:
                raise StoreError(f"you can't write to {dataset.directory}")
            yield dataset
    finally:
        holdings.release()


def each_claimed(paths: Sequence[str]) -> Iterator[Dataset]:
    """One after another, passing over those that are in use."""
    for path in paths:
        try:
            with claimed(path) as dataset:
                yield dataset
        except RerunError as error:
            click.echo(f"passed over: {error}")
