"""The shell of a Measurement Set: all of it but the rows of its main table.

casacore copies that itself, since python-casacore would lose the types of keywords.
"""

import ctypes
import errno
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from casacore import tables

from shinobi.store.blocks import Meter
from shinobi.store.fingerprints import DIRECTORY, OTHER, listing
from shinobi_msv2.state.cells import Column, Digest, columns_of
from shinobi_msv2.state.records import StateError
from shinobi_msv2.state.shelf import hash_of

_LINK = "Table: "
_OWN_FILE = re.compile(r"table\.(dat|dat_tmp|info|lock|mf|mfh5|f\d.*)")
_BLOCK_BYTES = 8 << 20
_DECLARED = ("valueType", "ndim", "shape", "maxlen", "comment", "keywords")
# Any other may be lossy, or computed from other columns, or absent where the state is used.
_PLAIN_MANAGERS = ("StandardStMan", "IncrementalStMan", "StManAipsIO", "Tiled")


def open_table(path: str | Path, *, readonly: bool = True) -> Any:
    """Without waiting for a lock."""
    return tables.table(str(path), readonly=readonly, lockoptions="autonoread", ack=False)


@contextmanager
def filling(path: Path) -> Iterator[Any]:
    """A new table, open for writing. It is of no use after a failure."""
    table = open_table(path, readonly=False)
    try:
        try:
            yield table
        finally:
            table.flush()
    except RuntimeError as error:
        # Its destructor would try the failed write again, and abort the process: never run that.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
        is_full = shutil.disk_usage(path).free < _BLOCK_BYTES
        for file in path.glob("table.f*"):
            os.truncate(file, 0)
        if is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise RuntimeError(f"{error}; is a quota used up?") from None
    except BaseException:
        table.close()
        raise
    table.close()


def _linked(value: Any) -> str | None:
    is_link = isinstance(value, str) and value.startswith(_LINK)
    return value.removeprefix(_LINK) if is_link and os.path.isdir(value[len(_LINK) :]) else None


class Outline(NamedTuple):
    """What a shell holds."""

    #: All that counts towards the id of a state. It has no path in it.
    content: dict[str, Any]
    #: By the keywords that lead to each table: its path, and the files that merely lie in it.
    tables: dict[str, tuple[str, list[str]]]
    views: dict[str, str]


def outline_of(main: Any, meter: Meter) -> Outline:
    """Reads every cell of every subtable."""
    outline = Outline({}, {}, {})
    keywords, parts = main.getkeywords(), set(map(os.path.realpath, main.partnames()))
    for name, value in list(keywords.items()):
        if path := _linked(value):
            with open_table(path) as table:
                if parts.issuperset(map(os.path.realpath, table.partnames())):
                    outline.views[name] = os.path.basename(path)
                    del keywords[name]
    outline.content.update(_describe(main, keywords, "", outline, meter))
    return outline


def _describe(table: Any, keywords: Any, member: str, outline: Outline, meter: Meter) -> Any:
    inner = list(table.partnames())

    def follow(value: Any, where: str) -> Any:
        if isinstance(value, dict):
            return {key: follow(each, f"{where}/{key}") for key, each in value.items()}
        if not (path := _linked(value)):
            return value
        inner.append(path)
        with open_table(path) as subtable:
            return _describe(subtable, subtable.getkeywords(), where, outline, meter)

    content = {"info": table.info(), "keywords": follow(keywords, member), "columns": {}}
    for name, column in columns_of(table).items():
        declared = {key: column.description.get(key) for key in _DECLARED}
        if declared["shape"] is not None:
            declared["shape"] = list(map(int, declared["shape"]))
        content["columns"][name] = follow(declared, f"{member}::{name}")
        if member:
            content["columns"][name]["cells"] = _digest(table, column, meter)
    loose = list(_loose_files(table.name(), inner))
    outline.tables[member] = table.name(), loose
    content["files"] = {}
    for name in (name for name in loose if os.path.basename(name) != "table.lock"):
        content["files"][name] = hash_of(f"{table.name()}/{name}", lambda _: meter(0))
    return content


def _digest(table: Any, column: Column, meter: Meter) -> str:
    digest, start, total = Digest(), 0, table.nrows()
    while start < total:
        shape = column.first_shape(table, start) if column.is_array else ()
        # The cells after an undefined one may be of any size.
        cell = 8192 if shape is None else max(column.cell_bytes(shape), 128)
        rows = max(_BLOCK_BYTES // cell, 1)
        with table.selectrows(range(start, min(start + rows, total))) as some:
            digest.add(column.read(some))
        meter(0)
        start += rows
    return digest.result()


def _loose_files(table: str, inner: list[str]) -> Iterator[str]:
    """Those that no keyword leads to: an ephemeris under FIELD, a view, someone's notes."""
    others = [Path(os.path.realpath(path)) for path in inner]
    for name in sorted(os.listdir(table)):
        real = os.path.realpath(path := f"{table}/{name}")
        if name.startswith((".shinobi", ".nfs")) or any(p.is_relative_to(real) for p in others):
            continue
        if not _OWN_FILE.fullmatch(name):
            for below, entry in listing(path).items():
                if below[:1] in ("", "/") and entry.kind not in (DIRECTORY, OTHER):
                    yield name + below


def copy_shell(main: Any, outline: Outline, path: Path) -> list[str]:
    """Make the shell of `main`, self-contained, at `path`. Returns what to tell the user."""
    managers = main.getdminfo()
    special = [each for each in managers.values() if not each["TYPE"].startswith(_PLAIN_MANAGERS)]
    warnings = [
        f"{', '.join(each['COLUMNS'])} will come back as plain values,"
        f" without {each['TYPE'].strip()}"
        for each in special
    ]
    # The parts of a multi-MS may have fixed shapes that differ, which no tiles can hold.
    for each in managers.values():
        is_tiled = each["TYPE"].startswith("Tiled")
        if is_tiled and any(main.getcoldesc(name).get("ndim", 1) < 1 for name in each["COLUMNS"]):
            special.append(each)
    for each in special:
        each.update(TYPE="StandardStMan", SPEC={})
    with main.query(limit=1) as first, first.query("false") as none:
        options = {"dminfo": managers} if special else {}
        none.copy(str(path), deep=True, valuecopy=True, **options).close()
    with open_table(path) as shell:
        copies = outline_of(shell, lambda _: None).tables
    for member, (source, loose) in outline.tables.items():
        if member not in copies or not Path(copy := copies[member][0]).is_relative_to(path):
            problem = (
                f"casacore can't copy the table {source}, which the keyword {member[1:]} names"
            )
            raise StateError("unsupported", f"{problem}; remove that keyword")
        for name in loose:
            os.makedirs(os.path.dirname(f"{copy}/{name}"), exist_ok=True)
            shutil.copyfile(f"{source}/{name}", f"{copy}/{name}")
    return warnings


def pack(shell: Path, archive: Path) -> None:
    """Into one file."""
    with tarfile.open(archive, "x:gz", compresslevel=1) as tar:
        for name in sorted(os.listdir(shell)):
            tar.add(shell / name, name)


def unpack(archive: Path, shell: Path) -> None:
    """As new files of ours."""
    shell.mkdir()
    # By hand, since tarfile has no filters in Debian 12's Python.
    with tarfile.open(archive, "r:gz") as tar:
        for member in tar:
            name = Path(member.name)
            if name.is_absolute() or ".." in name.parts or member.issym() or member.isdev():
                raise StateError("corrupt", f"{archive} holds {member.name}, which no table does")
            (shell / (name if member.isdir() else name.parent)).mkdir(parents=True, exist_ok=True)
            if source := tar.extractfile(member):
                with open(shell / name, "xb") as file:
                    shutil.copyfileobj(source, file)
