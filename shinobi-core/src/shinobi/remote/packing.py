"""The near side: packs a function by its source, with the helpers and values that it uses.

Its module is never imported over there, so the recipe around it may import anything.
"""

import ast
import importlib
import inspect
import io
import linecache
import os
import pickle
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from shinobi.cache.code import is_project_module, references
from shinobi.cache.imports import analysis
from shinobi.exceptions import DefinitionError
from shinobi.remote import runner

# The newest that Python 3.6 reads.
_PROTOCOL = 4


def source_directories(function: Any) -> list[str]:
    """Where the imports inside a function of the user's project may find its neighbours."""
    module = inspect.getmodule(function)
    if (
        module is None
        or not is_project_module(module.__name__, "")
        or not getattr(module, "__file__", None)
    ):
        return []
    depth = (module.__package__ or "").count(".") + bool(module.__package__)
    has_imports = analysis(inspect.unwrap(function).__code__)[2]
    return [str(Path(str(module.__file__)).resolve().parents[depth])] if has_imports else []


def pack(function: Any, wants_context: bool, arguments: Mapping[str, Any]) -> bytes:
    """What `runner.main` reads."""
    file = io.BytesIO()
    pickle.dump(source_directories(function), file, _PROTOCOL)
    packer = _Packer(file, function.__module__.partition(".")[0])
    try:
        packer.dump((function, wants_context, dict(arguments)))
    except (pickle.PicklingError, TypeError, AttributeError, OSError) as error:
        raise DefinitionError(
            f"its function uses something that can't be sent to another Python ({error});"
            " make that inside the function"
        ) from None
    return file.getvalue()


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, package: str) -> None:
        super().__init__(file, _PROTOCOL)
        self._package = package

    def _travels(self, definition: Any) -> bool:
        return is_project_module(definition.__module__, self._package)

    def reducer_override(self, value: Any) -> Any:
        if value is Path:
            return getattr, (sys.modules["pathlib"], "Path")
        if isinstance(value, PurePath):
            return Path, (os.fspath(value),)
        if value is os.environ:
            return getattr, (os, "environ")
        if isinstance(value, ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, BaseModel):
            return runner.make_instance, (type(value), dict(value))
        if isinstance(value, type) and issubclass(value, BaseModel):
            return runner.make_model, (value.__name__, {"_defaults": _defaults(value)})
        if isinstance(value, FunctionType) and self._travels(value):
            return self._function(value)
        if isinstance(value, type) and self._travels(value):
            return self._class(value)
        if not isinstance(value, type | FunctionType) and callable(inner := _wrapped(value)):
            return list.pop, ([inner],)
        return NotImplemented

    def _function(self, function: FunctionType) -> Any:
        code = function.__code__
        names = analysis(code)[1]
        used = {name: self._narrowed(value, names) for name, value in references(function).items()}
        source = [
            code.co_filename,
            _lines(code.co_filename, function.__globals__),
            code.co_firstlineno,
        ]
        namespace = {
            "__name__": function.__module__,
            "__package__": function.__globals__.get("__package__"),
        }
        state = [used, function.__defaults__, function.__kwdefaults__]
        return (
            runner.make_definition,
            (source, code.co_name, namespace),
            state,
            None,
            None,
            runner.complete_function,
        )

    def _class(self, cls: type) -> Any:
        module = vars(sys.modules[cls.__module__])
        lines, number = inspect.getsourcelines(cls)
        nodes = list(ast.walk(ast.parse(textwrap.dedent("".join(lines)))))
        names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}
        namespace = {
            n: self._narrowed(module[n], names) for n in names - {cls.__name__} if n in module
        }
        filename = inspect.getsourcefile(cls) or ""
        source = [filename, _lines(filename, module), number]
        return runner.make_definition, (source, cls.__name__, namespace | {"__name__": "__main__"})

    def _narrowed(self, value: Any, names: Any, depth: int = 0) -> Any:
        """Of one of the project's modules, only the attributes that are used."""
        if (
            isinstance(value, ModuleType)
            and is_project_module(value.__name__, self._package)
            and depth < 8
        ):
            used = {name: vars(value)[name] for name in names if name in vars(value)}
            return SimpleNamespace(
                **{n: self._narrowed(v, names, depth + 1) for n, v in used.items()}
            )
        if isinstance(value, ModuleType):
            # After `import scipy.ndimage`, the name scipy alone would not bring that with it.
            inner = [f"{value.__name__}.{name}" for name in names]
            return _Imports([value.__name__, *filter(sys.modules.__contains__, inner)])
        return value


class _Imports:
    def __init__(self, names: list[str]) -> None:
        self._names = names

    def __reduce__(self) -> Any:
        return runner.import_with_parts, (self._names,)


def _wrapped(value: Any) -> Any:
    """The function inside `functools.cache`."""
    return value.__wrapped__ if hasattr(type(value), "cache_clear") else None


def _defaults(model: type[BaseModel]) -> dict[str, Any]:
    fields = (
        (name, field) for name, field in model.model_fields.items() if not field.is_required()
    )
    return {
        name: field.get_default(call_default_factory=True, validated_data={})
        for name, field in fields
    }


def _lines(filename: str, module_globals: dict[str, Any]) -> list[str]:
    if lines := linecache.getlines(filename, module_globals):
        return lines
    raise OSError(f"the source of {filename} is not to be had")
