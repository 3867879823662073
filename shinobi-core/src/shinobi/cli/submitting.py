"""The work of a command that hands a whole run to a cluster, such as `ninja compile`."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from shinobi.cli.group import settings_from
from shinobi.cli.run import RUN_OPTIONS, overrides_from, parse_target

if TYPE_CHECKING:
    from shinobi.detached.submit import Submitted

_LOCAL = ("dryrun", "quiet", "max_workers", "keep_going")
_REMOTE = ("remote", "venv", "venv_package", "include")
SUBMIT_OPTIONS = [
    click.Option(
        ["--submit"], is_flag=True, help="Submit the jobs, and leave them to the cluster."
    ),
    *(option for option in RUN_OPTIONS if option.name not in (*_LOCAL, *_REMOTE)),
]
_SHOWN = 40


def hand_over(ctx: click.Context, target: str, arguments: Sequence[str], launcher: str) -> None:
    """Write the scripts of that `LinkingLauncher`. The command must have `SUBMIT_OPTIONS`."""
    from shinobi.detached import submit
    from shinobi.detached.sources import Sources
    from shinobi.detached.submission import Order
    from shinobi.rerun.choices import Choices

    with (sources := Sources()).noting():
        loaded, inputs, options = parse_target(ctx, target, arguments, ctx.command.params)
    settings = settings_from(options)
    provenance = options["provenance"]
    order = Order(
        target,
        inputs,
        overrides_from(options),
        settings,
        Choices(**{name: options[name] for name in Choices._fields}),
        settings.provenance.enabled if provenance is None else provenance,
        launcher,
    )
    _describe(
        submit.submit(loaded, order, sources)
        if options["submit"]
        else submit.preview(loaded, order)
    )


def _describe(submitted: "Submitted") -> None:
    for path, script, job in submitted.scripts[:_SHOWN]:
        array = f"  ({len(script.jobs)} jobs)" * (len(script.jobs) > 1)
        click.echo(f"{job:>8}  " * bool(submitted.handle) + path + array)
    if (more := len(submitted.scripts) - _SHOWN) > 0:
        click.echo(f"and {more} more")
    if submitted.later:
        click.echo(
            f"A job links step {submitted.later}, and what needs it, once its inputs are known."
        )
    if submitted.handle is None:
        click.echo("Nothing was submitted. To do that, add --submit.")
    elif submitted.scripts:
        click.echo(f"Submitted run {submitted.run}. To follow it:")
        click.echo(f"  ninja status {shlex.quote(submitted.handle)} --watch")
    else:
        click.echo(f"Run {submitted.run} is over: every step was reused, so no job was needed.")
