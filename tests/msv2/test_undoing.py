"""Going back without a whole snapshot: after a reader, and when only some columns were saved."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from strict_kit import (
    CALIBRATES,
    FLAGS,
    access,
    add_column,
    bytes_of,
    doing,
    make_ms,
    np,
    opened,
    program,
    value,
)

from cluster_kit import status
from kit import recipe
from reduction import ran, settings
from shinobi.exceptions import DatasetLifecycleViolationError as Violation, RerunError, StepError


@pytest.fixture
def large(monkeypatch):
    """DATA is too large for a reader to keep in memory."""
    monkeypatch.setattr("shinobi.store.standby._IN_MEMORY", 4 << 20)
    return large_ms("obs.ms")


def large_ms(path):
    with opened(make_ms(path, rows=100_000)) as table:
        add_column(table, "MODEL")
        for column in ("DATA", "MODEL"):
            table.putcol(column, np.random.random((100_000, 4, 2)))
    return str(path)


def room_for(size):
    return settings(mode="copy", free_share=size / shutil.disk_usage(".").free)


@pytest.mark.parametrize("accesses", [[], [access("read", read="DATA")]])
@pytest.mark.parametrize("code", ["bump(t)", "add_row(t, 'HISTORY')", "t.addrows(3)"])
def test_a_reader_that_writes_is_rolled_back(code, accesses):
    before = bytes_of(make_ms())
    with pytest.raises(Violation, match=r"(?s)may only read it.*obs.ms was rolled back"):
        doing(code, *accesses)(ms="obs.ms")
    assert bytes_of("obs.ms") == before
    assert doing("")(ms="obs.ms").success


def test_what_changed_under_a_reader_can_be_had_again_after_later_runs(large, ninja):
    first, config = value(), settings(mode="copy")
    failed = program("bump(opened(ms), 'FLAG'); sys.exit(1)")(ms=large, config=config)
    assert not value(column="FLAG")
    doing("bump(t)", CALIBRATES)(ms=large, config=config)
    ninja(*re.search(r"If the change was yours: ninja (.*)", failed.failure_report)[1].split())
    assert (value(), value(column="FLAG")) == (first, True)


def test_a_run_is_resumed_after_its_reader_was_rolled_back():
    def reduction(code):
        r = recipe().add_step("cal", doing("bump(t)", CALIBRATES, name="cal"), ms="obs.ms")
        return r.add_step("look", doing(code, name="look"), ms="obs.ms")

    make_ms()
    with pytest.raises(Violation, match="rolled back"):
        reduction("bump(t)")()
    assert reduction("")(resume=True).success
    assert (ran(), value()) == ("cal look look", 2)


@pytest.mark.parametrize("first", ["", "1 / 0"])
def test_the_flag_versions_that_a_reader_saves_are_no_outside_edit(first, large):
    def reduction(code, then=""):
        save = "os.mkdir(d := 'obs.ms.flagversions'); Path(d, 'saved').touch(); " + then
        r = recipe().add_step("save", doing(save, name="save"), ms=large)
        return r.add_step("cal", doing(code, CALIBRATES, name="cal"), ms=large)

    start = value()
    with suppress(StepError):
        reduction("bump(t)", first)(cache=True)
    reduction("bump(t)")(cache=True)
    ran()
    reduction("bump(t)")(cache=True)
    assert ran() == ""
    reduction("bump(t); bump(t)")(cache=True, restart=True)
    assert (ran(), value()) == ("save cal", pytest.approx(start + 2))


def test_of_two_readers_side_by_side_both_fail_and_the_last_rolls_back():
    def until(name):
        return f"[__import__('time').sleep(0.02) for _ in iter(Path({name!r}).exists, True)]"

    before = bytes_of(make_ms())
    bad = program(f"{until('began')}; bump(opened(ms)); Path('wrote').touch()")
    good = program(f"Path('began').touch(); {until('wrote')}; __import__('time').sleep(1)")
    r = recipe(max_workers=2).add_step("bad", bad, ms="obs.ms").add_step("good", good, ms="obs.ms")
    with pytest.raises(Exception, match="may only read it"):
        r(cache=True)
    assert bytes_of("obs.ms") == before
    assert doing("")(ms="obs.ms").success


def submit(ninja, steps, *, code):
    ninja.recipe(f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        from strict_kit import CALIBRATES, program
        cal = program("bump(opened(ms))", CALIBRATES, name="cal")
        r = recipe()
        for name, code in {steps!r}.items():
            r.add_step(name, program(code) if code else cal, ms="obs.ms")
    """)
    ninja("compile", "r.py:r", "--submit")
    return status(ninja, code=code)


@pytest.mark.parametrize("before", [{}, {"cal": None}])
def test_a_submitted_reader_that_writes_is_rolled_back(slurm, ninja, before):
    make_ms()
    first = value()
    found = submit(ninja, before | {"look": "bump(opened(ms))"}, code=1)
    assert "obs.ms was rolled back" in found["problem"]
    assert (value(), os.listdir(".shinobi/claims")) == (first + len(before), [])
    assert doing("")(ms="obs.ms").success


def test_a_submitted_reader_may_save_flag_versions(slurm, ninja):
    make_ms()
    first = value()
    save = "os.mkdir(d := ms + '.flagversions'); Path(d, 'saved').touch()"
    submit(ninja, {"save": save, "cal": None}, code=0)
    assert (value(), os.listdir("obs.ms.flagversions")) == (first + 1, ["saved"])


def test_it_is_not_rolled_back_under_another_job_that_may_be_reading(slurm, ninja):
    make_ms()
    found = submit(ninja, {"bad": "bump(opened(ms))", "good": "pass"}, code=1)
    assert "marked as damaged" in found["problem"]


def test_a_reader_that_writes_what_nothing_saved_leaves_it_damaged(large):
    config = settings(mode="copy")
    with pytest.raises(Violation, match="rolled back"):
        doing("add_row(t, 'HISTORY')")(ms=large, config=config)
    with pytest.raises(Violation, match=r"(?s)may only read it.*marked as damaged"):
        doing("bump(t)")(ms=large, config=config)
    with pytest.raises(RerunError, match=r"damaged: it changed while step 'tool'.*--adopt"):
        doing("")(ms=large)
    assert doing("")(ms=large, adopt=True).success


def test_a_reader_is_rolled_back_from_a_snapshot_that_is_there(large):
    config = settings(mode="copy")
    doing("bump(t, 'FLAG')", FLAGS, name="flag")(ms=large, cache=True, config=config)
    before = bytes_of(large)
    with pytest.raises(Violation, match="rolled back"):
        doing("bump(t)")(ms=large, config=config)
    assert bytes_of(large) == before


def test_a_reader_is_rolled_back_from_a_reflink(reflink_workspace, monkeypatch):
    monkeypatch.setattr("shinobi.store.standby._IN_MEMORY", 1 << 20)
    before = bytes_of(ms := large_ms("obs.ms"))
    with pytest.raises(Violation, match="rolled back"):
        doing("bump(t)")(ms=ms)
    assert bytes_of(ms) == before


def test_a_restart_puts_together_the_columns_that_each_step_saved(large):
    def reduction(last):
        r = recipe().add_step("flag", doing("bump(t, 'FLAG')", FLAGS), ms=large)
        r.add_step("cal", doing("bump(t)", CALIBRATES), ms=large)
        return r.add_step("last", doing(last), ms=large)

    first, config = value(), room_for(10e6)
    with pytest.raises(StepError, match="division by zero"):
        reduction("1 / 0")(config=config)
    assert reduction("")(config=config, restart=True).success
    assert (value(), value(column="FLAG")) == (first + 1, True)


def test_a_kill_with_little_room_is_undone_without_saving_the_other_columns(large):
    before = bytes_of(large)
    code = "bump(t, 'FLAG'); t.flush(); os.kill(os.getpid(), 9)"
    script = (
        f"from test_undoing import *; doing({code!r}, FLAGS)(ms='obs.ms', config=room_for(5e6))"
    )
    here = Path(__file__).parent
    paths = {"PYTHONPATH": f"{here}:{here.parent}"}
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | paths).returncode == -9
    assert doing("")(ms=large).success
    assert bytes_of(large) == before
    assert sum(each.stat().st_size for each in Path(".shinobi/data").rglob("*")) < 5e6
