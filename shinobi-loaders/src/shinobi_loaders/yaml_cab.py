"""Cabs in the scabha dialect, as cult-cargo writes them. See `docs/cab-files.md`.

Loading never imports a cab's package, and never runs code that a document names.
"""

import warnings
from pathlib import Path

from shinobi import Cab
from shinobi.exceptions import CabLoadError
from shinobi_loaders.cab_files import CabFile
from shinobi_loaders.entries import CabLoadWarning
from shinobi_loaders.includes import finder

__all__ = ["CAB_ADAPTER_CONTRACT_VERSION", "CabLoadWarning", "load_file", "loads"]

#: The version of what `shinobi.cabs.build_document` promises to a library.
CAB_ADAPTER_CONTRACT_VERSION = 1


def load_file(
    path: str | Path,
    *,
    package_roots: dict[str, Path] | None = None,
    images: dict[str, str] | None = None,
) -> dict[str, Cab]:
    """The cabs of a file, by name.

    `package_roots` gives the directories for `_include: (package)file`, and `images` the
    references for `image: KEY`. A bad cab is left out with a `CabLoadWarning`; if that leaves
    none, or the fault is outside any cab, this raises `CabLoadError`.
    """
    return _all_of(CabFile(Path(path), finder(package_roots), images))


def loads(
    text: str,
    *,
    package_roots: dict[str, Path] | None = None,
    images: dict[str, str] | None = None,
) -> dict[str, Cab]:
    """The same for a document's text, which can't include a file by a relative path."""
    return _all_of(CabFile(text, finder(package_roots), images))


def _all_of(file: CabFile) -> dict[str, Cab]:
    cabs, problems = file.build_all()
    if problems and not cabs:
        raise CabLoadError("\n".join(problems))
    for problem in problems:
        warnings.warn(f"{problem} (the cab is left out)", CabLoadWarning, stacklevel=3)
    return cabs
