"""`ninja run --remote`."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from shinobi.backends.sites import Delivery, Host
from shinobi.cli.group import settings_from
from shinobi.detached.sources import Sources
from shinobi.engine.run import Run
from shinobi.exceptions import MissingPluginError
from shinobi.plugins import not_offered, offers
from shinobi.store import durable
from shinobi.store.handles import Handle
from shinobi.store.owner import Owner
from shinobi.store.runs import submission_directory


def send(origin: str, recipe: str, sources: Sources, options: dict[str, Any]) -> None:
    """Have another host run this same command line."""
    if options["dryrun"]:
        raise click.UsageError(
            "--dryrun looks at the data here; leave out --remote, or run it there"
        )
    hosts = [site for site in offers("shinobi_sites").values() if issubclass(site, Host)]
    if not hosts:
        raise MissingPluginError(not_offered("option", "--remote", ()))
    run = Run(settings_from(options))
    files = [*sources.files, *options["include"], *filter(None, [options["config"]])]
    # Secrets are masked in sys.argv.
    typed = sys.orig_argv[1 - len(sys.argv) :]
    delivery = Delivery(
        run.id, typed, files, sources.roots(), options["venv"], options["venv_package"]
    )
    host = hosts[0].start(options["remote"], delivery, run.settings)
    durable.make_directory(str(folder := Path(submission_directory(run.id)).absolute()))
    (folder / "handed-over").touch()
    address = {**host.address, "handed_over": str(folder / "handed-over")}
    with run.recording(recipe, False, origin, Owner.this_process()._replace(address=address)):
        run.detached = True
    handle = Handle(run.id, recipe, host.name).write()
    click.echo(f"Started run {run.id} on {options['remote']}. To follow it:")
    click.echo(f"  ninja status {shlex.quote(handle)} --watch\n  ninja logs {run.id} --follow")
