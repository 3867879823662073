"""`ninja cab` and `ninja cabs`."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from shinobi import Scope, StepRef
from shinobi.cli.targets import cabs_in, load_from_file, showing_warnings
from shinobi.exceptions import CabLoadError, unknown
from shinobi.schema.stepref import scope_of
from shinobi_loaders import libraries
from shinobi_loaders.checks import problems_of


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("name", required=False)
def cab(file: Path, name: str | None) -> None:
    """Print the schema of the cab NAME in FILE, as JSON."""
    with showing_warnings():
        _print_schema(load_from_file(file, name))


@click.group()
@click.pass_context
def cabs(ctx: click.Context) -> None:
    """The cabs of the installed libraries. `ninja run NAME --help` describes one."""
    ctx.with_resource(showing_warnings())


@cabs.command("list")
def list_() -> None:
    """List the cabs of each library."""
    listed = libraries.list_cabs()
    if not listed:
        click.echo("No cab library is installed. Try `ninja download --cult-cargo`.")
    for library, names in listed.items():
        click.echo("\n  ".join([f"{library}:", *names]))


@cabs.command()
@click.argument("name")
def show(name: str) -> None:
    """Print the schema of the cab NAME, or LIBRARY/NAME, as JSON."""
    _print_schema(scope_of(libraries.get(name)))


@cabs.command()
@click.argument("words", nargs=-1, required=True)
def search(words: tuple[str, ...]) -> None:
    """List the cabs that have all the WORDS in their name or description."""
    rows = []
    for label, library in libraries.libraries():
        for name in sorted(library.names()):
            try:
                with warnings.catch_warnings(action="ignore"):
                    summary = " ".join(library.summary(name).split())
            except CabLoadError:
                summary = ""
            if all(word.lower() in f"{label}/{name} {summary}".lower() for word in words):
                rows.append((f"{label}/{name}", summary))
    if not rows:
        raise click.ClickException(f"no cab has {' and '.join(map(repr, words))}")
    width = max(len(name) for name, _ in rows)
    for name, summary in rows:
        brief = summary if len(summary) <= 80 else f"{summary[:77]}..."
        click.echo(f"{name:{width}}  {brief}".rstrip())


@cabs.command()
@click.argument("sources", nargs=-1, metavar="[FILE | LIBRARY]...")
def check(sources: tuple[str, ...]) -> None:
    """Load every cab of these files or libraries, or of all libraries, and say what is wrong."""
    installed = dict(libraries.libraries())
    good = bad = 0
    for source in sources or installed:
        for name, load in _loaders(source, installed):
            try:
                problems = problems_of(scope_of(load()))
            except CabLoadError as error:
                problems = [str(error)]
            for problem in problems:
                click.echo(f"{name}: {problem}")
            good, bad = good + (not problems), bad + bool(problems)
    click.echo(f"{good} good, {bad} bad")
    if bad:
        raise click.exceptions.Exit(1)


def _loaders(
    source: str, installed: Mapping[str, libraries.Library]
) -> Iterator[tuple[str, Callable[[], Scope | StepRef]]]:
    if source in installed:
        library = installed[source]
        yield from ((f"{source}/{n}", partial(library.get, n)) for n in sorted(library.names()))
    elif not Path(source).suffix:
        raise CabLoadError(unknown("library", source, installed))
    else:
        try:
            file = cabs_in(Path(source))
        except CabLoadError:
            yield source, partial(load_from_file, Path(source), None)
        else:
            yield from ((f"{source}:{name}", partial(file.__getitem__, name)) for name in file)


def _print_schema(scope: Scope) -> None:
    schema: dict[str, Any] = scope.model_dump()
    for side in ("inputs_model", "outputs_model"):
        schema[side] = {
            name: {
                "type": str(field.annotation),
                "required": field.is_required(),
                "default": None if field.is_required() else field.get_default(),
            }
            for name, field in schema[side].model_fields.items()
        }
    click.echo(json.dumps(schema, indent=2, default=str))
