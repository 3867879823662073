"""`ninja version` and `ninja plugins`."""

import json
from contextlib import suppress
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from typing import Any
from urllib.parse import unquote

import click

from shinobi import __version__
from shinobi.cli.new_plugin import new
from shinobi.plugins import manager, offering_hooks, offers, offers_of, origins


@click.command()
def version() -> None:
    """Print shinobi's version."""
    click.echo(__version__)


@click.group(invoke_without_command=True, commands=[new])
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
@click.pass_context
def plugins(ctx: click.Context, as_json: bool) -> None:
    """List the plugins: each one's version and origin, and what it adds or why it failed."""
    if ctx.invoked_subcommand:
        return
    listed = _listing()
    if as_json:
        click.echo(json.dumps(listed, indent=2))
    for plugin in () if as_json else listed:
        click.echo(f"{plugin['name']} ({plugin['package']} {plugin['version']})")
        click.echo(f"  from {plugin['origin']}")
        for kind, names in plugin["adds"].items():
            click.echo(f"  {kind}: {', '.join(names)}" if names else f"  {kind} hook")
        if plugin["problem"]:
            click.echo(f"  failed to load: {plugin['problem']}")
    # A clash would otherwise show only when the name is used.
    for hook in offering_hooks():
        offers(hook)


def _listing() -> list[dict[str, Any]]:
    added: dict[str, dict[str, list[str]]] = {}
    for hook, caller in vars(manager().hook).items():
        kind = hook.removeprefix("shinobi_").replace("_", " ")
        for each in caller.get_hookimpls():
            names = list(offers_of(hook, each)) if hook in offering_hooks() else []
            added.setdefault(each.plugin_name, {})[kind] = names
    return [
        dict(zip(("package", "version"), origin.package.split(), strict=True))
        | {"name": name, "origin": _source(origin.entry and origin.entry.dist)}
        | {"adds": added.get(name, {}), "problem": origin.problem}
        for name, origin in origins.items()
    ]


def _source(dist: Distribution | None) -> str:
    """What it was installed from, if that wasn't an index; else where it lies."""
    try:
        dist = dist or distribution("shinobi-core")
    except PackageNotFoundError:
        return "a source tree"
    with suppress(ValueError, KeyError):
        direct = json.loads(dist.read_text("direct_url.json") or "")
        url = unquote(direct["url"]).removeprefix("file://").removesuffix("/.")
        if commit := direct.get("vcs_info", {}).get("commit_id"):
            return f"{url} at {commit[:12]}"
        return f"{url} (editable)" if direct.get("dir_info", {}).get("editable") else url
    return str(dist.locate_file(""))
