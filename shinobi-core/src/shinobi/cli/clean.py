"""`ninja clean`."""

import os
from collections.abc import Iterator

import click

from shinobi.cli.upkeep import as_recorded, current_settings, each_claimed, known_datasets
from shinobi.cli.workspace import all_claims
from shinobi.resources import format_size
from shinobi.store import STORE, aside, durable, eviction, runs
from shinobi.store.records import recipes_in


@click.command()
@click.option("--dry-run", "--dryrun", is_flag=True, help="Only say what would go.")
@click.option("--cache", is_flag=True, help="Also the records of steps: all will run again.")
@click.option("--kept", is_flag=True, help="Also products that were kept because of an edit.")
def clean(dry_run: bool, cache: bool, kept: bool) -> None:
    """Delete old runs' logs, sandboxes, what failed steps left, and snapshots that nothing needs.

    The starting data of a dataset goes only with: ninja cache evict --force
    """
    verb, settings = "would remove" if dry_run else "removed", current_settings()
    # A killed run's journal is needed until it has been cleaned up after.
    busy = {claim.run for claim in all_claims()}
    busy.update(run for run in runs.run_ids() if runs.RunRecord.read(run).status == "running")
    homes = dict.fromkeys([os.getcwd(), *map(os.path.dirname, known_datasets())])
    kinds = [aside.FAILED, aside.KEPT] if kept else [aside.FAILED]
    folders = [f"{STORE}/journal", f"{STORE}/logs", os.path.expanduser(settings.sandbox.dir)]
    folders += [f"{STORE}/{name}" for name in ("dataset-attempts", "submissions")]
    folders += [os.path.join(home, STORE, kind) for home in homes for kind in kinds]
    paths = [path for folder in folders for path in _of_ended_runs(folder, busy)]
    if cache and not busy:
        paths += [each.directory for each in recipes_in(os.path.expanduser(settings.cache.dir))]
    elif cache:
        click.echo("passed over the records of steps, since a run is using this workspace")
    for path in paths:
        click.echo(f"{verb} {os.path.relpath(path)}")
        if not dry_run:
            durable.remove(path)
    for dataset in (
        map(as_recorded, known_datasets()) if dry_run else each_claimed(known_datasets())
    ):
        spare = dataset.snapshots.saved.keys() - eviction.reasons_to_keep(dataset).keys()
        if spare:
            size = format_size(dataset.snapshots.size_of_only(spare))
            click.echo(f"{verb} {len(spare)} snapshots of {dataset.shown}, {size}")
        if not dry_run:
            eviction.drop(dataset, spare)


def _of_ended_runs(folder: str, busy: set[str]) -> Iterator[str]:
    """Only what is named after a run: the sandbox directory may be one that holds other things."""
    for name in durable.names_in(folder):
        if (match := runs.RUN_ID.match(name)) and match[0] not in busy:
            yield os.path.join(folder, name)
