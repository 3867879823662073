"""The far side: rebuilds a function from its source, calls it, and writes its outputs as JSON.

This file runs as a script where shinobi is not installed, so it uses only the standard
library, and no syntax that Python 3.6 lacks.
"""

import ast
import builtins
import contextlib
import copy
import enum
import importlib
import json
import linecache
import os
import pickle
import sys
import traceback
from types import ModuleType
from typing import Any, Callable, Dict, List, Optional


class Importer:
    """For what is installed only where the step runs."""

    def import_module(self, module: str) -> ModuleType:
        """The module with this full dotted name."""
        return importlib.import_module(module)

    def import_callable(self, name: str, module: Optional[str] = None) -> Callable[..., Any]:
        """The function or class `name` of `module`, or the builtin of that name."""
        found = getattr(self.import_module(module) if module else builtins, name)
        if not callable(found):
            raise TypeError(f"{module}.{name} is not callable; for a module, use import_module")
        return found  # type: ignore[no-any-return]

    def import_func(self, func: str, module: Optional[str] = None) -> Callable[..., Any]:
        """Another name for `import_callable`."""
        return self.import_callable(func, module)


class Model:
    """Stands in for a pydantic model. The real one checks the values when they come back."""

    _defaults: Dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, **values: Any) -> None:
        vars(self).update(copy.deepcopy(self._defaults), **values)

    def __iter__(self) -> Any:
        return iter(vars(self).items())

    def model_dump(self) -> Dict[str, Any]:
        """The values by name."""
        return dict(vars(self))


def import_with_parts(names: List[str]) -> ModuleType:
    """The first of these modules, once all are imported."""
    for name in names[1:]:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    return importlib.import_module(names[0])


def make_model(name: str, members: Dict[str, Any]) -> Any:
    """A model class, from its `_defaults` and methods."""
    return _published(type(name, (Model,), members))


def make_instance(cls: type, values: Dict[str, Any]) -> Any:
    """An instance of one."""
    return cls(**values)


def make_definition(source: List[Any], name: str, namespace: Dict[str, Any]) -> Any:
    """The function, lambda or class `name`, which begins on that line of that file."""
    filename, lines, number = source
    linecache.cache[filename] = (0, None, lines, filename)
    module = ast.parse("".join(lines))
    kinds = (ast.Lambda,) if name == "<lambda>" else (ast.FunctionDef, ast.ClassDef)
    node: Any = next(n for n in ast.walk(module) if isinstance(n, kinds) and _begins_on(n, number))
    for each in ast.walk(node):
        _drop_annotations(each)
    if not isinstance(node, ast.ClassDef):
        # Its decorators have been applied, and its defaults worked out, on the other side.
        node.decorator_list, node.args.defaults = [], []
        node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.Lambda):
        return _published(eval(compile(ast.Expression(node), filename, "eval"), namespace))
    module.body = [node]
    exec(compile(module, filename, "exec"), namespace)
    return _published(namespace[name])


def _published(made: Any) -> Any:
    """Put it where pickle finds it by name, so that it can be sent to a pool's forks."""
    home = sys.modules.setdefault("shinobi_step", ModuleType("shinobi_step"))
    name = made.__name__
    while hasattr(home, name):
        name += "_"
    made.__module__, made.__qualname__ = home.__name__, name
    setattr(home, name, made)
    return made


def _begins_on(node: Any, number: int) -> bool:
    return number in [each.lineno for each in (node, *getattr(node, "decorator_list", ()))]


def _drop_annotations(node: Any) -> None:
    """They may name what only the host has."""
    if isinstance(node, ast.arg):
        node.annotation = None
    elif isinstance(node, ast.FunctionDef):
        node.returns = None
    elif isinstance(node, ast.AnnAssign):
        node.annotation = ast.copy_location(ast.Name("object", ast.Load()), node.annotation)


def complete_function(function: Any, state: List[Any]) -> None:
    """Give a function what it refers to, which may be itself."""
    names, function.__defaults__, function.__kwdefaults__ = state
    function.__globals__.update(names)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return (
            globals()[name]
            if module == "shinobi.remote.runner"
            else super().find_class(module, name)
        )


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return vars(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        return list(value)
    for method in ("__fspath__", "tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"an output of the type {type(value).__name__} can't be sent back as JSON")


def main(directory: str) -> int:
    """Call the function that is packed in `directory`."""
    try:
        with open(os.path.join(directory, "call.pickle"), "rb") as file:
            sys.path[:1] = _Unpickler(file).load()
            function, wants_context, arguments = _Unpickler(file).load()
        context: Any = Importer()
        context.inputs = Model(**arguments)
        returned = function(*[context] * wants_context, **arguments)
        answer = json.dumps({"returned": returned, "type": type(returned).__name__}, default=_plain)
    except Exception as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each[0] != __file__]
        heading = ["Traceback (most recent call last):\n"] if frames else []
        ending = traceback.format_exception_only(type(error), error)
        sys.stderr.write("".join(heading + traceback.format_list(frames) + ending))
        return 1
    with open(os.path.join(directory, "result.json"), "w") as result:
        result.write(answer)
    return 0


if __name__ == "__main__":
    sys.exit(main(os.path.dirname(os.path.abspath(__file__))))
