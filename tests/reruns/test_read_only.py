"""A tool that writes an input which its cab declares read-only."""

import os
from pathlib import Path

import pytest

from kit import make_table, recipe, sh
from published import write
from reduction import data, observe, ran, reduction, settings, writer
from shinobi.exceptions import RerunError, StepError


def sly(script, kind="MS"):
    return sh(script, {"path": kind}, meta={"path": {"writable": False}})


@pytest.mark.parametrize("code", [0, 1])
def test_a_write_to_a_table_that_is_declared_read_only_fails_and_is_undone(ninja, code):
    observe()
    ninja.recipe(f"""
        meta = {{"ms": {{"writable": False}}}}
        t = sh('echo model >> "$1/data"; exit {code}', {{"ms": "MS"}}, meta=meta)
    """)
    assert "obs.ms was rolled back" in ninja.fails("run", "r.py:t", "--ms", "obs.ms")
    assert data() == "raw"
    assert reduction()().success


def test_a_step_that_writes_what_it_may_only_read_leaves_earlier_steps_reusable():
    observe()
    r = recipe().add_step("flag", writer("flag"), ms="obs.ms", n=1)
    r.add_step("sly", sly('[ ! -e bad ] || echo model >> "$1/data"'), path="obs.ms")
    Path("bad").touch()
    with pytest.raises(StepError, match=r"obs\.ms changed.*read-only"):
        r()
    Path("bad").unlink()
    r(resume=True)
    assert (ran(), data()) == ("flag", "raw flag1")


def test_a_write_that_cannot_be_undone_marks_the_table_damaged():
    observe()
    with pytest.raises(StepError, match="marked as damaged"):
        sly('echo model >> "$1/data"')(path="obs.ms", config=settings(mode="off"))
    with pytest.raises(RerunError, match="is damaged"):
        reduction()()


def test_a_reader_may_touch_a_table_and_its_lock():
    observe()
    assert sly('touch "$1/data"; echo 1 > "$1/table.lock"')(path="obs.ms").success


def test_a_write_to_a_file_that_is_declared_read_only_fails():
    write("sky.txt", "raw\n")
    assert sly('touch "$1"', "File")(path="sky.txt").success
    with pytest.raises(StepError, match=r"sky\.txt changed.*read-only"):
        sly('echo more >> "$1"', "File")(path="sky.txt")


def test_a_step_that_reads_many_tables_holds_few_files_open(reflink_workspace):
    tables = [make_table(f"{n}.ms") for n in range(300)]
    for table in tables:
        with open(table / "data", "wb") as file:
            file.truncate(65 << 20)
    count = sly("ls /proc/$PPID/fd", "List[MS]")
    before = len(os.listdir("/proc/self/fd"))
    assert len(count(path=tables).stdout.split()) < before + 290


def test_with_reflinks_a_large_file_is_put_back(reflink_workspace):
    observe()
    os.truncate("obs.ms/data", 20 << 20)
    with pytest.raises(StepError, match="was rolled back"):
        sly('echo model > "$1/data"')(path="obs.ms")
    assert os.path.getsize("obs.ms/data") == 20 << 20
