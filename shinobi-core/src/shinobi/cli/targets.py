"""Finding what `FILE:NAME`, `package.module:NAME` or the name of a library's cab stands for."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

from pydantic import ValidationError

from shinobi.declaration import explain
from shinobi.exceptions import (
    CabLoadError,
    MissingPluginError,
    ShinobiError,
    UnknownCabError,
    shortlist,
    unknown,
)
from shinobi.fresh_loader import FreshLoader
from shinobi.plugins import offers
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import StepRef
from shinobi.tracebacks import user_frames

_CAB_FILES = (".yml", ".yaml", ".json")


class TargetError(ShinobiError):
    """The target of a command can't be found or loaded."""


def load_target(spec: str) -> Scope | StepRef:
    """The cab, step or recipe that `spec` names."""
    source, colon, name = spec.rpartition(":")
    path = Path(source if colon else spec)
    if path.suffix != ".py":
        with showing_warnings():
            if path.suffix.lower() in (*_CAB_FILES, *offers("shinobi_loaders")):
                return load_from_file(path, name if colon else None)
            if not colon and (found := _from_library(spec)):
                return found
    module = _load(source if colon else spec)
    targets = _targets_of(module)
    if not colon:
        raise TargetError(f"say what to run, as in {spec}:NAME; it has {shortlist(targets, 12)}")
    if not hasattr(module, name):
        raise TargetError(unknown("target", name, targets, f"in {source}"))
    if not isinstance(target := getattr(module, name), Scope | StepRef):
        kind = type(target).__name__
        raise TargetError(f"{name} is a {kind}, not a Cab, a Recipe or a decorated step")
    return target


def targets_in(source: str) -> list[str]:
    """The names that may follow `source` and a colon."""
    if Path(source).suffix.lower() in offers("shinobi_loaders"):
        return list(cabs_in(Path(source)))
    return _targets_of(_load(source))


def _targets_of(module: ModuleType) -> list[str]:
    return [name for name, each in vars(module).items() if isinstance(each, Scope | StepRef)]


def cabs_in(path: Path) -> Mapping[str, Scope]:
    """The cabs of a file, as the loader for its suffix reads them."""
    loaders, suffix = offers("shinobi_loaders"), path.suffix.lower()
    if suffix not in loaders:
        if suffix in _CAB_FILES:
            raise MissingPluginError(f"to read {path}, install the package shinobi-loaders")
        raise CabLoadError(unknown("suffix", path.suffix, loaders, f"of {path}"))
    if not path.exists():
        raise CabLoadError(
            unknown("file", str(path), map(str, path.parent.glob(f"*{path.suffix}")))
        )
    cabs: Mapping[str, Scope] = loaders[suffix](path)
    return cabs


def load_from_file(path: Path, name: str | None) -> Scope:
    """The cab `name` of a file, or its only one."""
    cabs = cabs_in(path)
    if not cabs:
        raise CabLoadError(f"{path} has no cabs")
    if name is None and len(cabs) > 1:
        raise TargetError(f"say which cab of {path}; it has {shortlist(cabs, 12)}")
    if name is not None and name not in cabs:
        raise TargetError(unknown("cab", name, cabs, f"in {path}"))
    return cabs[name or next(iter(cabs))]


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Show warnings as our own: a loader's are about the user's file, not about a line of code."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        yield


def _from_library(name: str) -> Scope | StepRef | None:
    """None if it isn't a cab but may be Python, whose own message is then the better one."""
    try:
        found: Scope | StepRef = import_module("shinobi.cabs").get(name)
    except (UnknownCabError, MissingPluginError):
        top = name.partition(".")[0]
        if (
            os.path.isfile(name)
            or os.path.isfile(f"{top}.py")
            or os.path.isfile(f"{top}/__init__.py")
        ):
            return None
        raise
    return found


def _load(source: str) -> ModuleType:
    is_file = source.endswith(".py") or not all(map(str.isidentifier, source.split(".")))
    try:
        return _load_file(Path(source)) if is_file else _load_module(source)
    except TargetError:
        raise
    except (ShinobiError, ValidationError) as error:
        is_ours = isinstance(error, ShinobiError)
        problem = str(error) if is_ours else f"{error.title}: {explain(error.errors())}"  # type: ignore[union-attr]
        raise TargetError(f"{problem}\n{user_frames(error)}".rstrip()) from None


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise TargetError(unknown("file", str(path), map(str, path.parent.glob("*.py"))))
    sys.path.insert(0, str(path.resolve().parent))
    # Under its own name where that is free, so that its helpers can import it, and pickle find it.
    taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    name = f"{path.stem}_target" if taken else path.stem
    loader = FreshLoader(name, str(path.resolve()))
    module = sys.modules[name] = util.module_from_spec(util.spec_from_loader(name, loader))  # type: ignore[arg-type]
    loader.exec_module(module)
    return module


def _load_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise TargetError(unknown("module", error.name, _siblings(error.name or ""))) from None


def _siblings(name: str) -> Iterable[str]:
    from pkgutil import iter_modules

    parent = name.rpartition(".")[0]
    paths = getattr(sys.modules.get(parent), "__path__", []) if parent else None
    return (module.name for module in iter_modules(paths, parent and f"{parent}."))
