"""`ninja history` and `ninja restore`."""

import time

import click

from shinobi.cli.records import print_table
from shinobi.cli.upkeep import as_recorded, chosen_datasets, current_settings, keeping
from shinobi.exceptions import RerunError, unknown
from shinobi.resources import format_size
from shinobi.store.dataset import FOUND, Dataset, recipe_of

_START = "start"


@click.command()
@click.argument("path")
def history(path: str) -> None:
    """List the versions of PATH, oldest first, with the step that made each."""
    dataset = as_recorded(*chosen_datasets([path]))
    if not dataset.state.get("intent"):
        dataset.sync()
    rows: list[tuple[str, ...]] = [("VERSION", "STEP", "RECIPE", "TIME", "SIZE", "", "CHANGED")]
    for key, version in dataset.versions().items():
        marks = {"on disk": key == dataset.head, "saved": key in dataset.snapshots.saved}
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(version.time))
        recipe, size = recipe_of(version.recipe), format_size(version.size)
        state, changed = ", ".join(filter(marks.get, marks)), ", ".join(dataset.columns(key)[1])
        rows.append((key[:8], version.step, recipe, when, size, state, changed))
    print_table(rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows])
    click.echo(
        f"Its snapshots take {format_size(dataset.snapshots.size())} in {dataset.directory}."
    )
    if dataset.state.get("intent"):
        click.echo("A write to it is under way, or was cut off.")
    if why := dataset.state.get("damaged"):
        click.echo(f"It is marked as damaged: {why}.")


@click.command()
@click.argument("path")
@click.option(
    "--to", "wanted", required=True, metavar="STEP", help="A step, a version, or 'start'."
)
def restore(path: str, wanted: str) -> None:
    """Put PATH back as STEP last left it. Its present state is saved first."""
    with keeping("ninja", current_settings()) as keeper:
        dataset = keeper.open(*chosen_datasets([path]))
        version, present = _find(dataset, wanted), dataset.head
        if not dataset.can_reach(version):
            raise RerunError(f"{wanted} has no snapshot; ninja history {path} shows those that do")
        state = {"damaged": None, "edits": dataset.state.get("edits", 0) + 1}
        if version == present:
            dataset.update(state={"damaged": None})
            click.echo(f"{path} is already at {wanted}.")
        elif dataset.save("always", share=1):
            mended = {
                name: h._replace(broken=False)
                for name, h in dataset.histories().items()
                if h.base == version
            }
            dataset.go_to(version, state=state, histories=mended)
            click.echo(
                f"{path} is now at {wanted}. To undo: ninja restore {path} --to {present[:8]}"
            )
        else:
            raise RerunError(f"no room to save {path} as it is; make some in {dataset.directory}")


def _find(dataset: Dataset, wanted: str) -> str:
    versions = dataset.versions()
    found = [key for key, version in versions.items() if version.step == wanted]
    if (last := dataset.ledger.sections["left"].get(wanted)) in versions:
        return str(last)
    if not found and wanted == _START:
        found = [key for key, version in versions.items() if version.step == FOUND and version.size]
    if not found and len(wanted) >= 4:
        found = [key for key in versions if key.startswith(wanted)]
    if not found:
        steps = dict.fromkeys(version.step for version in versions.values() if version.recipe)
        raise RerunError(
            unknown("step", wanted, [_START, *steps], f"in the history of {dataset.shown}")
        )
    return found[-1]
