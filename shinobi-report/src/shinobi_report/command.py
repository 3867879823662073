"""`ninja report`."""

from pathlib import Path

import click

from shinobi.cli.group import settings_from
from shinobi.exceptions import ShinobiError
from shinobi.resources import format_size, parse_size
from shinobi.store.history import read_run
from shinobi.store.runs import file_name, find_run
from shinobi_report.page import render


@click.command()
@click.argument("run", required=False)
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    help="The file, or its directory.  [default: TARGET-RUN.html]",
)
@click.option(
    "--max-size",
    type=parse_size,
    default="16MB",
    show_default=True,
    metavar="SIZE",
    help="Long logs lose their middles, and previews are left out, to stay within it.",
)
@click.pass_context
def report(ctx: click.Context, run: str | None, output: Path | None, max_size: int) -> None:
    """Write RUN as one HTML file, which opens offline and can be mailed.

    RUN is the beginning or end of a run's id, and the newest run if it is left out.
    """
    record = find_run(run)
    if output is None or output.is_dir():
        output = (output or Path()) / f"{file_name(record.target)}-{record.id}.html"
    page, remarks = render(read_run(record), settings_from(ctx.obj), max_size)
    try:
        output.write_bytes(page)
    except OSError as error:
        raise ShinobiError(
            f"can't write {output}: {error.strerror}; choose another with -o"
        ) from None
    for remark in remarks:
        click.echo(f"note: {remark}", err=True)
    click.echo(f"Wrote {output} ({format_size(len(page))})")
