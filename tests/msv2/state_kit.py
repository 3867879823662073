"""Measurement Sets from several makers, and a comparison that shares nothing with the store."""

import multiprocessing
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from casacore import tables

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/data/states"
needs_msv4 = pytest.mark.skipif(
    not find_spec("xarray_ms"),
    reason="no MSv4 libraries; install shinobi-msv2[states]",
)


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"no {program}")


def table(path, readonly=True):
    return tables.table(str(path), readonly=readonly, ack=False)


def editing(path):
    return table(path, readonly=False)


def simulated(name="obs.ms", **shape):
    simulate = runpy.run_path(str(ROOT / "examples/selfcal/simulate.py"))["simulate"]
    simulate(Path(name), **{"antennas": 4, "dumps": 5, "channels": 6} | shape)
    return name


def unpacked(name):
    with tarfile.open(SAMPLES / f"{name}.tar.xz") as archive:
        # Debian 12's Python has no filters.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()


def sample(maker):
    """See make-samples.sh, beside them."""
    unpacked(maker)
    return f"{maker}.ms"


def written(*more):
    """Two fields at the same times, in two spectral windows of different shapes."""
    needs("writems")
    fields = ["ra=04:00:00,05:00:00", "dec=-45.00.00,-40.00.00", "starttime=23Mar2016/12:00:00"]
    shape = ["nant=3", "ntime=3", "nspw=2", "nchan=8,4", "npol=4,2", "weightspectrum=true"]
    command = ["writems", "msname=written.ms", *fields, *shape, *more]
    subprocess.run(command, check=True, capture_output=True)
    return "written.ms"


def reordered(path, rows, name="reordered.ms"):
    with table(path) as main, main.selectrows(rows) as some:
        some.copy(name, deep=True).close()
    return name


def add_column(main, name, kind, ndim=None):
    make = tables.makescacoldesc if ndim is None else tables.makearrcoldesc
    main.addcols(make(name, 0, valuetype=kind, **({"ndim": ndim} if ndim else {})))


def assert_same_value(ours, theirs, where):
    assert type(ours) is type(theirs), where
    if isinstance(ours, dict):
        assert sorted(ours) == sorted(theirs), where
        for key in ours:
            assert_same_value(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(ours, str) and ours.startswith("Table: "):
        assert ours != theirs, f"{where} still leads to the original"
        assert_same_table(ours[7:], theirs[7:])
    elif isinstance(ours, np.ndarray | float | complex):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        assert ours.tobytes() == theirs.tobytes(), where
    else:
        assert ours == theirs, where


def _cell(opened, column, row):
    try:
        return opened.getcell(column, row) if opened.iscelldefined(column, row) else None
    except UnicodeDecodeError as error:
        return error.object


def _keyword_types(opened):
    """Python has one float and one int, and casacore several."""
    shown = tables.taql(f"show table '{opened.name()}' nocol tabkey colkey")[0]
    return sorted(re.findall(r"^\s*(\w+): (?!Table)(\w+)", shown.partition("Keywords")[2], re.M))


_comparing = []


def assert_same_table(original, copy):
    """Every keyword, column and cell, bit for bit, and so for every table that a keyword names."""
    if os.path.realpath(original) in _comparing:
        return
    _comparing.append(os.path.realpath(original))
    try:
        with table(original) as one, table(copy) as other:
            assert (one.nrows(), one.colnames()) == (other.nrows(), other.colnames()), original
            assert one.info() == other.info()
            assert _keyword_types(one) == _keyword_types(other)
            assert_same_value(one.getkeywords(), other.getkeywords(), original)
            for name in one.colnames():
                ours, theirs = (
                    {k: v for k, v in each.getcoldesc(name).items() if "dataManager" not in k}
                    for each in (one, other)
                )
                assert_same_value(ours, theirs, f"{original}/{name}")
                for row in range(one.nrows()):
                    cells = (_cell(each, name, row) for each in (one, other))
                    assert_same_value(*cells, f"{original}/{name}[{row}]")
    finally:
        _comparing.pop()


def contents(path):
    files = (each for each in Path(path).rglob("*") if each.is_file())
    return {str(each): each.read_bytes() for each in files if each.name != "table.lock"}


def flip(path, at=0.5):
    data = bytearray(path.read_bytes())
    data[int(len(data) * at)] ^= 1
    path.write_bytes(data)


def stages():
    return sorted(Path().rglob(".shinobi-stage-*"))


def _interfere(method, arguments, moment, action):
    from shinobi.dataset_state import DatasetStateStore

    seen = 0

    def watch(event, details):
        nonlocal seen
        # The renames of the attempt's record and of its result, and the removal of its stage.
        name = str(details[0]) if event in ("os.rename", "shutil.rmtree") else ""
        if re.search(r"/attempts/|stage-\w+(/result)?$", name):
            seen += 1
            if seen == moment:
                action()

    sys.addaudithook(watch)
    getattr(DatasetStateStore(), method)(*arguments)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def pause():
    os.kill(os.getpid(), signal.SIGSTOP)


def started(method, *arguments, moment, action=die):
    """A process that calls a method of the store, and does `action` before one of its steps."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["shinobi_msv2.state.operations", "shinobi_msv2.state.msv4"])
    process = context.Process(target=_interfere, args=(method, arguments, moment, action))
    process.start()
    return process
