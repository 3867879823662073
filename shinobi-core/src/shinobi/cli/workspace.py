"""`ninja workspace`."""

import os

import click

from shinobi.cli.upkeep import as_recorded, current_settings, each_claimed, keeping, known_datasets
from shinobi.exceptions import RerunError, shortlist, unknown
from shinobi.rerun.holdings import sweep_containers
from shinobi.resources import format_size
from shinobi.store import STORE, aside, durable
from shinobi.store.claims import Claim, claims_in
from shinobi.store.dataset import recipe_of


def all_claims() -> list[Claim]:
    """Those in this workspace, and beside its datasets."""
    directories = dict.fromkeys([os.getcwd(), *map(os.path.dirname, known_datasets())])
    return [claim for directory in directories for claim in claims_in(directory)]


def recover_from(run: str) -> None:
    """Roll back what that run, which is dead, left unfinished, and drop its claims."""
    claims = [claim for claim in all_claims() if claim.run == run]
    held = {
        os.path.join(claim.file.rpartition(f"/{STORE}/")[0], p)
        for claim in claims
        for p in claim.paths
    }
    _reconcile([path for path in known_datasets() if path in held])


def _reconcile(datasets: list[str]) -> int:
    sweep_containers(os.getcwd())
    with keeping("ninja", current_settings()) as keeper:
        keeper.tidy()
    return sum(1 for _ in each_claimed(datasets))


@click.group()
def workspace() -> None:
    """See who holds what, and clean up after runs that were killed. The next run does that too."""


@workspace.command()
def inspect() -> None:
    """Show claims, datasets and kept products. Changes nothing."""
    lines = []
    for claim in all_claims():
        state = "is dead, and held" if claim.is_dead() else "holds"
        lines.append(f"{claim.describe()} {state} {shortlist(claim.paths) or 'nothing here'}")
    for dataset in map(as_recorded, known_datasets()):
        saved = f"{len(dataset.snapshots.saved)} snapshots, {format_size(dataset.snapshots.size())}"
        lines.append(f"{dataset.shown}: {saved}")
        if intent := dataset.state.get("intent"):
            lines.append(f"  an unfinished write by {intent['step'] or 'a restore'}")
        if why := dataset.state.get("damaged"):
            lines.append(f"  damaged: {why}")
        unfinished = [name for name, each in dataset.histories().items() if not each.finished]
        lines += [f"  changed by an unfinished run of {recipe_of(name)!r}" for name in unfinished]
    for kind, text in ((aside.KEPT, "kept products"), (aside.FAILED, "products of failed steps")):
        lines += [f"{text}: {STORE}/{kind}/{name}" for name in durable.names_in(f"{STORE}/{kind}")]
    click.echo("\n".join(lines) or "Nothing is claimed, and no dataset has versions.")


@workspace.command()
def reconcile() -> None:
    """Roll back what killed runs left unfinished, and drop their claims."""
    click.echo(f"Reconciled this workspace and {_reconcile(known_datasets())} datasets.")


@workspace.command()
@click.argument("run")
@click.pass_context
def release(ctx: click.Context, run: str) -> None:
    """Declare that RUN, on another host, has ended. Be sure: its open writes are rolled back."""
    claims = all_claims()
    found = [claim for claim in claims if claim.run == run]
    if not found:
        raise RerunError(unknown("run", run, {claim.run for claim in claims}, "among the claims"))
    if found[0].owner.is_visible() and not found[0].owner.is_dead():
        raise RerunError(f"{found[0].describe()} is still running; stop it first")
    for claim in found:
        claim._replace(released=True).publish()
    ctx.invoke(reconcile)
