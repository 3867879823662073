"""The formulas (`=IFSET(...)`) and substitutions (`{current.x}`) of a cab.

Python's parser reads them, and this module walks the tree: nothing is executed or imported.
"""

import ast
import glob
import operator
import os
import re
import warnings
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from string import Formatter
from typing import Any, Protocol

from shinobi.exceptions import ParameterError, unknown

MAX_LENGTH = 4000
MAX_NESTING = 50
#: The characters that all the values within one formula may add up to.
MAX_SIZE = 4_000_000
_MAX_BITS = 4096
_SPACES = "current|config|each|recipe|root|steps|previous|info|self"
_NAME = r"[a-z_]\w*(?:\.[\w*]+(?:-\w+)*)+"
_TOKEN = re.compile(
    rf"""(?P<quote>["'])(?P<text>.*?)(?P=quote)
    | \b(?P<call>GLOB|EXISTS)\(\s*(?!["']|[A-Z_]+\(|(?:{_SPACES})\.)(?P<bare>[^()\s]+)\s*\)
    | \b(?P<name>{_NAME}) | (?P<space>\s) | (?P<comment>\#)""",
    re.VERBOSE | re.DOTALL,
)


class FormulaError(ParameterError):
    """A formula is malformed, or has no value."""


class NotYetError(Exception):
    """The value depends on something that an earlier step, or the tool, has yet to give."""


class Word(Enum):
    """The values that aren't data."""

    UNSET = "UNSET"
    SELF = "SELF"


UNSET = Word.UNSET


class Names(Protocol):
    """What a formula can see."""

    def matches(self, pattern: str) -> list[str]:
        """The paths that match, sorted. Raises NotYetError while more may be made."""

    def lookup(self, name: str) -> Any:
        """The value of a dotted name, or UNSET. Raises FormulaError or NotYetError."""


def is_formula(value: Any) -> bool:
    """Whether a document's value needs evaluating. Other braces are the tool's own."""
    if not isinstance(value, str):
        return isinstance(value, list) and any(map(is_formula, value))
    return value.startswith("=") or is_template(value)


def is_template(text: str) -> bool:
    """Whether `text` has substitutions, or no braces but doubled ones."""
    if "{" not in text:
        return False
    doubled = not {"{", "}"}.intersection(text.replace("{{", "").replace("}}", ""))
    return doubled or bool(re.search(rf"\{{(?:{_SPACES})\.", text))


def evaluate(value: Any, names: Names) -> Any:
    """A document's value, worked out. Raises only FormulaError and NotYetError."""
    if isinstance(value, list):
        return [item for each in value if (item := evaluate(each, names)) is not UNSET]
    if not is_formula(value):
        return value
    if value.startswith("=="):
        return value[1:]
    if not value.startswith("="):
        return substitute(value, names)
    return _guarded(lambda: _Evaluation(names).result(parse(value[1:])))


def substitute(text: str, names: Names) -> str:
    """`text` with its substitutions made. Raises as `evaluate` does."""
    return str(_guarded(lambda: _Evaluation(names).fill(text))) if is_template(text) else text


def _guarded(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise FormulaError(str(error)) from None


@lru_cache(maxsize=1024)
def parse(formula: str) -> ast.expr:
    """The tree of a formula without its "=". A dotted name becomes a call of `_`."""
    if len(formula) > MAX_LENGTH:
        raise FormulaError(f"it is longer than {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(_TOKEN.sub(_as_python, formula).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FormulaError("it is not a formula; for text that begins with =, write ==") from None


def _as_python(token: re.Match[str]) -> str:
    if token["comment"]:
        raise ValueError
    if token["call"]:
        return f"{token['call']}({token['bare']!r})"
    if token["name"]:
        return f"_({token['name']!r})"
    return " " if token["space"] else repr(token["text"])


def names_in(value: Any) -> list[str]:
    """The dotted names that a document's value refers to. Raises FormulaError if it's malformed."""
    if isinstance(value, list):
        return [name for item in value for name in names_in(item)]
    if not is_formula(value) or value.startswith("=="):
        return []
    if value.startswith("="):
        parse(value[1:])
    return re.findall(rf"(?<![\w.])(?=(?:{_SPACES})\.){_NAME}", value)


def _sized(left: Any, right: Any) -> None:
    for items, count in ((left, right), (right, left)):
        if isinstance(items, str | list) and isinstance(count, int):
            if len(repr(items)) * count > MAX_SIZE:
                raise FormulaError("its value is too large")


def _multiply(left: Any, right: Any) -> Any:
    _sized(left, right)
    return left * right


def _bounded(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        if isinstance(right, int) and right > _MAX_BITS // 8:
            raise FormulaError("its value is too large")
        return function(left, right)

    return apply


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        raise FormulaError("% is for numbers; format text with {current.name}")
    return left % right


def _range(*limits: int) -> list[int]:
    _sized([0], len(numbers := range(*limits)) * (1 + len(str(max(map(abs, limits))))))
    return list(numbers)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _modulo,
    ast.Pow: _bounded(operator.pow),
    ast.LShift: _bounded(operator.lshift),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "BASENAME": os.path.basename,
    "DIRNAME": os.path.dirname,
    "EXTENSION": lambda path: os.path.splitext(path)[1],
    "STRIPEXT": lambda path: os.path.splitext(path)[0],
    "LIST": lambda *items: list(items),
    "RANGE": _range,
    "MIN": min,
    "MAX": max,
    "SORT": sorted,
    "RSORT": lambda items: sorted(items, reverse=True),
    "GETITEM": operator.getitem,
    "IS_STR": lambda value: isinstance(value, str),
    "IS_NUM": lambda value: isinstance(value, int | float),
    "LEN": len,
    "LETTERS": list,
    "LOWER": str.lower,
}
_CONSTANTS = {"UNSET": UNSET, "SELF": Word.SELF, "EMPTY": "", "true": True, "false": False}
_SPECIAL = ("IF", "IFSET", "CASES", "GLOB", "EXISTS", "ERROR")


class _Evaluation:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.room = MAX_SIZE
        self.depth = 0

    def result(self, node: ast.expr) -> Any:
        """A value, or UNSET where that is asked for. A name that has no value is an error."""
        value = self.optional(node)
        if value is UNSET and (name := _name_of(node)):
            raise FormulaError(f"{name} has no value; give it one")
        if value is Word.SELF:
            raise FormulaError("SELF can only be the second argument of IFSET")
        return value

    def value(self, node: ast.expr) -> Any:
        if (value := self.result(node)) is UNSET:
            raise FormulaError("UNSET can only be a result")
        return value

    def optional(self, node: ast.expr) -> Any:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise FormulaError(f"it is nested more than {MAX_NESTING} levels deep")
        value = self._walk(node)
        self.depth -= 1
        too_long = isinstance(value, int) and value.bit_length() > _MAX_BITS
        self.room -= MAX_SIZE + 1 if too_long else len(repr(value))
        if self.room < 0:
            raise FormulaError("its value is too large")
        return value

    def fill(self, text: str, escape: Callable[[str], str] = str) -> str:
        parts = []
        for literal, field, spec, _ in Formatter().parse(text):
            parts.append(literal)
            if field is not None:
                if re.search(r"\d{4}", spec or ""):
                    raise FormulaError(f"the format {spec!r} is too wide")
                part = format(self.value(parse(field)), spec or "")
                is_name = field.startswith("current.") and text != f"{{{field}}}"
                parts.append(escape(part) if is_name else part)
        return "".join(parts)

    def _walk(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str(text)):
                return self.fill(text) if is_template(text) else text
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=word) if word in _CONSTANTS:
                return _CONSTANTS[word]
            case ast.Name(id=word):
                raise FormulaError(f"{word!r} is not known; write current.{word}, or quote it")
            case ast.Call(func=ast.Name(id=function), args=arguments, keywords=[]):
                name = _name_of(node)
                return self.names.lookup(name) if name else self._call(function, arguments)
            case ast.List(elts=items):
                return list(map(self.value, items))
            case ast.Subscript(value=items, slice=index):
                return self.value(items)[self.value(index)]
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](self.value(operand))
            case (
                ast.BinOp(left=left, op=op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.value(left), self.value(right))
            case ast.BoolOp(op=op, values=[*operands, last]):
                for operand in operands:
                    if bool(value := self.value(operand)) == isinstance(op, ast.Or):
                        return value
                return self.result(last)
        raise FormulaError(f"a formula can't have {ast.unparse(node)!r:.60}")

    def _call(self, function: str, arguments: list[ast.expr]) -> Any:
        match function, arguments:
            case "IF", [test, yes, no]:
                return self.result(yes if self.value(test) else no)
            case "IF", [test, yes, no, unset]:
                value = self.optional(test)
                return self.result(unset if value is UNSET else yes if value else no)
            case "IFSET", [test, *choices] if len(choices) < 3:
                if (value := self.optional(test)) is UNSET:
                    return self.result(choices[1]) if len(choices) == 2 else UNSET
                itself = not choices or getattr(choices[0], "id", None) == "SELF"
                return value if itself else self.result(choices[0])
            case "CASES", [_, _, *_]:
                for test, chosen in zip(arguments[::2], arguments[1::2], strict=False):
                    if (value := self.result(test)) is not UNSET and value:
                        return self.result(chosen)
                return self.result(arguments[-1]) if len(arguments) % 2 else UNSET
            case "GLOB" | "EXISTS", [pattern]:
                found = self._glob(pattern)
                return found if function == "GLOB" else bool(found)
            case "ERROR", [message]:
                raise FormulaError(str(self.value(message)))
        if function in _SPECIAL:
            raise FormulaError(f"{function} can't have {len(arguments)} arguments")
        if function not in _FUNCTIONS:
            raise FormulaError(unknown("function", function, [*_FUNCTIONS, *_SPECIAL]))
        return _FUNCTIONS[function](*map(self.value, arguments))

    def _glob(self, node: ast.expr) -> list[str]:
        match node:
            case ast.Constant(value=str(text)) if is_template(text):
                # A parameter within a pattern is a name: img[1] must find itself.
                pattern = self.fill(text, glob.escape)
            case _:
                pattern = self.value(node)
        return self.names.matches(os.path.expanduser(pattern))


def _name_of(node: ast.expr) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="_"), args=[ast.Constant(value=str(name))]):
            return name
    return None
