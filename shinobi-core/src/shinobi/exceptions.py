"""The errors that shinobi raises, and the wording of a misspelt name."""

from collections.abc import Callable, Iterable
from importlib import import_module, util
from typing import Any


class ShinobiError(Exception):
    """Base of every error that is explained to the user without a traceback."""


class ParameterError(ShinobiError):
    """A step's inputs or outputs don't fit its schema."""


class BackendError(ShinobiError):
    """A backend could not start or follow a command."""


class CabRunError(ShinobiError):
    """A step's command failed."""


class StepError(ShinobiError):
    """A step failed for a reason that no other class covers."""


class CabLoadError(ShinobiError):
    """A cab definition could not be loaded."""


class UnknownCabError(CabLoadError):
    """No library has a cab of that name."""


class ConfigLoadError(ShinobiError):
    """A configuration or worker schema could not be loaded."""


class ReplayError(ShinobiError):
    """A run manifest can't be replayed on the given target."""


class UnsupportedFlavourError(ShinobiError):
    """A cab's command is code, not the name of a program."""


class PluginError(ShinobiError):
    """Installed plugins contradict each other, or one can't be used."""


class MissingPluginError(PluginError, ImportError):
    """A module belongs to a plugin that isn't installed."""


class DatasetAccessError(ShinobiError, ValueError):
    """A dataset access declaration can't be resolved safely."""


class DatasetLifecycleUnavailableError(ShinobiError):
    """A step has a strict dataset, and nothing can enforce its contract."""


class DatasetLifecycleViolationError(ShinobiError):
    """A step changed a strict dataset in a way that it didn't declare."""


class RecipeGraphError(ShinobiError, ValueError):
    """A recipe's wiring is invalid."""


class RecipeNotOffloadableError(ShinobiError, ValueError):
    """A sound recipe that needs a live process, and so can't be left to a scheduler."""

    @classmethod
    def of(cls, recipe: str, problems: Iterable[str]) -> "RecipeNotOffloadableError":
        """With all the reasons."""
        reasons = "".join(f"\n  {problem}" for problem in problems)
        return cls(f"{recipe!r} can't run detached (ninja run --backend can run it):{reasons}")


class DefinitionError(ShinobiError, TypeError):
    """A function can't be used as a step, or returned the wrong thing."""


class UnknownNameError(ShinobiError, AttributeError):
    """A wiring proxy or a result was asked for a name that it doesn't have."""


class UnknownBackendError(BackendError, ValueError):
    """No backend is registered under a name."""


class RerunError(ShinobiError):
    """Running now could apply a step twice, or lose someone's work. Nothing was changed."""


class Terminated(SystemExit):
    """A signal other than Ctrl-C stopped the run. The exit code is 128 plus its number."""


def plugin_module(module: str, wanted: str) -> Any:
    """That module of a plugin. If it isn't installed, the error says that `wanted` needs it."""
    top = module.partition(".")[0]
    if util.find_spec(top) is None:
        raise MissingPluginError(f"{wanted} needs the package {top.replace('_', '-')}; install it")
    return import_module(module)


def borrowed(borrower: str, **names: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, for names that those modules of shinobi-msv2 define."""

    def get(name: str) -> Any:
        for module, listed in names.items():
            if name in listed.split():
                return getattr(plugin_module(f"shinobi_msv2.{module}", f"{borrower}.{name}"), name)
        raise AttributeError(f"module {borrower!r} has no attribute {name!r}")

    return get


def in_step(name: str, error: ShinobiError) -> ShinobiError:
    """`error`, saying which step it is about."""
    return type(error)(f"step {name!r}: {error}")


def unknown(
    kind: str, name: object, known: Iterable[str], where: str = "", also: Iterable[str] = ()
) -> str:
    """Say that `name` is no known `kind`, and offer the nearest of `known` and `also`."""
    from difflib import get_close_matches

    names = list(known)
    problem = f"unknown {kind} {name!r}" + (f" {where}" if where else "")
    by_lower = {each.lower(): each for each in (*also, *names)}
    if nearest := get_close_matches(str(name).lower(), by_lower, n=1):
        return f"{problem}; did you mean {by_lower[nearest[0]]!r}?"
    return (
        f"{problem}; choose from {shortlist(names, 12)}" if names else f"{problem}; there is none"
    )


def shortlist(names: Iterable[str], limit: int = 4) -> str:
    """Join names, giving only a count for those past `limit`."""
    listed = list(names)
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
