"""Cabs by name, from the libraries that are installed. This is `shinobi.cabs`.

A library is a provider in the entry-point group `shinobi.cabs`, or a directory of scabha files.
"""

import warnings
from collections.abc import Iterator
from difflib import SequenceMatcher
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Protocol

from shinobi import Cab, StepRef
from shinobi.exceptions import CabLoadError, UnknownCabError, shortlist, unknown
from shinobi.schema.stepref import scope_of
from shinobi_loaders import stimela_classic
from shinobi_loaders.cab_files import CabFile
from shinobi_loaders.entries import CabLoadWarning
from shinobi_loaders.includes import finder
from shinobi_loaders.installed import open_cab_file, scabha_libraries

__all__ = ["build_document", "get", "libraries", "list_cabs"]

_GROUP = "shinobi.cabs"
# Each YAML dialect, and whether its documents were written for shinobi rather than for Stimela.
_DIALECTS = {"yaml_cab": True, "dosho-cab-v1": True, "cultcargo": False}


def get(name: str) -> Cab | StepRef:
    """The cab or Python step `name` of the first library that has one; or `LIBRARY/NAME`.

    Raises `CabLoadError`.
    """
    wanted, _, cab = name.rpartition("/")
    asked = []
    for label, library in libraries():
        if wanted in ("", label):
            asked.append(library)
            try:
                return library.get(cab)
            except KeyError:
                continue
    if wanted and not asked:
        raise UnknownCabError(unknown("library", wanted, dict(libraries())))
    if not asked:
        raise UnknownCabError(
            f"unknown cab {name!r}: no cab library is installed; get one with"
            " `pip install --no-deps cult-cargo` or `ninja download --cult-cargo`"
        )
    raise UnknownCabError(unknown("cab", cab, (n for each in asked for n in each.names())))


def list_cabs() -> dict[str, list[str]]:
    """The names in each library, in the order in which the libraries are asked."""
    return {label: sorted(library.names()) for label, library in libraries()}


def build_document(dialect: str, text: str, name: str | None = None, **options: Any) -> Cab:
    """The cab `name` of a document, or its only one. `options` are those of `yaml_cab.loads`."""
    if dialect == "stimela_classic":
        return stimela_classic.loads(text)
    if dialect not in _DIALECTS:
        raise CabLoadError(unknown("dialect", dialect, [*_DIALECTS, "stimela_classic"]))
    for option in options.keys() - {"images", "package_roots"}:
        raise CabLoadError(unknown("loader option", option, ["images", "package_roots"]))
    find = finder(options.get("package_roots"))
    file = CabFile(text, find, options.get("images"), _DIALECTS[dialect])
    if name is None and len(file) != 1:
        raise CabLoadError(f"name a cab of the document, which has {shortlist(file) or 'none'}")
    if name is not None and name not in file:
        raise CabLoadError(unknown("cab", name, file, "in the document"))
    return file[name or next(iter(file))]


class Library(Protocol):
    """A source of cabs."""

    def names(self) -> list[str]:
        """Those of all its cabs."""

    def get(self, name: str) -> Cab | StepRef:
        """Raises KeyError if it has no such cab, and CabLoadError if that is bad."""

    def summary(self, name: str) -> str:
        """A cab's description."""


def libraries() -> Iterator[tuple[str, Library]]:
    """Providers and then directories, each by name. None is loaded before its turn."""
    for entry in sorted(entry_points(group=_GROUP), key=lambda entry: entry.name):
        if (provider := _load(entry)) is not None:
            yield entry.name, _Provider(entry.name, provider)
    for name, files in scabha_libraries().items():
        yield name, _Directory(files)


def _load(entry: EntryPoint) -> Any:
    from stevedore import ExtensionManager

    class Manager(ExtensionManager):  # type: ignore[type-arg]
        # stevedore's own list comes from a disk cache, which can miss a fresh install.
        def list_entry_points(self) -> list[EntryPoint]:
            return [entry]

    def report(manager: Any, entry: EntryPoint, error: BaseException) -> None:
        _warn(f"the cab library {entry.name!r} failed to load: {type(error).__name__}: {error}")

    manager = Manager(_GROUP, on_load_failure_callback=report)
    return next((extension.plugin for extension in manager), None)


def _warn(problem: object) -> None:
    warnings.warn(str(problem), CabLoadWarning, stacklevel=3)


class _Provider:
    def __init__(self, label: str, provider: Any) -> None:
        self.label, self.provider = label, provider

    def names(self) -> list[str]:
        return list(self.provider.list_cabs())

    def get(self, name: str) -> Cab | StepRef:
        try:
            dialect, text = self._ask("get_document", name)
        except KeyError:
            return self._ask("get", name)  # type: ignore[no-any-return]
        options = self.provider.loader_options() if hasattr(self.provider, "loader_options") else {}
        try:
            return build_document(dialect, text, name=name, **options)
        except CabLoadError as error:
            raise CabLoadError(str(error).replace("<text>", f"{self.label}/{name}")) from None

    def _ask(self, method: str, name: str) -> Any:
        if not hasattr(self.provider, method):
            raise KeyError(name)
        return getattr(self.provider, method)(name)

    def summary(self, name: str) -> str:
        return scope_of(self.get(name)).info or ""


class _Directory:
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.files: dict[Path, CabFile | None] = {}

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for path in self.paths for name in self._open(path) or ()))

    def get(self, name: str) -> Cab:
        return self._holder(name)[name]

    def summary(self, name: str) -> str:
        return self._holder(name).summary(name)

    def _holder(self, name: str) -> CabFile:
        """Files are mostly named after their cabs, so the likeliest are read first."""

        def likeness(path: Path) -> float:
            stems = (path.stem, f"{path.parent.name}.{path.stem}")
            return max(SequenceMatcher(None, name, stem).ratio() for stem in stems)

        for path in sorted(self.paths, key=likeness, reverse=True):
            if (file := self._open(path)) and name in file:
                return file
        raise KeyError(name)

    def _open(self, path: Path) -> CabFile | None:
        if path not in self.files:
            try:
                self.files[path] = open_cab_file(path)
            except CabLoadError as error:
                self.files[path] = None
                _warn(error)
        return self.files[path]
