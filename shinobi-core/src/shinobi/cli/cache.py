"""`ninja cache`."""

import os
from collections.abc import Iterator, Sequence

import click

from shinobi.cli.upkeep import (
    as_recorded,
    chosen_datasets,
    current_settings,
    each_claimed,
    known_datasets,
)
from shinobi.exceptions import ParameterError, shortlist, unknown
from shinobi.rerun.choices import names_pattern
from shinobi.resources import format_size, parse_size
from shinobi.store import eviction
from shinobi.store.dataset import directory_of
from shinobi.store.fingerprints import ABSENT, digest, scan
from shinobi.store.journal import StoreError
from shinobi.store.records import PRESENT, Records, recipes_in


@click.group()
@click.option("--cache-dir", metavar="DIR", help="Where the records of steps are kept.")
@click.pass_context
def cache(ctx: click.Context, cache_dir: str | None) -> None:
    """Check, shrink or invalidate the step cache and the snapshots."""
    ctx.obj = os.path.expanduser(cache_dir or current_settings().cache.dir)


@cache.command()
@click.pass_obj
def check(cache_dir: str) -> None:
    """Compare products with their records, and read every snapshot back.

    The exit code is 1 if a snapshot is damaged. Damaged ones are removed.
    """
    recipes = list(recipes_in(cache_dir))
    for records in recipes:
        for line in _stale_products(records):
            click.echo(line)
    read = damaged = 0
    for dataset in each_claimed(known_datasets()):
        for version in list(dataset.snapshots.saved):
            read += 1
            try:
                dataset.verify(version)
            except StoreError as error:
                click.echo(f"{dataset.shown}: version {version[:8]} is lost: {error}")
                eviction.drop(dataset, [version])
                damaged += 1
    steps = sum(len(records.steps()) for records in recipes)
    click.echo(f"Checked {steps} steps and {read} snapshots; {damaged} snapshots were damaged.")
    raise click.exceptions.Exit(int(damaged > 0))


def _stale_products(records: Records) -> Iterator[str]:
    for step in records.steps():
        about = f"{records.recipe}: step {step!r}"
        for path, (version, _) in records.of_step(step)[0]["products"].items():
            real = os.path.realpath(path)
            if version != ABSENT and not os.path.lexists(path):
                yield f"{about} would run again: {path} is missing"
            elif (
                version in (ABSENT, PRESENT)
                or os.path.islink(path)
                or (os.path.isdir(directory_of(real)) and version in as_recorded(real).versions())
            ):
                continue
            elif digest(scan(real, records.tree(path))) != version:
                yield f"{about} would run again: {path} has changed"


@cache.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--max-size",
    type=parse_size,
    default="0",
    metavar="SIZE",
    help="Stop at this much for each dataset.",
)
@click.option(
    "--force", is_flag=True, help="Also the starting data, and what unfinished runs need."
)
def evict(paths: Sequence[str], max_size: int, force: bool) -> None:
    """Remove snapshots that nothing needs, oldest first."""
    for dataset in each_claimed(chosen_datasets(paths)):
        reasons = {} if force else eviction.reasons_to_keep(dataset)
        before = dataset.snapshots.size()
        dropped = eviction.shrink(dataset, max_size, reasons)
        freed = format_size(before - dataset.snapshots.size())
        click.echo(f"{dataset.shown}: removed {len(dropped)} snapshots, {freed}")
        for version in filter(reasons.get, dataset.snapshots.saved):
            click.echo(f"  kept {version[:8]}: {reasons[version]}")


@cache.command()
@click.argument("steps", nargs=-1, required=True, metavar="STEP...")
@click.option("--recipe", metavar="NAME", help="Only the steps of this recipe.")
@click.pass_obj
def invalidate(cache_dir: str, steps: Sequence[str], recipe: str | None) -> None:
    """Have these steps run again next time. STEP may hold * and ?."""
    recipes = [Records.of(cache_dir, recipe, "")] if recipe else list(recipes_in(cache_dir))
    names = [name for records in recipes for name in records.steps()]
    for step in steps:
        if not any(map(names_pattern([step]).fullmatch, names)):
            raise ParameterError(unknown("step", step, names, "in the cache"))
    for records in recipes:
        if found := list(filter(names_pattern(steps).fullmatch, records.steps())):
            # The record of a function stands for the steps that it called.
            callers = [
                s for s in records.steps() if any(each.startswith(f"{s}.") for each in found)
            ]
            records.add({"invalid": found + callers})
            records.close()
            click.echo(f"{records.recipe}: invalidated {shortlist(found, 8)}")
