"""The hooks. Each imports its part only when it is used."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shinobi.hooks import LazyCommand, hookimpl


@hookimpl
def shinobi_loaders() -> dict[str, Callable[[Path], Mapping[str, Any]]]:
    """Cabs in the scabha dialect, and in that of Stimela classic."""
    return {".yml": _read_yaml, ".yaml": _read_yaml, ".json": _read_json}


def _read_yaml(path: Path) -> Mapping[str, Any]:
    from shinobi_loaders.installed import open_cab_file

    return open_cab_file(path)


def _read_json(path: Path) -> Mapping[str, Any]:
    from shinobi_loaders.stimela_classic import load_file

    cab = load_file(path)
    return {cab.name: cab}


@hookimpl
def shinobi_dynamic_schemas() -> dict[str, Path]:
    """The three of cult-cargo."""
    here, genesis = Path(__file__).with_name("dynamic"), "cultcargo.genesis"
    return {
        f"{genesis}.wsclean.make_stimela_schema": here / "wsclean.yml",
        f"{genesis}.quartical.external.make_stimela_schema": here / "quartical.yml",
        f"{genesis}.cubical.make_stimela_schema.make_stimela_schema": here / "cubical.yml",
    }


@hookimpl
def shinobi_commands() -> dict[str, LazyCommand]:
    """Looking at cabs, and getting some."""
    return {
        "cab": LazyCommand("shinobi_loaders.commands:cab", "Print the schema of a cab in a file."),
        "cabs": LazyCommand("shinobi_loaders.commands:cabs", "List, search and check cabs."),
        "download": LazyCommand("shinobi_loaders.download:download", "Download a cab library."),
    }
