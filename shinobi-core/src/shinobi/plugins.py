"""Finding plugins: the built-in ones, and those in the entry-point group `shinobi`."""

import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module, util
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from shinobi import __version__
from shinobi.exceptions import MissingPluginError, PluginError
from shinobi.hooks import Hooks

_BUILT_IN = {
    "core": "shinobi.builtin.plugin",
    "step-logs": "shinobi.builtin.step_logs",
    "run-log": "shinobi.builtin.run_log",
    "console": "shinobi.builtin.console",
    "commands": "shinobi.cli.plugin",
}


class Origin(NamedTuple):
    """Where a plugin comes from, and what kept it from loading, if anything did."""

    entry: Any = None
    problem: str | None = None

    @property
    def package(self) -> str:
        """The distribution's name and version."""
        dist = self.entry and self.entry.dist
        return f"{dist.name} {dist.version}" if dist else f"shinobi-core {__version__}"


origins: dict[str, Origin] = {}


@cache
def manager() -> pluggy.PluginManager:
    """The process's plugins, loaded on first use. Register your own with `.register(obj)`."""
    plugins = pluggy.PluginManager("shinobi")
    plugins.add_hookspecs(Hooks)
    for name, module in _BUILT_IN.items():
        plugins.register(import_module(module), name)
        origins[name] = Origin()
    for entry in entry_points(group="shinobi"):
        name = entry.name if entry.name not in origins else f"{entry.name} ({entry.module})"
        try:
            plugins.register(entry.load(), name)
            origins[name] = Origin(entry)
        except Exception as error:
            if plugins.has_plugin(name):
                plugins.unregister(name=name)
            origins[name] = Origin(entry)
            _report(name, error)
    return plugins


def offers(hook: str) -> dict[str, Any]:
    """All that the plugins offer through `hook`, by name."""
    offered: dict[str, Any] = {}
    owners: dict[str, str] = {}
    for implementation in getattr(manager().hook, hook).get_hookimpls():
        plugin = implementation.plugin_name
        for name, item in offers_of(implementation).items():
            if owners.setdefault(name, plugin) != plugin:
                raise PluginError(
                    f"the plugins {owners[name]!r} and {plugin!r} both offer {name!r};"
                    " uninstall one of them"
                )
            offered[name] = item
    return offered


def offers_of(implementation: pluggy.HookImpl) -> Mapping[str, Any]:
    """What one plugin offers through one hook; nothing if the hook fails."""
    try:
        items: Any = implementation.function() or ()
        return items if isinstance(items, Mapping) else {item.name: item for item in items}
    except Exception as error:
        _report(implementation.plugin_name, error)
        return {}


def alias(name: str, module: str) -> None:
    """Make the module `name`, which is being imported, stand for that module of a plugin."""
    top = module.partition(".")[0]
    if util.find_spec(top) is None:
        raise MissingPluginError(f"{name} needs the package {top.replace('_', '-')}; install it")
    sys.modules[name] = import_module(module)


def _report(name: str, error: Exception) -> None:
    problem = f"{type(error).__name__}: {error}"
    origin = origins.get(name, Origin())
    if origin.problem != problem:
        origins[name] = origin._replace(problem=problem)
        print(f"warning: the plugin {name!r} failed to load: {problem}", file=sys.stderr)
