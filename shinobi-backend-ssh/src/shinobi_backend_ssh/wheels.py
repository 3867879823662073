"""Wheels of the shinobi that is installed here, since no index has it."""

import zipfile
from collections.abc import Iterator
from importlib.metadata import Distribution, distribution, entry_points
from importlib.util import find_spec
from pathlib import Path

_WHEEL = "Wheel-Version: 1.0\nGenerator: shinobi\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheels(directory: Path) -> list[Path]:
    """Of the core and of each plugin. The same code gives the same bytes."""
    packages: dict[str, set[str]] = {"shinobi-core": {"shinobi"}}
    for entry in entry_points(group="shinobi"):
        if entry.dist:
            packages.setdefault(entry.dist.name, set()).add(entry.module.partition(".")[0])
    return [_write(distribution(name), tops, directory) for name, tops in sorted(packages.items())]


def _write(package: Distribution, modules: set[str], directory: Path) -> Path:
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    contents = {name: data for module in sorted(modules) for name, data in _files(module)}
    about = {name: package.read_text(name) or "" for name in ("METADATA", "entry_points.txt")}
    for name, text in (about | {"WHEEL": _WHEEL, "RECORD": ""}).items():
        contents[f"{stem}.dist-info/{name}"] = text.encode()
    with zipfile.ZipFile(path := directory / f"{stem}-py3-none-any.whl", "w") as wheel:
        for name, data in contents.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def _files(module: str) -> Iterator[tuple[str, bytes]]:
    origin = Path(getattr(find_spec(module), "origin", ""))
    top = origin.parent if origin.name == "__init__.py" else origin
    for path in sorted([top, *top.rglob("*")]):
        if path.is_file() and "__pycache__" not in path.parts:
            yield str(path.relative_to(top.parent)), path.read_bytes()
