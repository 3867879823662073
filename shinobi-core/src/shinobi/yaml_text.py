"""Reading YAML as it was typed: every scalar is text, and every key knows its line.

The declared type decides later what `010` or `no` means, not YAML 1.1.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

MAX_BYTES = 8 << 20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000
_NULLS = ("", "~", "null", "Null", "NULL")
_NO_KEY = object()
_SLIPS = {
    r"^ *\t": "is indented with a tab, and YAML needs spaces",
    r"(^|:) *\xa0": "has a no-break space, which must be a plain one",
    r"^\s*```": "is a Markdown fence, so remove it",
    r"^\s*/[/*]": "is a comment of a kind that isn't allowed here, so remove it",
}


class YamlError(ValueError):
    """A file is not YAML that we can read. The message begins with its name and line."""


class Plain(str):
    """A scalar that was written without quotes, so it may stand for a number or a boolean."""

    __slots__ = ()


class Fault(NamedTuple):
    """Stands for a value that is wrong, in a document whose other parts may still be used."""

    problem: str


class Section(dict[str, Any]):
    """A mapping, with the `file:line` of each key in `places`."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, str] = {}


def read_yaml(path: Path) -> Any:
    """The document in the file `path`; None if it is empty."""
    return parse_yaml(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    """As much of a file as `parse_yaml` needs, to read it or to refuse it."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise YamlError(f"{path}: {error.strerror}") from None


def parse_yaml(text: str | bytes, origin: str, *, keep_faults: bool = False) -> Any:
    """The document in `text`. `origin` names it in errors.

    With `keep_faults`, a key that is given twice is no error, but has a `Fault` as its value.
    """
    if len(text) > MAX_BYTES:
        raise YamlError(f"{origin}: larger than the limit of {MAX_BYTES >> 20} MiB; split it")
    builder = _Builder(origin, keep_faults)
    try:
        # From events, because libyaml's own composer recurses without a limit.
        for event in yaml.parse(text, Loader=yaml.CBaseLoader):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"{error.problem} {error.context or ''}".strip()
        raise YamlError(f"{origin}:{line}: {problem}{_likely_cause(text, line)}") from None
    except yaml.YAMLError as error:
        problem = str(error).splitlines()[0]
        raise YamlError(f"{origin}: {problem}; save it as UTF-8 text") from None
    documents = [document for document in builder.documents if document is not None]
    if len(documents) > 1:
        raise YamlError(f"{origin}: holds several documents; remove the '---' between them")
    return documents[0] if documents else None


def _likely_cause(text: str | bytes, line: int) -> str:
    """The parser often stumbles only a line or two after the slip."""
    lines = (text if isinstance(text, str) else text.decode(errors="replace")).split("\n")
    for number in range(min(line, len(lines)), max(line - 3, 0), -1):
        for pattern, cause in _SLIPS.items():
            if re.search(pattern, lines[number - 1]):
                return f"; line {number} {cause}"
    return ""


class _Open:
    """A mapping or list whose end hasn't come yet."""

    def __init__(self, value: Any, anchor: str | None, first: int) -> None:
        self.value, self.anchor, self.first = value, anchor, first
        self.key: Any = _NO_KEY


class _Builder:
    def __init__(self, origin: str, keep_faults: bool) -> None:
        self.origin, self.keep_faults = origin, keep_faults
        self.documents: list[Any] = []
        self.open = [_Open(self.documents, None, 0)]
        self.anchors: dict[str | None, tuple[Any, int]] = {}
        self.count = 0
        self.line = 0

    def take(self, event: Any) -> None:
        self.line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else Plain(event.value)
            is_key = type(self.open[-1].value) is Section and self.open[-1].key is _NO_KEY
            is_null = type(value) is Plain and value in _NULLS and not is_key
            self._add(None if is_null else value, event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self.open) > MAX_DEPTH:
                raise self._error(f"nested more than {MAX_DEPTH} levels deep")
            collection = Section() if isinstance(event, yaml.MappingStartEvent) else []
            self.open.append(_Open(collection, event.anchor, self.count))
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self.open.pop()
            size, self.count = self.count - done.first + 1, done.first
            if type(done.value) is Section and "<<" in done.value:
                self._merge(done.value)
            self._add(done.value, done.anchor, size)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._error(f"*{event.anchor} refers to no anchor that is complete here")
            value, size = self.anchors[event.anchor]
            self._add(value, None, size)

    def _add(self, value: Any, anchor: str | None, size: int) -> None:
        self.anchors[anchor] = value, size
        self.count += size
        if self.count > MAX_VALUES:
            raise self._error(f"expands to more than {MAX_VALUES:,} values")
        top = self.open[-1]
        if type(top.value) is list:
            top.value.append(value)
        elif top.key is not _NO_KEY:
            top.value.setdefault(top.key, value)
            top.key = _NO_KEY
        elif not isinstance(value, str):
            raise self._error("a key must be text; put a value that begins with { or [ in quotes")
        elif value in top.value:
            first = top.value.places[value]
            error = self._error(f"the key {value!r} is given twice, first at {first}")
            if not self.keep_faults:
                raise error
            top.key = str(value)
            top.value[top.key] = Fault(str(error))
        else:
            top.key = str(value)
            top.value.places[top.key] = f"{self.origin}:{self.line}"

    def _merge(self, section: Section) -> None:
        merged = section.pop("<<")
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, Section):
                raise YamlError(f"{section.places['<<']}: '<<' needs a mapping")
            for key, value in other.items():
                if key not in section:
                    section[key], section.places[key] = value, other.places[key]

    def _error(self, problem: str) -> YamlError:
        return YamlError(f"{self.origin}:{self.line}: {problem}")
