"""The files that Stimela would have loaded with a cab's, and that some cabs count on."""

from collections.abc import Iterator
from pathlib import Path

from shinobi_loaders.includes import PackageFinder

_CONFIGURATION, _MANIFEST = "stimela.conf", "MANIFEST.stimela"


def is_library(directory: Path) -> bool:
    """Whether `directory` is a package, or is marked as a library."""
    return any((directory / mark).exists() for mark in ("__init__.py", _MANIFEST, _CONFIGURATION))


def cab_files(library: Path) -> list[Path]:
    """Those that its manifest lists, or else those at its top."""
    manifest = library / _MANIFEST
    patterns = manifest.read_text().split() if manifest.is_file() else ["*.yml", "*.yaml"]
    return [file for pattern in patterns for file in sorted(library.glob(pattern))]


def configurations(path: Path | None, find: PackageFinder) -> Iterator[Path]:
    """The `stimela.conf` of the file's own library, and then cult-cargo's."""
    if (own := _library_of(path)) and (own / _CONFIGURATION).is_file():
        yield own / _CONFIGURATION
    if (standard := find("cultcargo")) and (standard / _CONFIGURATION).is_file():
        yield standard / _CONFIGURATION


def neighbours(path: Path | None, find: PackageFinder) -> Iterator[Path]:
    """Those, and then the cab files of the file's own library, the nearest first."""
    yield from configurations(path, find)
    if path and (library := _library_of(path)):
        yield from sorted(
            cab_files(library), key=lambda file: file.parent != path.absolute().parent
        )


def _library_of(path: Path | None) -> Path | None:
    parents = path.absolute().parents if path else ()
    marked = (each for each in parents[:3] if (each / _MANIFEST).is_file())
    return next(marked, parents[0] if parents and is_library(parents[0]) else None)
