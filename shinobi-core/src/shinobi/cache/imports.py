"""What some code uses and imports, found without running any of it."""

import dis
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from shinobi.cache import brief_hash

_INSTALLED = (
    sysconfig.get_path("stdlib") + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_SITES = "lib/python3*/*-packages"
#: Each with the number of its leading dots.
Imports = tuple[tuple[int, str], ...]


class Module(NamedTuple):
    """`path` is its file or, for a package that has none, its directory."""

    name: str
    path: str
    #: None unless it is Python text of the user's own.
    source: bytes | None


def is_project_file(path: str) -> bool:
    """Whether it is the user's own, and not Python's or an installed package's."""
    return bool(path) and not path.startswith(_INSTALLED) and "-packages" + os.sep not in path


@lru_cache(maxsize=4096)
def analysis(code: CodeType) -> tuple[str, tuple[str, ...], Imports]:
    """A digest that ignores comments and layout, the names that are used, and what is imported."""
    steps: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    names, imports = dict.fromkeys(code.co_names), list[tuple[int, str]]()
    constants: list[Any] = [0, None]
    for each in dis.get_instructions(code):
        argument = each.argval
        if isinstance(argument, CodeType):
            argument, inner_names, inner_imports = analysis(argument)
            names |= dict.fromkeys(inner_names)
            imports += inner_imports
        elif each.opname == "IMPORT_NAME":
            level, members = constants[-2:]
            imports += [(level, f"{argument}.{member}") for member in members or [""]]
        elif each.opname == "KW_NAMES":
            argument = code.co_consts[each.arg or 0]
        if each.opname != "EXTENDED_ARG":
            constants.append(argument)
        ordered = sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument
        steps.append((each.opname, ordered))
    return brief_hash(steps), tuple(names), tuple(imports)


@lru_cache(maxsize=1024)
def source_analysis(source: str | bytes) -> tuple[str, tuple[str, ...], Imports]:
    """Likewise for text. All is empty if that is not Python."""
    try:
        return analysis(compile(source, "<module>", "exec", dont_inherit=True))
    except (SyntaxError, ValueError):
        return "", (), ()


def absolute_names(imports: Imports, package: str) -> list[str]:
    """For code in `package`. The end of each may be a name in a module, and not a module."""
    return [f"{package.rsplit('.', dots - 1)[0] if dots else ''}.{name}" for dots, name in imports]


def imports_in(source: str | bytes, package: str = "") -> list[str]:
    """Those of a text, in its functions too."""
    return absolute_names(source_analysis(source)[2], package)


def modules_behind(
    names: Iterable[str], search: list[str] | None = None, skip: Collection[str] = ()
) -> Iterator[Module]:
    """What importing `names` would load. It goes into no library, and no package of `skip`."""
    queue, seen = list(names), set[str]()
    for dotted in queue:
        name, within = "", search
        for part in filter(None, dotted.split(".")):
            name = f"{name}.{part}".lstrip(".")
            if name in skip or (spec := PathFinder.find_spec(part, within)) is None:
                break
            within = list(spec.submodule_search_locations or ())
            path = spec.origin or within[0]
            if name not in seen:
                seen.add(name)
                source = _read(path) if path.endswith(".py") and is_project_file(path) else None
                queue += imports_in(source or "", name if within else name.rpartition(".")[0])
                yield Module(name, path, source)
            if spec.origin and not is_project_file(path):
                break


def files_behind(names: Iterable[str], search: list[str]) -> list[str]:
    """The files of those modules, and the record of each library among them."""
    files: list[str] = []
    for module in modules_behind(names, list(map(os.path.abspath, search))):
        if not os.path.isdir(module.path):
            files.append(module.path)
            if site := re.match(r"(.*/(?:site|dist)-packages)/([^/]+)", module.path):
                files += _records(site[1], site[2], os.stat(site[1]).st_mtime_ns)
    return list(dict.fromkeys(files))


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
