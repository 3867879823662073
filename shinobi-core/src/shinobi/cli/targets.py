"""Finding what `FILE.py:NAME` or `package.module:NAME` names."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module, util
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from pydantic import ValidationError

from shinobi.declaration import explain
from shinobi.exceptions import ShinobiError, shortlist, unknown
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import StepRef
from shinobi.tracebacks import user_frames


class TargetError(ShinobiError):
    """The target of a command can't be found or loaded."""


def load_target(spec: str) -> Scope | StepRef:
    """The cab, step or recipe that `spec` names."""
    source, colon, name = spec.rpartition(":")
    module = _load(source if colon else spec)
    targets = {n: each for n, each in vars(module).items() if isinstance(each, Scope | StepRef)}
    if not colon:
        raise TargetError(f"say what to run, as in {spec}:NAME; it has {shortlist(targets, 12)}")
    if name not in targets:
        if hasattr(module, name):
            kind = type(getattr(module, name)).__name__
            raise TargetError(f"{name} is a {kind}, not a Cab, a Recipe or a decorated step")
        raise TargetError(unknown("target", name, targets, f"in {source}"))
    return targets[name]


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
    loader = _FreshLoader(name, str(path.resolve()))
    module = sys.modules[name] = util.module_from_spec(util.spec_from_loader(name, loader))  # type: ignore[arg-type]
    loader.exec_module(module)
    return module


class _FreshLoader(SourceFileLoader):
    """Never uses bytecode, which misses an edit that keeps the size and the second."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError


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
