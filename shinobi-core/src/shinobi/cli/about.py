"""`ninja version` and `ninja plugins`."""

import click

from shinobi import __version__
from shinobi.plugins import manager, offers_of, origins


@click.command()
def version() -> None:
    """Print shinobi's version."""
    click.echo(__version__)


@click.command()
def plugins() -> None:
    """List the plugins, the packages that they come from, and what they add."""
    added: dict[str, list[str]] = {}
    for hook, caller in vars(manager().hook).items():
        kind = hook.removeprefix("shinobi_").replace("_", " ")
        for each in caller.get_hookimpls():
            names = "" if caller.spec.argnames else f": {', '.join(offers_of(each))}"
            added.setdefault(each.plugin_name, []).append(kind + names if names else f"{kind} hook")
    for name, origin in origins.items():
        click.echo(f"{name} ({origin.package})")
        for line in (
            [f"failed to load: {origin.problem}"] if origin.problem else added.get(name, [])
        ):
            click.echo(f"  {line}")
