"""Turning a dtype such as "List[File]" into a Python type."""

import ast
import operator
import re
from functools import lru_cache, reduce
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, TypeAdapter, WrapValidator

from shinobi.datasets import CasaTab, MSv2
from shinobi.exceptions import unknown
from shinobi.schema.annotations import alternatives, item_types


def _keep_url(value: Any, to_path: Any) -> Any:
    # Path would turn "s3://bucket" into "s3:/bucket".
    return value if isinstance(value, str) and "://" in value else to_path(value)


_NAMED: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "Any": Any,
    "None": None,
    "File": Path,
    "Directory": Path,
    "MS": Path,
    "FITSImage": Path,
    "FITSTable": Path,
    "URI": Annotated[Path, WrapValidator(_keep_url), PlainSerializer(str)],
    "MSv2": MSv2,
    "CasaTab": CasaTab,
    "List": list,
    "Tuple": tuple,
    "Dict": dict,
    "Union": lambda *members: reduce(operator.or_, members),
    "Optional": lambda member: member | None,
}
_SYNONYMS = {"string": str, "integer": int, "boolean": bool, "double": float, "dir": Path}
_BY_LOWER = {name.lower(): value for name, value in _NAMED.items()} | _SYNONYMS
_PRODUCTS = ("ProductFamily", "DirectoryBundle")
_UNIONS = (_NAMED["Union"], _NAMED["Optional"])


@lru_cache(maxsize=1024)
def dtype_to_type(dtype: str) -> Any:
    """The annotation that `dtype` names. Raises ValueError if it names none."""
    spelled = re.sub(r"^list:(.+)", r"List[\1]", dtype.strip(), flags=re.IGNORECASE)
    try:
        return _annotation(ast.parse(spelled, mode="eval").body)
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"{dtype!r:.80} is not a dtype; write it like int or List[File]") from None


def _annotation(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=value) if value in (None, ...):
            return value
        case ast.Name(id=name) if _named(name) not in _UNIONS:
            return _named(name)
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _annotation(left) | _annotation(right)
        case ast.Subscript(value=ast.Name(id=name), slice=inner):
            arguments = tuple(map(_annotation, getattr(inner, "elts", [inner])))
            generic = _named(name)
            if generic in _UNIONS:
                return generic(*arguments)
            return generic[arguments if len(arguments) > 1 else arguments[0]]
    raise SyntaxError


def _named(name: str) -> Any:
    if name in _PRODUCTS:
        return getattr(import_module("shinobi.products"), name)
    if name.lower() not in _BY_LOWER:
        raise ValueError(unknown("dtype", name, [*_NAMED, *_PRODUCTS]))
    return _BY_LOWER[name.lower()]


def narrow_choices(annotation: Any, choices: list[Any] | None) -> Any:
    """`annotation`, limited to `choices`. In a list, they limit each item."""
    if not choices or not alternatives(annotation):
        return annotation
    literal: Any = Literal[tuple(choices)]
    are_lists = {item_types(each) is not None for each in alternatives(annotation)}
    return reduce(operator.or_, (list[literal] if each else literal for each in sorted(are_lists)))


@lru_cache(maxsize=1024)
def dtype_adapter(dtype: str) -> TypeAdapter[Any]:
    """Validates a value that has a dtype but no field in a model."""
    return TypeAdapter(dtype_to_type(dtype))
