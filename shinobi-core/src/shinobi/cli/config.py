"""`ninja config show`."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from shinobi.cli.group import GLOBAL_OPTIONS, SETTING_OF, settings_from
from shinobi.cli.records import json_option, print_json, print_table
from shinobi.config import ENV_PREFIX, default_file
from shinobi.config.sections import plugin_sections
from shinobi.exceptions import ConfigLoadError, unknown
from shinobi.secrets import is_secret
from shinobi.yaml_text import read_yaml

_Keys = tuple[str, ...]


@click.group()
def config() -> None:
    """Show the settings and their origins."""


@config.command(params=list(GLOBAL_OPTIONS))
@click.argument("section", required=False)
@click.option("--changed", is_flag=True, help="Leave out the defaults.")
@click.option("--secrets", is_flag=True, help="Show the values of variables and tokens too.")
@json_option
@click.pass_context
def show(ctx: click.Context, /, section: str | None, **chosen: Any) -> None:
    """List each setting, or those of SECTION, with its value and where that came from."""
    options = ctx.obj | {name: value for name, value in chosen.items() if value is not None}
    settings = settings_from(options)
    sections = dict(settings) | {n: settings.section(m) for n, m in plugin_sections().items()}
    path = Path(options["config"]).expanduser() if options["config"] else default_file()
    document = read_yaml(path) if path else None
    rows = {".".join(keys): (keys, value) for keys, value in _leaves((), sections)}
    if section:
        names = {
            ".".join(keys[: n + 1]): None for keys, _ in rows.values() for n in range(len(keys))
        }
        if section not in names:
            raise ConfigLoadError(unknown("setting", section, names))
    found = {}
    for name, (keys, value) in rows.items():
        origin = _origin(keys, options, document)
        is_wanted = not section or f"{name}.".startswith(f"{section}.")
        if is_wanted and not (options["changed"] and origin == "default"):
            is_hidden = value and origin != "default" and (".env." in name or is_secret(name))
            value = "(hidden)" if is_hidden and not options["secrets"] else value
            found[name] = {"value": to_jsonable_python(value, fallback=str), "from": origin}
    if options["as_json"]:
        print_json(found)
    else:
        table = ((name, _shown(row["value"]), row["from"]) for name, row in found.items())
        print_table([("SETTING", "VALUE", "FROM"), *table])


def _shown(value: Any) -> str:
    is_plain = isinstance(value, str) and value.isprintable() and value == value.strip() != ""
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _leaves(keys: _Keys, value: Any) -> Iterator[tuple[_Keys, Any]]:
    """The keys of a mapping may each come from another layer, so each has its own row."""
    if isinstance(value, BaseModel | dict) and (inner := dict(value)):
        for key, each in inner.items():
            yield from _leaves((*keys, str(key)), each)
    else:
        yield keys, value


def _origin(keys: _Keys, options: dict[str, Any], document: Any) -> str:
    for option, setting in SETTING_OF.items():
        if setting == keys and options.get(option) is not None:
            return f"--{option.replace('_', '-')}"
    variables = {name.upper(): name for name in os.environ}
    for cut in range(len(keys), 0, -1):
        if name := variables.get(ENV_PREFIX + "__".join(keys[:cut]).upper()):
            # A variable may hold a whole section, as JSON.
            with suppress(ValueError, LookupError, TypeError):
                _descend(json.loads(os.environ[name]) if keys[cut:] else None, keys[cut:])
                return f"${name}"
    with suppress(LookupError, TypeError):
        if (outer := _descend(document, keys[:-1]))[keys[-1]] is not None:
            return str(outer.places[keys[-1]])
    return "default"


def _descend(tree: Any, keys: _Keys) -> Any:
    for key in keys:
        tree = tree[key]
    return tree
