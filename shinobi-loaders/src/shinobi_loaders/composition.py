"""Putting a document together: `_include`, `_use` and `_scrub`, for every kind of YAML file.

Includes are followed when a file is read, and `_use` only when a part of it is asked for. A
part that can't be composed becomes a `Fault`, which spoils only what needs it.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from shinobi.yaml_text import Fault, Section, YamlError, parse_yaml, read_bytes
from shinobi_loaders.entries import DocumentError, Entry
from shinobi_loaders.includes import PackageFinder, included_files
from shinobi_loaders.interpolation import interpolate
from shinobi_loaders.neighbours import neighbours
from shinobi_loaders.sections import Allowance, LimitError, copy, lookup, merge, scrubbed

MAX_FILES = 1000
_Chain = tuple[Any, ...]


class Document:
    """One file or text, with all that it includes. Unless `alone`, it may use its neighbours."""

    def __init__(self, source: Path | str, find: PackageFinder, alone: bool = False) -> None:
        self.path = source if isinstance(source, Path) else None
        self.find, self._alone = find, alone
        self.allowance = Allowance()
        self._files: dict[Path, Any] = {}
        self._used: dict[str, Any] = {}
        self._neighbours: dict[Path, Document] = {}
        origin = str(self.path or "<text>")
        if isinstance(source, Path):
            content = self._read(source, (), 0)
        else:
            content = self._parse(source.encode(errors="replace"), None, (), 0)
        if type(content) is Fault:
            raise DocumentError(content.problem)
        self.root = Entry(content, origin)
        self.root = Entry(self.expanded(self.root), origin)

    def expanded(self, entry: Entry) -> Section:
        """A mapping with what its own `_use` brings in. What it holds isn't looked at."""
        return self._with_used(Entry(entry.section(), *entry[1:]), (), 0)  # type: ignore[no-any-return]

    def resolved(self, entry: Entry) -> Entry:
        """`entry` with no directive left anywhere in it. Raises its first fault."""
        return entry._replace(value=self._resolve(entry, (), 0))

    def setting(self, dotted: str) -> Entry:
        """What the document has at a dotted path. Raises LookupError."""
        return self.resolved(Entry(self._lookup(dotted), self.root.place, dotted))

    def _lookup(self, dotted: str) -> Any:
        try:
            return lookup(self.root.value, dotted)
        except LookupError:
            for path in () if self._alone else neighbours(self.path, self.find):
                with suppress(LookupError, YamlError):
                    if path not in self._neighbours:
                        self._neighbours[path] = Document(path, self.find, alone=True)
                    return self._neighbours[path].setting(dotted).value
            raise

    def _read(self, path: Path, chain: _Chain, depth: int) -> Any:
        real = path.resolve()
        if real not in self._files:
            self._files[real] = self._parse(read_bytes(path), path, (*chain, real), depth)
            if len(self._files) > MAX_FILES:
                raise LimitError(f"{path}: the document includes more than {MAX_FILES} files")
        return self._files[real]

    def _parse(self, data: bytes, path: Path | None, chain: _Chain, depth: int) -> Any:
        origin = str(path or "<text>")
        self.allowance.grant(len(data))
        content = Entry(parse_yaml(data, origin, keep_faults=True), origin).section()
        return self._include(
            Entry(interpolate(content, path, self.allowance), origin), path, chain, depth
        )

    def _include(self, entry: Entry, path: Path | None, chain: _Chain, depth: int) -> Any:
        self.allowance.spend(1, entry.place, depth)

        def bring(directive: Entry) -> Iterable[Any]:
            for file in included_files(directive, path and path.parent, self.find):
                if (real := file.resolve()) in chain:
                    cycle = " -> ".join(map(str, (*chain[chain.index(real) :], real)))
                    raise directive.error(f"a cycle of includes: {cycle}")
                yield self._read(file, chain, depth + 1)

        if isinstance(entry.value, list):
            return [self._include(item, path, chain, depth + 1) for item in entry.each()]
        if not isinstance(entry.value, Section):
            return entry.value
        try:
            section = self._apply(entry, "_include", bring)
        except LimitError:
            raise
        except YamlError as error:
            return Fault(str(error))
        if type(section) is Fault:
            return section
        section = copy(section)
        for key, value in section.items():
            if isinstance(value, Section | list):
                inner = entry._replace(value=section).at(key)
                section[key] = self._include(inner, path, chain, depth + 1)
        return section

    def _resolve(self, entry: Entry, chain: _Chain, depth: int) -> Any:
        self.allowance.spend(1, entry.place, depth)
        if type(entry.value) is Fault:
            raise DocumentError(entry.value.problem)
        if isinstance(entry.value, list):
            return [self._resolve(item, chain, depth + 1) for item in entry.each()]
        if not isinstance(entry.value, Section):
            return entry.value
        entry = entry._replace(value=self._with_used(entry, chain, depth))
        section = copy(entry.value)
        for key, value in section.items():
            if not isinstance(value, str):
                section[key] = self._resolve(entry.at(key), chain, depth + 1)
        self.allowance.spend(len(section), entry.place)
        return section

    def _with_used(self, entry: Entry, chain: _Chain, depth: int) -> Any:
        def bring(directive: Entry) -> Iterable[Any]:
            for name in directive.texts():
                if name in chain:
                    cycle = " -> ".join((*chain[chain.index(name) :], name))
                    raise directive.error(f"a cycle of _use: {cycle}")
                if name not in self._used:
                    try:
                        found = Entry(self._lookup(name), directive.place, name)
                    except LookupError as error:
                        raise directive.error(error) from None
                    found.section()
                    self._used[name] = self._resolve(found, (*chain, name), depth + 1)
                yield self._used[name] or Section()

        return self._apply(entry, "_use", bring)

    def _apply(self, entry: Entry, word: str, bring: Callable[[Entry], Iterable[Any]]) -> Any:
        """The mapping, between what its directive `word` and its `word_post` bring in."""
        section: Section = entry.value
        if word not in section and f"{word}_post" not in section:
            return section
        layers, spent = [], []
        for suffix in ("", "_post"):
            brought = self._merged(bring(entry.at(word + suffix)))
            # Beside both directives, a _scrub is for each, and need match in only one.
            shared = word == "_include" and f"_use{suffix}" in section
            if word + suffix in section and isinstance(brought, Section):
                for pattern in entry.at(f"_scrub{suffix}").each():
                    brought = _scrub(brought, pattern, strict=not shared)
                spent += [word + suffix] if shared else [word + suffix, f"_scrub{suffix}"]
            layers.append(brought)
        return self._merged([layers[0], copy(section, without=tuple(spent)), layers[1]])

    def _merged(self, layers: Iterable[Any]) -> Any:
        return reduce(lambda base, over: merge(base, over, self.allowance), layers, Section())


def _scrub(section: Section, pattern: Entry, strict: bool) -> Section:
    text = pattern.required_text()
    if (kept := scrubbed(section, text)) is not None:
        return kept
    if strict and not {"*", "?"}.intersection(text):
        raise pattern.error(f"there is no {text!r} to scrub")
    return section
