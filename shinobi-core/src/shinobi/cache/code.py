"""Digests of values, and of a function with the helpers and constants that it uses."""

import dis
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache, partial
from importlib.machinery import PathFinder
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, get_args

from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest

_ATOMS = (str, int, float, complex, type(None), PurePath, range)
_INSTALLED = (
    sysconfig.get_path("stdlib") + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_MAX_DEPTH = 100
# Python 3.14 keeps a class's hints in a function that encloses all its attributes, addresses too.
_LAZY_HINTS = ("__annotate_func__", "__annotate__", "__annotations_cache__")


class OpaqueError(Exception):
    """A value shows nothing by which to tell whether it has changed."""


def value_digest(value: Any) -> str:
    """Of a step's input. Raises OpaqueError."""
    walker = _Walker("", strict=True)
    return _digest(walker.describe(value), walker.finish())


def code_digests(function: Any, scope: Any) -> dict[str, str]:
    """By name, of `function` and each helper and constant that it uses, however indirectly."""
    walker = _Walker((getattr(function, "__module__", None) or "").partition(".")[0], strict=False)
    walker.parts["its function"] = _digest(walker.describe(function))
    walker.parts["its declaration"] = _digest(walker.describe(scope))
    return walker.finish()


def _digest(*parts: Any) -> str:
    return xxh3_64_hexdigest(repr(parts).encode(errors="backslashreplace"))


class _Walker:
    """Follows references through the project's own code. Of a library it notes only the version."""

    def __init__(self, package: str, *, strict: bool) -> None:
        self._package, self._strict = package, strict
        self.parts: dict[str, str] = {}
        self._pending: list[FunctionType | type] = []
        self._seen: set[int | str] = set()
        self._inside: set[int] = set()

    def finish(self) -> dict[str, str]:
        # Only code is left, where a lock or a descriptor is no reason to give up.
        self._strict = False
        for each in self._pending:
            if isinstance(each, type):
                self._add(each.__qualname__, self._class(each))
            else:
                self._function(each)
        return self.parts

    def _add(self, name: str, description: Any) -> None:
        digest = _digest(description)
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
        self._imports(imports, function.__globals__.get("__package__") or "")

    def _imports(self, imports: tuple[tuple[int, str], ...], package: str) -> None:
        """A module that is imported inside a function counts with all its text."""
        for level, name in imports:
            base = package.rsplit(".", level - 1)[0] if level else ""
            module, search = "", None
            for part in filter(None, f"{base}.{name}".split(".")):
                module = f"{module}.{part}".lstrip(".")
                spec = PathFinder.find_spec(part, search)
                if spec is None or (spec.origin and not is_project_file(spec.origin)):
                    break
                if spec.origin and spec.origin.endswith(".py") and module not in self._seen:
                    self._seen.add(module)
                    is_package = spec.submodule_search_locations is not None
                    self._source(
                        spec.origin, module, module if is_package else module.rpartition(".")[0]
                    )
                search = list(spec.submodule_search_locations or ())

    def _source(self, path: str, module: str, package: str) -> None:
        with open(path, "rb") as file, suppress(SyntaxError):
            code, _, imports = analysis(_compiled(file.read()))
            self._add(f"the module {module}", code)
            self._imports(imports, package)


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


@lru_cache(maxsize=256)
def _compiled(source: bytes) -> CodeType:
    return compile(source, "<module>", "exec", dont_inherit=True)


@lru_cache(maxsize=4096)
def analysis(code: CodeType) -> tuple[str, tuple[str, ...], tuple[tuple[int, str], ...]]:
    """A digest that ignores comments and layout, the names that are used, and what is imported."""
    steps: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    names, imports = dict.fromkeys(code.co_names), list[tuple[int, str]]()
    constants: list[Any] = [0, None]
    for each in dis.get_instructions(code):
        argument = each.argval
        if isinstance(argument, CodeType):
            argument, inner_names, inner_imports = analysis(argument)
            names |= dict.fromkeys(inner_names)
            imports += inner_imports
        elif each.opname == "IMPORT_NAME":
            level, members = constants[-2:]
            imports += [(level, f"{argument}.{member}") for member in members or [""]]
        elif each.opname == "KW_NAMES":
            argument = code.co_consts[each.arg or 0]
        if each.opname != "EXTENDED_ARG":
            constants.append(argument)
        ordered = sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument
        steps.append((each.opname, ordered))
    return _digest(steps), tuple(names), tuple(imports)


def _file_of(module: ModuleType) -> str:
    return getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")


def is_project_file(path: str) -> bool:
    """Whether it is the user's own, and not Python's or an installed package's."""
    return bool(path) and not path.startswith(_INSTALLED) and "-packages" + os.sep not in path


@cache
def _library(module: str) -> str:
    top = module.partition(".")[0]
    version = getattr(sys.modules.get(top), "__version__", "") if top != "shinobi" else ""
    return f"{top} {version}"
