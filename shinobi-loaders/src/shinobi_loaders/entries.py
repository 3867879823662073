"""Reading the values of a document, so that every complaint has a file, a line and a key."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from shinobi.declaration import explain
from shinobi.exceptions import ShinobiError, unknown
from shinobi.yaml_text import Fault, Section, YamlError
from shinobi_loaders.values import coerce, guess

Model = TypeVar("Model", bound=BaseModel)


class DocumentError(YamlError):
    """Something in a document is wrong. The message begins with its file and line."""


class CabLoadWarning(UserWarning):
    """Part of a document was left out, and the rest was loaded."""


@contextmanager
def raising(kind: type[ShinobiError]) -> Iterator[None]:
    """Give a document's errors the class that a loader's callers expect."""
    try:
        yield
    except YamlError as error:
        raise kind(str(error)) from None


def near_miss(key: str, known: Collection[str]) -> bool:
    """Whether `key` looks like a slip for one of `known`."""
    return bool(get_close_matches(key.lower(), known, n=1, cutoff=0.75))


class Entry(NamedTuple):
    """A value, its `file:line` and its dotted key. One that is absent has the value None."""

    value: Any
    place: str
    key: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.key}" if self.key else self.place

    def error(self, problem: object) -> DocumentError:
        """An error about this value."""
        return DocumentError(f"{self}: {problem}")

    def warn(self, problem: str) -> None:
        """Give a warning about this value."""
        warnings.warn(f"{self}: {problem}", CabLoadWarning, stacklevel=2)

    def section(self) -> Section:
        """The value, which must be a mapping or absent."""
        if self.value is None:
            return Section()
        if not isinstance(self.value, Section):
            raise self.error(f"expected 'key: value' lines, not {self.value!r:.60}")
        return self.value

    def at(self, key: str) -> "Entry":
        """What this mapping has under `key`."""
        section = self.section()
        if type(value := section.get(key)) is Fault:
            raise DocumentError(value.problem)
        dotted = f"{self.key}.{key}" if self.key else key
        return Entry(value, section.places.get(key, self.place), dotted)

    def items(self) -> Iterator[tuple[str, "Entry"]]:
        """Each key of this mapping, with what it has."""
        return ((key, self.at(key)) for key in self.section())

    def each(self) -> list["Entry"]:
        """The items of this list. A single value counts as a list of one."""
        if not isinstance(self.value, list):
            return [] if self.value is None else [self]
        entries = []
        for index, item in enumerate(self.value):
            places = item.places.values() if isinstance(item, Section) else ()
            entries.append(Entry(item, next(iter(places), self.place), f"{self.key}[{index}]"))
        return entries

    def typed(self, annotation: Any) -> Any:
        """The value as that type; None if it is absent."""
        try:
            return None if self.value is None else coerce(annotation, self.value)
        except ValueError as error:
            raise self.error(error) from None

    def text(self) -> str | None:
        """The value as it was typed."""
        return self.typed(str)  # type: ignore[no-any-return]

    def required_text(self) -> str:
        """The same, for a value that must be there."""
        if not (text := self.text()):
            raise self.error("this key is required")
        return text

    def texts(self) -> list[str]:
        """The items as they were typed."""
        return [item.text() or "" for item in self.each()]

    def flag(self) -> bool | None:
        """The value as true or false."""
        return self.typed(bool)  # type: ignore[no-any-return]

    def model(self, model: type[Model]) -> Model:
        """This mapping as one of the core's declarations."""
        with self.blamed():
            return model.model_validate(guess(self.value))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Make any complaint of the core's one about this value."""
        try:
            yield
        except YamlError:
            raise
        except ValidationError as error:
            raise self.error(explain(error.errors())) from None
        except (ValueError, ShinobiError) as error:
            raise self.error(error) from None

    def refuse_slips(self, *wanted: str) -> None:
        """In a mapping that may have any key, refuse one that looks like an absent `wanted` one."""
        absent = [key for key in wanted if key not in self.section()]
        for key in self.section():
            if key not in wanted and near_miss(key, absent):
                raise self.at(key).error(unknown("key", key, wanted))

    def only(self, known: Collection[str], *, foreign: bool = False) -> None:
        """Refuse any other key. With `foreign`, one that is like none of them gets a warning."""
        for key in self.section():
            if key not in known:
                if not foreign or near_miss(key, known):
                    raise self.at(key).error(unknown("key", key, known))
                self.at(key).warn("shinobi has no use for this key")
