"""Merging and searching the mappings of a document."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from shinobi.exceptions import unknown
from shinobi.yaml_text import MAX_DEPTH, Fault, Section, YamlError
from shinobi_loaders.entries import DocumentError

MAX_GROWTH = 100_000


class LimitError(YamlError):
    """A document asks for more work than any real one does. It is refused as a whole."""


class Allowance:
    """Counts the work of composing one document."""

    def __init__(self) -> None:
        self._left = MAX_GROWTH

    def grant(self, size: int) -> None:
        """Allow for a file of this many bytes."""
        self._left += size

    @contextmanager
    def on_loan(self) -> Iterator[None]:
        """Work that may be asked for any number of times, and so is not counted for good."""
        before = self._left
        try:
            yield
        finally:
            self._left = before

    def spend(self, values: int, place: str, depth: int = 0) -> None:
        """Raise LimitError once there has been too much."""
        self._left -= values
        if self._left < 0:
            raise LimitError(f"{place}: it grows by more than {MAX_GROWTH:,} values when composed")
        if depth > MAX_DEPTH:
            raise LimitError(f"{place}: composed, it is more than {MAX_DEPTH} levels deep")


def copy(section: Section, without: tuple[str, ...] = ()) -> Section:
    """A shallow copy."""
    new = Section()
    new.update(section)
    new.places.update(section.places)
    for key in without:
        new.pop(key, None)
    return new


def merge(base: Any, over: Any, allowance: Allowance) -> Any:
    """Mappings merge deeply, each key where it first stood. Anything else is replaced."""
    if type(base) is Fault and isinstance(over, Section):
        return base
    if not (isinstance(base, Section) and isinstance(over, Section)):
        return base if over is None and isinstance(base, Section) else over
    merged = copy(base)
    for key, value in over.items():
        merged[key] = merge(base[key], value, allowance) if key in base else value
        merged.places[key] = over.places[key]
    allowance.spend(len(merged), next(iter(merged.places.values()), ""))
    return merged


def lookup(section: Any, dotted: str) -> Any:
    """What is at a dotted path, in which a key may have dots itself. Raises LookupError."""
    rest = dotted
    while isinstance(section, Section) and rest not in section:
        heads = [rest[:index] for index, letter in enumerate(rest) if letter == "."]
        if (head := next((h for h in reversed(heads) if h in section), None)) is None:
            raise LookupError(unknown("key", rest.partition(".")[0], section, f"in {dotted!r}"))
        section, rest = section[head], rest[len(head) + 1 :]
    found = section[rest] if isinstance(section, Section) else section
    if type(found) is Fault:
        raise DocumentError(found.problem)
    if not isinstance(section, Section):
        raise LookupError(f"there is no {rest!r} in {dotted!r}")
    return found


def scrubbed(section: Section, pattern: str) -> Section | None:
    """`section` without the keys that a dotted pattern matches; None if it matches none."""
    head, dot, rest = pattern.partition(".")
    kept, changed = copy(section), False
    for key, value in section.items():
        if fnmatchcase(key, pattern):
            del kept[key]
            changed = True
        elif dot and isinstance(value, Section) and fnmatchcase(key, head):
            if (inner := scrubbed(value, rest)) is not None:
                kept[key], changed = inner, True
    return kept if changed else None
