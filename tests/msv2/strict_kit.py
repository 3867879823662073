"""Small real Measurement Sets, and strict steps that do to them whatever a test says."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from kit import model
from shinobi import Cab, DatasetAccess, ParamMeta, pystep
from shinobi.datasets import MSv2

tables = pytest.importorskip("casacore.tables", reason="no python-casacore")
np = pytest.importorskip("numpy")
HERE = Path(__file__).parent


def make_ms(path="obs.ms", rows=20):
    """DATA and FLAG have a storage manager each. The other columns share one."""
    columns = [
        tables.makearrcoldesc(name, value, shape=[4, 2], options=4, valuetype=kind)
        for name, value, kind in (("DATA", 0j, "complex"), ("FLAG", False, "boolean"))
    ]
    managers = {
        f"*{n}": {"TYPE": "TiledColumnStMan", "NAME": name, "COLUMNS": [name], "SPEC": {}}
        for n, name in enumerate(("DATA", "FLAG"), 1)
    }
    with tables.default_ms(str(path), tables.maketabdesc(columns), managers) as ms:
        ms.addrows(rows)
        ms.putcol("DATA", np.ones((rows, 4, 2), complex))
        ms.putcol("FLAG", np.zeros((rows, 4, 2), bool))
    with opened(f"{path}/FIELD") as field:
        field.addrows(1)
    return Path(path)


def make_multi_ms(path):
    """Laid out as CASA does: the parts are inside, and links lead to the first one's subtables."""
    os.mkdir("__SUBMSS")
    parts = ["part0.ms", "part1.ms"]
    with tables.table([str(make_ms(f"__SUBMSS/{name}")) for name in parts], ack=False) as multi:
        multi.rename(path)
    # python-casacore can't put the parts inside. In table.dat, "././" stands for that.
    os.rename("__SUBMSS", f"{path}/SUBMSS")
    stored = Path(path, "table.dat")
    stored.write_bytes(stored.read_bytes().replace(b"./__SUBMSS", b"././SUBMSS"))
    for first in sorted(filter(Path.is_dir, Path(path, "SUBMSS", parts[0]).iterdir())):
        shutil.rmtree(second := Path(path, "SUBMSS", parts[1], first.name))
        second.symlink_to(f"../{parts[0]}/{first.name}")
        Path(path, first.name).symlink_to(first.relative_to(path))
    return Path(path)


def opened(path, readonly=False):
    return tables.table(str(path), readonly=readonly, ack=False)


def bump(ms, column="DATA"):
    values = ms.getcol(column)
    ms.putcol(column, ~values if values.dtype == bool else values + 1)


def add_column(ms, name):
    description = tables.makearrcoldesc(name, 0j, shape=[4, 2], options=4, valuetype="complex")
    ms.addcols(description, {"TYPE": "TiledColumnStMan", "NAME": name, "SPEC": {}})


def add_row(ms, subtable):
    with opened(ms.getkeyword(subtable).removeprefix("Table: ")) as table:
        table.addrows(1)


def add_subtable(ms, name):
    description = tables.maketabdesc([tables.makescacoldesc("X", 1)])
    with tables.table(f"{ms.name()}/{name}", description, ack=False) as table:
        ms.putkeyword(name, table)


def move_subtable(ms, name, place, link=False):
    os.rename(f"{ms}/{name}", place)
    if link:
        return os.symlink(os.path.abspath(place), f"{ms}/{name}")
    with opened(ms) as table:
        return table.putkeyword(name, f"Table: {os.path.abspath(place)}")


def value(path="obs.ms", column="DATA"):
    with opened(path, readonly=True) as ms:
        return abs(ms.getcol(column).flat[0])


def bytes_of(*paths):
    """Of a lock file, only the row count and such: the first 260 bytes list who waits for it."""
    files = (file for path in paths for file in sorted(Path(path).rglob("*")))
    return {
        str(file): file.is_file() and file.read_bytes()[260 * (file.name == "table.lock") :]
        for file in files
    }


def access(mode, field="ms", read=None, write=None, create=None, remove=None, **more):
    lists = {"read": read, "write": write, "create": create, "remove": remove}
    columns = {use: names.split() for use, names in lists.items() if names is not None}
    if mode == "write" and (create or remove):
        more["allow_schema_change"] = True
    return DatasetAccess(field=field, mode=mode, columns=columns or None, **more)


FLAGS, CALIBRATES = access("write", write="FLAG"), access("write", read="DATA", write="DATA")


def doing(code, *accesses, name="tool"):
    """A Python step that runs `code` with its MS open as `t`."""

    @pystep(name=name, dataset_accesses=list(accesses))
    def tool(ms: MSv2, code: str = code) -> None:
        with open("ran", "a") as log:
            print(name, file=log)
        with opened(ms, readonly=not code) as t:
            exec(code, globals() | {"t": t})

    return tool


def program(code, *accesses, name="tool", dtype="MSv2", **options):
    """A cab that runs `code` in a process of its own, with the path as `ms`."""
    prelude = f"import sys; sys.path += {[str(HERE), str(HERE.parent)]}; from strict_kit import *"
    return Cab(
        name=name,
        command=shlex.join([sys.executable, "-c", f"{prelude}; ms = sys.argv[1]; {code}"]),
        inputs_model=model(ms=dtype),
        outputs_model=model(),
        field_meta={"ms": ParamMeta(positional=True)},
        dataset_accesses=list(accesses),
        **options,
    )


def creating(then="", *accesses, name="make"):
    """A Python step that makes the MS at `ms`, and then runs the code `then`."""

    @pystep(name=name, dataset_accesses=list(accesses or [access("create")]))
    def make(ms: MSv2, then: str = then) -> None:
        with open("ran", "a") as log:
            print(name, file=log)
        with opened(make_ms(ms)) as t:
            exec(then, globals() | {"t": t})

    return make


def records():
    from shinobi import read_dataset_attempt

    paths = sorted(Path(".shinobi/dataset-attempts").iterdir(), key=os.path.getmtime)
    return [read_dataset_attempt(path) for path in paths]
