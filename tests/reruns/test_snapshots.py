"""The space that snapshots take, what happens when there is none, and looking after them."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shinobi
from kit import changes, model, recipe, sh
from reduction import RECIPE_FILE, data, fail_at, observe, ran, reduction, settings
from shinobi import Cab, DatasetAccess, DatasetColumns, ParamMeta
from shinobi.store.journal import StoreError

MB = 1 << 20
POKE = changes('printf x$2 | dd of="$1/big" bs=1M seek=$2 conv=notrunc status=none', n="int")


def big_observation(megabytes):
    observe()
    Path("obs.ms/big").write_bytes(random.Random(1).randbytes(megabytes * MB))


def pokes(count):
    r = recipe()
    for n in range(count):
        r.add_step(f"s{n}", POKE, ms="obs.ms", n=n)
    return r


def stored():
    return sum(path.stat().st_size for path in Path(".shinobi/data").glob("*/objects/*"))


def bytes_moved():
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["rchar"]), int(counters["wchar"])


def test_copies_share_their_blocks_and_a_restore_writes_only_what_differs(ninja):
    big_observation(8)
    original = Path("obs.ms/big").read_bytes()
    pokes(4)(cache=True, config=settings(mode="copy"))
    assert 8 * MB < stored() < 8.5 * MB
    before = bytes_moved()[1]
    pokes(4)(cache=True, until="s0", config=settings(mode="copy"))
    assert bytes_moved()[1] - before < MB
    ninja("restore", "obs.ms", "--to", "start")
    assert Path("obs.ms/big").read_bytes() == original


def test_checking_an_unchanged_dataset_reads_none_of_its_data():
    big_observation(8)
    pokes(2)(cache=True)
    before = bytes_moved()[0]
    assert pokes(2)(cache=True).cached
    assert bytes_moved()[0] - before < MB


@pytest.mark.parametrize(("mode", "is_cloned"), [("auto", True), ("copy", False)])
def test_reflinks_are_used_where_there_are_any(reflink_workspace, mode, is_cloned):
    big_observation(8)
    before = bytes_moved()[1]
    pokes(3)(cache=True, config=settings(mode=mode))
    assert (bytes_moved()[1] - before < MB) == is_cloned


def test_a_file_that_is_too_large_to_compare_is_rewound_too(either_workspace):
    observe()
    Path("obs.ms/big").touch()
    os.truncate("obs.ms/big", 70 * MB)
    for n in (1, 2, 1, 1):
        result = POKE(ms="obs.ms", n=n, cache=True)
    with open("obs.ms/big", "rb") as file:
        assert [os.pread(file.fileno(), 2, n * MB) for n in (1, 2)] == [b"x1", b"\0\0"]
    assert result.cached


def test_snapshots_stay_under_their_limit_but_keep_the_starting_data(ninja):
    big_observation(1)
    rewrite = changes('head -c 1M /dev/urandom > "$1/big"', n="int")
    r = recipe().add_step("s", rewrite, scatter=["n"], ms="obs.ms", n=list(range(6)))
    r(cache=True, config=settings(max_size="3.5MiB"))
    assert 3 * MB < stored() < 3.5 * MB
    lines = ninja("history", "obs.ms").splitlines()
    saved = [line.split()[1] for line in lines if line.endswith("saved")]
    assert saved == ["(as", "s[4]", "s[5]"]


def test_nothing_removes_what_an_unfinished_run_needs_unless_told_to(ninja):
    observe()
    fail_at("image")
    assert "an unfinished run needs it" in ninja("cache", "evict")
    ninja("clean")
    assert ninja("history", "obs.ms").count("saved") == 2
    ninja("cache", "evict", "obs.ms", "--force")
    assert stored() == 0


def test_a_damaged_snapshot_is_found_and_never_restored(ninja):
    big_observation(1)
    pokes(1)(cache=True)
    assert "0 snapshots were damaged" in ninja("cache", "check")
    pack = max(Path(".shinobi/data").glob("*/objects/*"), key=lambda path: path.stat().st_size)
    with pack.open("r+b") as file:
        file.write(b"rot")
    assert "is lost" in ninja.fails("cache", "check")
    assert "no snapshot" in ninja.fails("restore", "obs.ms", "--to", "start")


def test_check_invalidate_and_clean(ninja):
    observe()
    ninja.recipe(RECIPE_FILE)
    ninja("run", "r.py:r", "--cache")
    ran()
    assert "invalidated dirty" in ninja("cache", "invalidate", "d*")
    assert "did you mean 'dirty'" in ninja.fails("cache", "invalidate", "drity")
    Path("image.txt").write_text("edited")
    assert "step 'image' would run again: image.txt has changed" in ninja("cache", "check")
    assert "[dirty] runs: it was invalidated" in ninja("run", "r.py:r", "--cache")
    before = sorted(Path().rglob("*"))
    assert "would remove 2 snapshots" in ninja("clean", "--dry-run")
    assert sorted(Path().rglob("*")) == before
    ninja("clean")
    assert "No run" in ninja("runs")
    assert "4 cached" in ninja("run", "r.py:r", "--cache")
    assert list(Path(".shinobi/kept").glob("*/image.txt"))
    ninja("clean", "--kept", "--cache")
    ninja("run", "r.py:r", "--cache")
    assert (ran(), data()) == ("dirty image flag dirty cal image", "raw flag1 cal1")


def test_a_long_copy_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr("shinobi.engine.run._PROGRESS_SECONDS", 0)
    big_observation(2)
    shinobi.run(POKE, {"ms": "obs.ms", "n": 0}, narrate=True, config=settings(mode="copy"))
    assert "saving obs.ms: 1.0MiB of 2.0MiB" in capsys.readouterr().err


@pytest.mark.xdist_group("small disk")
def test_with_too_little_room_a_step_runs_unprotected_but_not_in_silence(small_workspace, capsys):
    big_observation(12)
    assert POKE(ms="obs.ms", n=1).success
    assert "runs with no snapshot of obs.ms (no room" in capsys.readouterr().err
    assert stored() == 0


@pytest.mark.xdist_group("small disk")
def test_a_disk_that_fills_during_a_snapshot_stops_the_step(small_workspace, monkeypatch):
    big_observation(16)
    # As when someone else fills the disk once the copy has begun.
    roomy = shutil.disk_usage(".")._replace(free=1000 * MB)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: roomy)
    with pytest.raises(
        StoreError, match=r"can't save obs\.ms, so it was left alone: No space left"
    ):
        reduction()()
    assert (ran(), data(), stored()) == ("", "raw", 0)


@pytest.mark.xdist_group("small disk")
def test_a_tool_that_fills_the_disk_is_rolled_back(small_workspace, ninja):
    big_observation(2)
    ninja.recipe("""t = changes('echo half >> "$1/data"; cat /dev/zero > "$1/new"')""")
    assert "rolled back" in ninja.fails("run", "r.py:t", "--ms", "obs.ms")
    assert (data(), Path("obs.ms/new").exists()) == ("raw", False)


@pytest.mark.xdist_group("small disk")
def test_on_a_full_disk_no_step_starts(small_workspace, ninja):
    observe()
    ninja.recipe(RECIPE_FILE)
    subprocess.run("cat /dev/zero > filler; sync; cat /dev/zero >> filler", shell=True)
    assert "No space left" in ninja.fails("run", "r.py:r")
    assert data() == "raw"


TABLE = """
import numpy as np
from casacore.tables import makearrcoldesc, maketabdesc, table
columns = [makearrcoldesc(name, 0.0, shape=[width], options=4, datamanagertype="TiledColumnStMan",
           datamanagergroup=name) for name, width in (("DATA", 1000), ("FLAG", 10))]
with table("t.ms", maketabdesc(columns), nrow=1000, ack=False) as t:
    t.putcol("DATA", np.random.default_rng(1).random((1000, 1000)))
    t.putcol("FLAG", np.zeros((1000, 10)))
"""


def on_table(code):
    prelude = "import sys, casacore.tables as c; t = c.table('t.ms', readonly=False, ack=False)"
    return f'{sys.executable} -c "{prelude}; {code}"'


def test_a_real_table_gets_its_rows_back():
    pytest.importorskip("casacore", reason="no python-casacore; scripts/demo installs it")
    subprocess.run([sys.executable, "-c", TABLE], check=True)
    assert not changes(on_table("t.addrows(500); t.close(); sys.exit(1)"))(ms="t.ms").success
    assert sh(on_table("print(t.nrows())"))().stdout == "1000\n"


@pytest.mark.parametrize(("column", "outcome"), [("FLAG", "rolled back"), ("DATA", "damaged")])
def test_with_little_room_only_the_declared_columns_are_saved(column, outcome):
    pytest.importorskip("casacore", reason="no python-casacore; scripts/demo installs it")
    subprocess.run([sys.executable, "-c", TABLE], check=True)
    flagger = Cab(
        name="flagger",
        command=on_table(f"t.putcol('{column}', t.getcol('{column}') + 1); t.close(); sys.exit(1)"),
        inputs_model=model(ms="MS"),
        outputs_model=model(),
        field_meta={"ms": ParamMeta(positional=True)},
        dataset_accesses=[
            DatasetAccess(field="ms", mode="write", columns=DatasetColumns(write=["FLAG"]))
        ],
    )
    config = settings(mode="copy", free_share=2 * MB / shutil.disk_usage(".").free)
    assert outcome in flagger(ms="t.ms", config=config).failure_report
    assert sh(on_table("print(t.getcol('FLAG').sum())"))().stdout == "0.0\n"
