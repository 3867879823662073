"""`ninja plugins new`: a working package, from a template."""

import re
from importlib import resources
from pathlib import Path
from string import Template

import click

from shinobi import __version__
from shinobi.exceptions import PluginError
from shinobi.plugins import offers, origins

_KINDS = ("backend", "launcher", "loader", "lifecycle")


@click.command()
@click.argument("kind", type=click.Choice(_KINDS), metavar="KIND")
@click.argument("name")
def new(kind: str, name: str) -> None:
    """Write the package shinobi-NAME here, with its tests.

    KIND is backend (what steps run inside), launcher (a cluster that they run on), loader (of cab
    files that end in .NAME) or lifecycle (of datasets that end in .NAME).
    """
    name = name.removeprefix("shinobi-")
    _check(kind, name)
    word, (major, minor) = name.replace("-", "_"), map(int, __version__.split(".")[:2])
    values = {
        "kind": kind,
        "name": name,
        "word": word,
        "WORD": word.upper(),
        "Title": name.title().replace("-", ""),
        "package": f"shinobi-{name}",
        "module": f"shinobi_{word}",
        "cores": f">={__version__},<{major + 1 if major else f'0.{minor + 1}'}",
        "requirements": ', "pydantic>=2.11"' if kind in ("backend", "loader") else "",
    }
    root, templates = Path(values["package"]), resources.files("shinobi.cli") / "templates"
    if root.exists():
        raise PluginError(f"{root} is here already; remove it, or choose another name")
    text = "".join((templates / f"{part}.txt").read_text("utf-8") for part in ("package", kind))
    for file in re.split(r"(?m)^=== ", Template(text).substitute(values))[1:]:
        path, _, content = file.partition("\n")
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content, "utf-8")
    click.echo(f"Wrote {root}. To try it:\n  pip install -e './{root}[test]'\n  pytest {root}")


def _check(kind: str, name: str) -> None:
    from shinobi.config import Settings

    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise PluginError(f"{name!r} can't name a plugin; use a-z, digits and -, as in my-site")
    taken = {origin.package.split()[0].removeprefix("shinobi-") for origin in origins.values()}
    if kind in ("backend", "launcher"):
        taken.update(*(offers(f"shinobi_{hook}") for hook in ("backends", "sites", "settings")))
        taken.update(Settings.model_fields)
    elif kind == "loader":
        taken.update(suffix[1:] for suffix in (".py", *offers("shinobi_loaders")))
    if not taken.isdisjoint((name, name.replace("-", "_"))):
        raise PluginError(f"the name {name!r} is taken; choose another")
