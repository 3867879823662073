"""`ninja compile`."""

from collections.abc import Sequence
from typing import Any

import click

from shinobi.cli.submitting import SUBMIT_OPTIONS, hand_over


@click.command(
    "compile", params=list(SUBMIT_OPTIONS), context_settings={"allow_interspersed_args": False}
)
@click.option("--engine", type=click.Choice(["slurm"]), hidden=True)
@click.argument("target")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[INPUTS AND OPTIONS]")
@click.pass_context
def compile_(ctx: click.Context, /, target: str, arguments: Sequence[str], **_: Any) -> None:
    """Write an sbatch script for each step of TARGET and, with --submit, hand them to Slurm.

    The run then needs no process here. Inputs and options are those of `ninja run`.
    """
    hand_over(ctx, target, arguments, "slurm")
