"""Scabha libraries on this machine, found by their metadata and never imported."""

import re
from collections.abc import Iterator
from functools import partial
from importlib.metadata import Distribution, distributions
from itertools import chain
from pathlib import Path

from shinobi_loaders.cab_files import CabFile
from shinobi_loaders.neighbours import cab_files, is_library

#: Where `ninja download` puts libraries, under the working directory.
DOWNLOADS = Path(".shinobi/cabs")
_NEEDS_STIMELA = re.compile(r"^(Requires-Dist: *stimela(?![\w.-])|Name: *\S*cargo$)", re.M | re.I)


def open_cab_file(path: Path) -> CabFile:
    """The cabs of a file, which may include those of any library here."""
    return CabFile(path, partial(find_package, near=path))


def find_package(name: str, near: Path) -> Path | None:
    """The directory of a package: the one that holds `near`, a downloaded or an installed one."""
    top, *rest = name.split(".")
    around = (parent for parent in near.absolute().parents if parent.name == top)
    installed = (package for dist in distributions() for package in _packages(dist, top))
    found = next(chain(filter(is_library, around), DOWNLOADS.glob(top), installed), None)
    return found and found.joinpath(*rest)


def _packages(dist: Distribution, name: str = r"\w+") -> Iterator[Path]:
    """The top-level directories of a distribution, even of an editable one."""
    record = dist.read_text("RECORD") or ""
    for top in dict.fromkeys(re.findall(rf"^({name})/", record, re.MULTILINE)):
        yield Path(str(dist.locate_file(top)))
    for link in re.findall(r"^([^/,\n]+\.pth),", record, re.MULTILINE):
        file = Path(str(dist.locate_file(link)))
        for line in file.read_text(errors="replace").splitlines() if file.is_file() else ():
            marks = Path(line).glob("*/__init__.py") if line.startswith("/") else ()
            yield from (mark.parent for mark in marks if re.fullmatch(name, mark.parent.name))


def scabha_libraries() -> dict[str, list[Path]]:
    """The cab files of each library: those downloaded, and packages that are made for Stimela."""
    directories = sorted(DOWNLOADS.glob("[!.]*/"))
    for dist in distributions():
        if _NEEDS_STIMELA.search(dist.read_text("METADATA") or ""):
            directories += _packages(dist)
    found: dict[str, list[Path]] = {}
    for directory in directories:
        if directory.name not in found and (files := cab_files(directory)):
            found[directory.name] = files
    return dict(sorted(found.items()))
