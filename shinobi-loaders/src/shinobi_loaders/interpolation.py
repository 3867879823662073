"""`${a.b}` and `${self:dirname}`, which are expanded within a file as it is read."""

import re
from pathlib import Path
from typing import Any

from shinobi.yaml_text import Fault, Section
from shinobi_loaders.entries import DocumentError
from shinobi_loaders.sections import Allowance, copy, lookup

_REFERENCE = re.compile(r"\\\$\{|\$\{([^{}]*)\}")


def interpolate(document: Any, path: Path | None, allowance: Allowance) -> Any:
    """`document` with its references expanded. A bad one leaves a `Fault`."""
    return _Expansion(document, path, allowance).expand(document, str(path), (), 0)


class _Expansion:
    def __init__(self, document: Any, path: Path | None, allowance: Allowance) -> None:
        self.document, self.allowance = document, allowance
        self.own = {}
        if path is not None:
            path = path.absolute()
            self.own = {"self:path": path, "self:dirname": path.parent, "self:basename": path.name}

    def expand(self, value: Any, place: str, chain: tuple[str, ...], depth: int) -> Any:
        self.allowance.spend(1, place, depth)
        if isinstance(value, Section):
            section = copy(value)
            for key, item in value.items():
                try:
                    section[key] = self.expand(item, value.places[key], chain, depth + 1)
                except LookupError as error:
                    section[key] = Fault(f"{value.places[key]}: {key}: {error}")
                except DocumentError as error:
                    section[key] = Fault(str(error))
            return section
        if isinstance(value, list):
            return [self.expand(item, place, chain, depth + 1) for item in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        if (whole := _REFERENCE.fullmatch(value)) and whole[1] is not None:
            return self._value(whole[1], place, chain, depth)
        return _REFERENCE.sub(lambda match: self._text(match[1], place, chain, depth), value)

    def _text(self, name: str | None, place: str, chain: tuple[str, ...], depth: int) -> str:
        if name is None:
            return "${"
        if not isinstance(text := self._value(name, place, chain, depth), str):
            raise LookupError(f"${{{name}}} is not a single value, so it can't be part of a text")
        self.allowance.spend(len(text), place)
        return text

    def _value(self, name: str, place: str, chain: tuple[str, ...], depth: int) -> Any:
        if (name := name.strip()) in self.own:
            return str(self.own[name])
        if name in chain:
            raise LookupError(f"a cycle of references: {' -> '.join((*chain, name))}")
        try:
            found = lookup(self.document, name)
        except LookupError as error:
            raise LookupError(f"{error} (for the text itself, write \\${{{name}}})") from None
        return self.expand(found, place, (*chain, name), depth + 1)
