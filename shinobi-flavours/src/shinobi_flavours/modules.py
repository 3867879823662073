"""The files behind what some code imports, found without running any of it."""

import ast
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_SITES = "lib/python3*/*-packages"


def search_path(interpreter: list[str], env: Mapping[str, str]) -> list[str]:
    """Where that command looks for modules. It isn't asked, since a dry run starts nothing."""
    paths = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if path]
    pythons = (word for word in interpreter if re.search(r"python[\d.]*$", word))
    found = shutil.which(next(pythons, "python"), path=env.get("PATH"))
    prefix = Path(found or sys.executable).absolute().parent.parent
    # A shim, such as pyenv's, has no library beside it.
    prefix = prefix if any(prefix.glob(_SITES)) else Path(sys.prefix)
    is_venv = (prefix / "pyvenv.cfg").exists()
    for root in [prefix] if is_venv else [Path.home() / ".local", prefix / "local", prefix]:
        for site in sorted(root.glob(_SITES)):
            files = sorted(site.glob("*.pth"))
            lines = (line for file in files for line in os.fsdecode(_read(file)).splitlines())
            paths += [str(site), *filter(os.path.isdir, (str(site / x) for x in lines if x))]
    return paths


def files_of(code: Iterable[str], search: list[str]) -> list[str]:
    """The user's own modules, however indirectly imported, and the record of each library."""
    files: dict[str, None] = {}
    names = [name for source in code for name in _imports(source, "")]
    for name in names:
        for module, spec in _along(name, search):
            if not spec.origin or spec.origin in files:
                continue
            files[spec.origin] = None
            if site := re.match(r"(.*/(?:site|dist)-packages)/([^/]+)", spec.origin):
                files |= dict.fromkeys(_records(site[1], site[2], os.stat(site[1]).st_mtime_ns))
            elif spec.origin.endswith(".py"):
                is_package = spec.submodule_search_locations is not None
                package = module if is_package else module.rpartition(".")[0]
                names += _imports(_read(spec.origin), package)
    return list(files)


def _along(name: str, search: list[str]) -> Iterator[tuple[str, ModuleSpec]]:
    """The modules that a dotted name goes through. Its end may be a name in the last of them."""
    parts = name.split(".")
    for count, part in enumerate(parts, 1):
        if not part or (spec := PathFinder.find_spec(part, search)) is None:
            return
        yield ".".join(parts[:count]), spec
        search = list(spec.submodule_search_locations or ())


@lru_cache(maxsize=1024)
def _imports(source: str | bytes, package: str) -> tuple[str, ...]:
    names = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [each.name for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = package.rsplit(".", node.level - 1)[0] if node.level else ""
                names += [".".join(filter(None, (base, node.module, x.name))) for x in node.names]
    return tuple(names)


@lru_cache(maxsize=1024)
def _records(site: str, entry: str, _changed: int) -> tuple[str, ...]:
    """Those of the distributions that installed `entry`. They hold a hash of each file."""
    line = re.compile(rb"\n" + re.escape(os.fsencode(entry)) + rb"[/,]")
    records = sorted(Path(site).glob("*.dist-info/RECORD"))
    return tuple(str(record) for record in records if line.search(b"\n" + _read(record)))


def _read(path: str | Path) -> bytes:
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""
