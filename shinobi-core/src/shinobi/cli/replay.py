"""`ninja replay`."""

import click

from shinobi.cli.group import settings_from
from shinobi.cli.targets import load_target
from shinobi.engine import api, provenance
from shinobi.exceptions import CabRunError, ParameterError, ReplayError
from shinobi.rerun.choices import Choices


@click.command()
@click.argument("manifest_file", metavar="MANIFEST")
@click.option("--target", help="The cab or recipe, if it has moved or was run from Python.")
@click.option("--allow-unpinned", is_flag=True, help="Run even what may not be as it was.")
@click.option(
    "--adopt", is_flag=True, help="Start from the data as it is, if it can't be put back."
)
@click.pass_context
def replay(
    ctx: click.Context, manifest_file: str, target: str | None, allow_unpinned: bool, adopt: bool
) -> None:
    """Run every step of MANIFEST again, with its inputs, on the very images that it used.

    Data that the run changed in place is first put back as it was.
    """
    manifest = provenance.read_manifest(manifest_file)
    if not (origin := target or manifest["target"]):
        raise ReplayError(
            "that run was started from Python; name its recipe with --target FILE.py:NAME"
        )
    settings = settings_from(ctx.obj | {"backend": ctx.obj["backend"] or manifest["backend"]})
    settings.backend.images.overrides |= provenance.pins_of(manifest, allow_unpinned)
    loaded, inputs, overrides = load_target(origin), manifest["inputs"], manifest["overrides"]
    try:
        plan = api.planner(loaded, inputs, overrides)()
    except ParameterError as error:
        raise ReplayError(f"the manifest's inputs no longer fit the target: {error}") from None
    provenance.check_replay(api.prepare(plan, settings, Choices()), manifest, allow_unpinned)
    result = api.run(
        loaded,
        inputs,
        config=settings,
        overrides=overrides,
        restart=True,
        adopt=adopt,
        narrate=True,
        origin=origin,
    )
    if not result.success:
        raise CabRunError(result.failure_report)
