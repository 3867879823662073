"""Finding plugins: the built-in ones, and those in the entry-point group `shinobi`."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from importlib import import_module, util
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from shinobi import __version__
from shinobi.exceptions import MissingPluginError, PluginError, unknown
from shinobi.hooks import Hooks, LazyCommand

_BUILT_IN = {
    "core": "shinobi.builtin.plugin",
    "step-logs": "shinobi.builtin.step_logs",
    "run-log": "shinobi.builtin.run_log",
    "console": "shinobi.builtin.console",
    "commands": "shinobi.cli.plugin",
}

# Commands and backends are listed together, so one of the wrong kind would break them all.
_KINDS: dict[str, tuple[type, ...]] = {
    "shinobi_commands": (LazyCommand,),
    "shinobi_backends": (type, str),
}
_NEEDS_CORE = r"(?im)^Requires-Dist: *shinobi[-_.]core\b(?![-.])(?:\[.*?\])?(.*)"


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
            _refuse_another_core(entry)
            plugins.register(entry.load(), name)
            _refuse_unknown_hooks(plugins, name)
            origins[name] = Origin(entry)
        except (Exception, SystemExit) as error:
            if plugins.has_plugin(name):
                plugins.unregister(name=name)
            origins[name] = Origin(entry)
            _report(name, error)
    return plugins


def _refuse_another_core(entry: Any) -> None:
    """pip installs a core that a plugin doesn't suit with no more than a warning."""
    # Every command comes here, and parsing all the metadata would take longer than the imports.
    metadata = (entry.dist.read_text("METADATA") or "").partition("\n\n")[0]
    for wanted in re.findall(_NEEDS_CORE, metadata):
        if all(map(_plainly_holds, wanted.replace(" ", "").split(","))):
            continue
        from packaging.requirements import Requirement

        needed = Requirement(f"shinobi-core{wanted}")
        applies = needed.marker is None or needed.marker.evaluate()
        if applies and not needed.specifier.contains(__version__, prereleases=True):
            raise PluginError(
                f"{Origin(entry).package} works with shinobi-core{needed.specifier}, and this is"
                f" {__version__}; install versions that match, or uninstall {entry.dist.name}"
            )


def _plainly_holds(clause: str) -> bool:
    """For the usual clauses, which then don't cost the import of `packaging`."""
    bound = re.fullmatch(r"(>=|<)(\d+(?:\.\d+){0,2})", clause)
    if not (bound and re.fullmatch(r"\d+\.\d+\.\d+", __version__)):
        return clause in ("", f"=={__version__}")
    ours, theirs = ([*map(int, version.split("."))] for version in (__version__, bound[2]))
    return (ours < theirs) == (bound[1] == "<")


def _refuse_unknown_hooks(plugins: pluggy.PluginManager, name: str) -> None:
    """pluggy would keep a misspelt hook, and never call it."""
    callers = vars(plugins.hook)
    for hook in [hook for hook, caller in callers.items() if not caller.spec]:
        if any(i.plugin_name == name and not i.optionalhook for i in callers[hook].get_hookimpls()):
            raise PluginError(unknown("hook", hook, (h for h in callers if callers[h].spec)))


def offers(hook: str) -> dict[str, Any]:
    """All that the plugins offer through `hook`, by name."""
    offered: dict[str, Any] = {}
    owners: dict[str, str] = {}
    for implementation in getattr(manager().hook, hook).get_hookimpls():
        plugin = implementation.plugin_name
        for name, item in offers_of(hook, implementation).items():
            if owners.setdefault(name, plugin) != plugin:
                both = " and ".join(map(_described, (owners[name], plugin)))
                raise PluginError(f"the plugins {both} both offer {name!r}; uninstall one of them")
            offered[name] = item
    return offered


def offering_hooks() -> list[str]:
    """Those through which plugins offer things by name."""
    return [
        hook for hook, each in vars(manager().hook).items() if each.spec and not each.spec.argnames
    ]


def faults() -> Iterator[str]:
    """What is wrong with the plugins. It imports all that they offer, so it is slow."""
    for hook in offering_hooks():
        for each in getattr(manager().hook, hook).get_hookimpls():
            try:
                for item in offers_of(hook, each).values() if hook in _KINDS else ():
                    if not isinstance(item, type):
                        located(getattr(item, "location", item))
            except Exception as error:
                _report(each.plugin_name, error)
        try:
            offers(hook)
        except PluginError as clash:
            yield str(clash)
    for name, origin in origins.items():
        if origin.problem:
            yield f"{_described(name)} failed to load: {origin.problem}; reinstall or uninstall it"


def located(location: str) -> Any:
    """What "module:name" stands for."""
    module, _, name = location.partition(":")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise PluginError(f"a plugin's {location} can't be loaded: {error}") from None


def _described(plugin: str) -> str:
    return f"{plugin!r} ({origins[plugin].package})" if plugin in origins else repr(plugin)


def not_offered(kind: str, name: str, known: Collection[str]) -> str:
    """Say that there is no such "backend" or "command", and which package has it, if one does."""
    import tomllib
    from importlib.resources import files

    standard = tomllib.loads((files("shinobi") / "standard_plugins.toml").read_text("utf-8"))
    for part in (part for part in name.split("+") if part not in known):
        for package, offered in standard.items():
            if part in offered.get(kind, ()):
                return f"the {kind} {part!r} {_needs(package)}"
    return unknown(kind, name, known)


def _needs(package: str) -> str:
    for origin in origins.values():
        if origin.problem and origin.package.startswith(f"{package} "):
            return f"needs {package}, which failed to load: {origin.problem}"
    return f"needs the package {package}; install it: pip install ./{package}, in a clone"


def offers_of(hook: str, implementation: pluggy.HookImpl) -> Mapping[str, Any]:
    """What one plugin offers through one hook; nothing if the hook fails."""
    try:
        items: Any = implementation.function() or ()
        named = items if isinstance(items, Mapping) else {item.name: item for item in items}
        for name, item in named.items() if hook in _KINDS else ():
            if not isinstance(item, _KINDS[hook]):
                raise PluginError(f"{hook} must give {name!r} as a {_KINDS[hook][0].__name__}")
        return named
    except Exception as error:
        _report(implementation.plugin_name, error)
        return {}


def alias(name: str, module: str) -> None:
    """Make the module `name`, which is being imported, stand for that module of a plugin."""
    top = module.partition(".")[0]
    if util.find_spec(top) is None:
        raise MissingPluginError(f"{name} {_needs(top.replace('_', '-'))}")
    sys.modules[name] = import_module(module)


def _report(name: str, error: BaseException) -> None:
    problem = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
    origin = origins.get(name, Origin())
    if origin.problem != problem:
        origins[name] = origin._replace(problem=problem)
        print(f"warning: the plugin {name!r} failed to load: {problem}", file=sys.stderr)
