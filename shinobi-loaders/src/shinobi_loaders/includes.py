"""Finding the files that an `_include` names. No package is ever imported."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from shinobi.yaml_text import Section
from shinobi_loaders.entries import Entry

#: Gives the directory of a dotted package name, or None.
PackageFinder = Callable[[str], Path | None]

_FORM = re.compile(
    r"(?:\((?P<package>[\w.]+)\)/*)?(?P<file>.*?)(?P<optional> *\[optional\])?", re.S
)


def finder(package_roots: Mapping[str, Path] | None) -> PackageFinder:
    """Looks under the longest of `package_roots` that a name begins with."""
    roots = dict(package_roots or {})

    def find(package: str) -> Path | None:
        parts = package.split(".")
        for count in range(len(parts), 0, -1):
            if (root := roots.get(".".join(parts[:count]))) is not None:
                return Path(root, *parts[count:])
        return None

    return find


def included_files(directive: Entry, beside: Path | None, find: PackageFinder) -> Iterator[Path]:
    """The files of one directive, in order. `beside` is the directory of the including file."""
    for name in _names(directive, ""):
        form = _FORM.fullmatch(name)
        assert form is not None
        directories = _directories(form["package"], form["file"], beside, find)
        stems = [os.path.join(each, os.path.expanduser(form["file"])) for each in directories]
        tried = [stem + suffix for stem in stems for suffix in ("", ".yml", ".yaml")]
        if found := next(filter(os.path.isfile, tried), None):
            yield Path(found)
        elif form["optional"]:
            continue
        elif stems:
            where = " and ".join(dict.fromkeys(map(os.path.abspath, stems)))
            raise directive.error(f"there is no file {name!r}; looked for {where}")
        elif form["package"] in (None, "."):
            raise directive.error(
                f"{name!r} is relative to a file, and this is text; use load_file"
            )
        else:
            top = form["package"].partition(".")[0]
            raise directive.error(
                f"{name!r} is in the package {form['package']!r}, whose directory isn't known;"
                f" install it or, in Python, give package_roots={{{top!r}: DIRECTORY}}"
            )


def _names(entry: Entry, prefix: str) -> Iterator[str]:
    for item in entry.each():
        if isinstance(item.value, Section):
            for directory, files in item.items():
                yield from _names(files, f"{prefix}{directory}/")
        elif isinstance(item.value, list):
            yield from _names(item, prefix)
        else:
            yield prefix + item.required_text()


def _directories(
    package: str | None, file: str, beside: Path | None, find: PackageFinder
) -> list[Path]:
    if package is None and file.startswith(("/", "~")):
        return [Path()]
    if package is None:
        return [Path(), beside] if beside else []
    directory = beside if package == "." else find(package)
    return [directory] if directory else []
