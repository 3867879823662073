"""Digests of values, and of a function with the helpers and constants that it uses."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any, get_args
from weakref import WeakKeyDictionary

from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest

from shinobi.cache import brief_hash
from shinobi.cache.imports import (
    absolute_names,
    analysis,
    is_project_file,
    modules_behind,
    source_analysis,
)

_ATOMS = (str, int, float, complex, type(None), PurePath, range)
_MAX_DEPTH = 100
# Python 3.14 keeps a class's hints in a function that encloses all its attributes, addresses too.
_LAZY_HINTS = ("__annotate_func__", "__annotate__", "__annotations_cache__")
_models: WeakKeyDictionary[type, dict[tuple[str, int], Any]] = WeakKeyDictionary()


class OpaqueError(Exception):
    """A value shows nothing by which to tell whether it has changed."""


def value_digest(value: Any) -> str:
    """Of a step's input. Raises OpaqueError."""
    walker = _Walker("", strict=True)
    return brief_hash(walker.describe(value), walker.finish())


def code_digests(function: Any, scope: Any) -> dict[str, str]:
    """By name, of `function` and each helper and constant that it uses, however indirectly."""
    walker = _Walker((getattr(function, "__module__", None) or "").partition(".")[0], strict=False)
    walker.parts["its function"] = brief_hash(walker.describe(function))
    walker.parts["its declaration"] = brief_hash(walker.describe(scope))
    return walker.finish()


class _Walker:
    """Follows references through the project's own code. Of a library it notes only the version."""

    def __init__(self, package: str, *, strict: bool) -> None:
        self._package, self._strict = package, strict
        self.parts: dict[str, str] = {}
        self._pending: list[FunctionType | type] = []
        self._seen: set[int] = set()
        self._inside: set[int] = set()
        #: How often the project's code has been referred to.
        self._references = 0

    def finish(self) -> dict[str, str]:
        # Only code is left, where a lock or a descriptor is no reason to give up.
        self._strict = False
        for each in self._pending:
            if isinstance(each, type):
                self._add(each.__qualname__, self._plain_class(each))
            else:
                self._function(each)
        return self.parts

    def _add(self, name: str, description: Any) -> None:
        digest = brief_hash(description)
        while self.parts.setdefault(name, digest) != digest:
            name += "'"

    def _is_project(self, module: str | None) -> bool:
        return is_project_module(module, self._package)

    def describe(self, value: Any) -> Any:
        """Something whose repr changes when `value` does."""
        if isinstance(value, Enum):
            return repr(value), self.describe(type(value))
        if isinstance(value, _ATOMS):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return xxh3_64_hexdigest(value)
        if id(value) in self._inside or len(self._inside) > _MAX_DEPTH:
            return "..."
        self._inside.add(id(value))
        try:
            return self._compound(value)
        finally:
            self._inside.remove(id(value))

    def _compound(self, value: Any) -> Any:
        describe = self.describe
        if isinstance(value, FunctionType | type):
            if not self._is_project(value.__module__):
                return _library(value.__module__), value.__qualname__
            self._references += 1
            if id(value) not in self._seen:
                self._seen.add(id(value))
                self._pending.append(value)
            return value.__qualname__
        if isinstance(value, ModuleType):
            return value.__name__ if self._is_project(value.__name__) else _library(value.__name__)
        if type(value) in (list, tuple):
            return type(value).__name__, [describe(item) for item in value]
        if type(value) is dict:
            return [(describe(key), describe(item)) for key, item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(repr(describe(item)) for item in value)
        if isinstance(value, BaseModel):
            return describe(type(value)), describe(dict(value))
        if isinstance(value, MethodType):
            return describe((value.__func__, value.__self__))
        if isinstance(value, partial):
            return describe((value.func, value.args, value.keywords))
        if isinstance(value, property):
            return describe(value.fget)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if value is os.environ:
            return "the environment"
        try:
            if inner := getattr(value, "__wrapped__", None) or getattr(value, "func", None):
                if callable(inner) and type(value).__module__.partition(".")[0] != self._package:
                    return self.describe(inner)
            reduced = value.__reduce_ex__(4)
            parts = [reduced] if isinstance(reduced, str) else reduced
            return self.describe([list(p) if isinstance(p, Iterator) else p for p in parts])
        except OpaqueError:
            raise
        except Exception:
            if self._strict:
                raise OpaqueError from None
            return type(value).__qualname__

    def _plain_class(self, cls: type) -> Any:
        """A model that is only fields is met at every call of its step, and is described once."""
        if not issubclass(cls, BaseModel) or cls.__class_vars__:
            return self._class(cls)
        known, key = _models.setdefault(cls, {}), (self._package, len(vars(cls)))
        if key in known:
            return known[key]
        before, description = self._references, self._class(cls)
        if self._references == before:
            known[key] = description
        return description

    def _class(self, cls: type) -> Any:
        members = {name: each for name, each in vars(cls).items() if name not in _LAZY_HINTS}
        if issubclass(cls, BaseModel):
            fields = cls.model_fields.items()
            own: Any = [
                (n, _types_in(f.annotation), f.default, f.default_factory, f.metadata)
                for n, f in fields
            ]
            own += [each for each in members.values() if callable(each) or hasattr(each, "__get__")]
            own += [(name, getattr(cls, name, None)) for name in sorted(cls.__class_vars__)]
            own = [each for each in own if not type(each).__module__.startswith("pydantic")]
        else:
            hidden = (
                "__doc__",
                "__firstlineno__",
                "__dict__",
                "__weakref__",
                "_abc_impl",
                "__slotnames__",
            )
            own = {name: each for name, each in members.items() if name not in hidden}
        return self.describe((cls.__bases__, own))

    def _function(self, function: FunctionType) -> None:
        code, names, imports = analysis(function.__code__)
        defaults = self.describe((function.__defaults__, function.__kwdefaults__))
        self._add(function.__qualname__, (code, defaults, self.describe(vars(function))))
        modules: list[ModuleType] = []
        queue = list(references(function).items())
        for name, value in queue:
            # A helper that goes by its own name gets an entry for its code.
            if (description := self.describe(value)) != name.rpartition(".")[2]:
                self._add(name, description)
            if isinstance(value, ModuleType) and self._is_project(value.__name__):
                if value not in modules:
                    modules.append(value)
                    queue += [(f"{name}.{n}", vars(value)[n]) for n in names if n in vars(value)]
        # A module that is imported inside a function counts with all its text.
        package = function.__globals__.get("__package__") or ""
        for module in modules_behind(absolute_names(imports, package)):
            if module.source is not None and (code := source_analysis(module.source)[0]):
                self._add(f"the module {module.name}", code)


def is_project_module(module: str | None, package: str) -> bool:
    """Whether it is the user's own, or in `package`, and not a library's."""
    if module and module.partition(".")[0] == package != "shinobi":
        return True
    found = sys.modules.get(module or "")
    return found is None or module == "__main__" or is_project_file(_file_of(found))


def references(function: FunctionType) -> dict[str, Any]:
    """The globals and enclosed variables that a function uses."""
    names, known = analysis(function.__code__)[1], function.__globals__
    used = {name: known[name] for name in names if name in known}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            used[name] = cell.cell_contents
    return used


def _types_in(annotation: Any) -> Any:
    return (
        [repr(annotation), *map(_types_in, get_args(annotation))]
        if get_args(annotation)
        else annotation
    )


def _file_of(module: ModuleType) -> str:
    return getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")


@cache
def _library(module: str) -> str:
    top = module.partition(".")[0]
    version = getattr(sys.modules.get(top), "__version__", "") if top != "shinobi" else ""
    return f"{top} {version}"
