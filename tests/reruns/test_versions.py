"""What happens to a dataset that steps change in place, in each situation."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from kit import BaseModel, changes, recipe, sh, wait_until
from reduction import (
    RECIPE_FILE,
    data,
    edit,
    fail_at,
    observe,
    other_recipe,
    ran,
    reader,
    reduction,
    settings,
    text,
    writer,
)
from shinobi import pystep, step
from shinobi.exceptions import RerunError

FRESH = "raw flag1 cal1"


@pytest.fixture(autouse=True)
def observation(workspace):
    observe()


def snapshots():
    return list(Path(".shinobi/data").glob("*/snapshots/*"))


def stopped_in(ninja, step, number, *options):
    ninja.recipe(RECIPE_FILE)
    Path(f"pause-{step}").touch()
    process = ninja.start("run", "r.py:r", *options)
    wait_until(Path("paused").exists)
    process.send_signal(number)
    process.wait(timeout=30)
    for name in (f"pause-{step}", "paused", "ran"):
        Path(name).unlink()
    if number == signal.SIGKILL:
        wait_until(lambda: "stopped" in Path(".shinobi/data/obs.ms/heartbeat").read_text())
        time.sleep(0.03)


def test_a_failed_step_is_rolled_back_at_once():
    assert "obs.ms was rolled back to before step 'cal'" in fail_at("cal")
    assert data() == "raw flag1"


@pytest.mark.parametrize("workers", [1, 2])
def test_an_interrupted_step_is_rolled_back_at_once(ninja, workers):
    stopped_in(ninja, "cal", signal.SIGTERM, "-j", workers)
    assert data() == "raw flag1"


def test_a_killed_step_is_saved_rolled_back_and_not_applied_twice(ninja):
    stopped_in(ninja, "cal", signal.SIGKILL)
    assert data() == "raw flag1 cal1"
    assert "will be rolled back" in ninja("run", "r.py:r", "--resume", "--dryrun")
    assert "was rolled back" in ninja("run", "r.py:r", "--resume", "--cal", 2)
    assert (ran(), data()) == ("cal image", "raw flag1 cal2")
    ninja("restore", "obs.ms", "--to", "(left by a killed run)")
    assert data() == "raw flag1 cal1"


def test_an_edit_after_a_kill_is_someone_elses(ninja):
    stopped_in(ninja, "cal", signal.SIGKILL)
    edit()
    assert "edited since" in ninja.fails("run", "r.py:r", "--resume")
    assert (ran(), data()) == ("", "raw flag1 cal1 hand")


def test_a_new_observation_after_a_kill_is_a_new_input(ninja):
    stopped_in(ninja, "cal", signal.SIGKILL)
    observe(data="new")
    ninja("run", "r.py:r")
    assert data() == "new flag1 cal1"


def test_a_run_from_another_directory_never_starts_on_half_written_data(ninja, tmp_path, workspace):
    stopped_in(ninja, "flag", signal.SIGKILL)
    (tmp_path / "link.ms").symlink_to(workspace / "obs.ms")
    os.chdir(tmp_path)
    reader("look")(ms="link.ms", out="seen.txt")
    assert text("seen.txt") == "raw"


def test_a_plain_rerun_after_an_unfinished_run_stops_and_offers_both_ways():
    fail_at("image")
    with pytest.raises(RerunError, match=r"--resume.*--restart"):
        reduction()()
    assert (ran(), data()) == ("", FRESH)
    reduction()(resume=True)
    assert (ran(), data()) == ("image", FRESH)


def test_restart_rewinds_and_runs_everything():
    fail_at("image")
    reduction()(restart=True)
    assert (ran(), data()) == ("flag dirty cal image", FRESH)


def test_after_a_failure_that_changed_nothing_a_plain_run_just_runs():
    fail_at("flag")
    reduction()()
    assert data() == FRESH


def test_a_plain_rerun_after_a_finished_run_acts_on_the_data_as_it_is_and_says_so(capsys):
    reduction()()
    assert snapshots() == []
    reduction()()
    assert data() == "raw flag1 cal1 flag1 cal1"
    assert "act on it as it is" in capsys.readouterr().err


def test_an_unchanged_run_does_nothing():
    reduction()(cache=True)
    ran()
    before = Path("obs.ms/data").stat().st_ctime_ns
    assert reduction()(cache=True).cached
    assert (ran(), Path("obs.ms/data").stat().st_ctime_ns) == ("", before)


@pytest.mark.parametrize(
    ("change", "steps", "expected"),
    [
        ({"flag": 2}, "flag dirty cal image", "raw flag2 cal1"),
        ({"cal": 2}, "cal image", "raw flag1 cal2"),
    ],
)
def test_changing_a_step_gives_the_data_of_a_fresh_run(either_workspace, change, steps, expected):
    observe()
    reduction()(cache=True)
    ran()
    reduction()(cache=True, **change)
    assert (ran(), data(), text("image.txt")) == (steps, expected, expected)


def test_a_reader_in_the_middle_sees_the_middle_version():
    reduction()(cache=True)
    ran()
    Path("dirty.txt").unlink()
    reduction()(cache=True)
    assert (ran(), text("dirty.txt"), data()) == ("dirty", "raw flag1", FRESH)


def test_a_then_b_then_a_leaves_the_data_of_a_though_every_step_is_a_hit():
    r = recipe({"n": "int"})
    r.add_step("cal", writer("cal"), ms="obs.ms", n=r.inputs.n)
    for n in (1, 2, 1):
        result = r(n=n, cache=True)
    assert (result.cached, ran(), data()) == (True, "cal cal", "raw cal1")


@pytest.mark.parametrize("options", [{"cache": True}, {"cache": True, "cal": 2}, {"restart": True}])
def test_flags_set_by_hand_are_never_erased(options):
    reduction()(cache=True)
    ran()
    edit()
    with pytest.raises(RerunError, match=r"changed outside shinobi.*--adopt.*ninja restore"):
        reduction()(**options)
    assert (ran(), data()) == ("", f"{FRESH} hand")


def test_adopt_starts_from_the_data_as_it_is():
    reduction()(cache=True)
    edit()
    reduction()(cache=True, adopt=True)
    assert data() == f"{FRESH} hand flag1 cal1"
    reduction()(cache=True, cal=2)
    assert data() == f"{FRESH} hand flag1 cal2"


def test_restore_saves_the_present_state_first(ninja):
    reduction()(cache=True)
    ran()
    edit()
    undo = ninja("restore", "obs.ms", "--to", "flag").partition("To undo: ninja ")[2]
    assert data() == "raw flag1"
    assert reduction()(cache=True).cached
    assert data() == FRESH
    ninja("clean")
    ninja(*undo.split())
    assert data() == f"{FRESH} hand"


def test_another_recipes_work_on_top_is_no_reason_to_run_and_is_never_erased():
    reduction()(cache=True)
    other_recipe()(cache=True)
    ran()
    assert reduction()(cache=True).cached
    with pytest.raises(RerunError, match="changed by the recipe 'other'"):
        reduction()(cache=True, cal=2)
    assert (ran(), data()) == ("", f"{FRESH} peel0")


@pytest.mark.parametrize("options", [{}, {"cache": True}, {"resume": True}])
def test_another_dataset_at_the_path_is_a_new_input(options):
    fail_at("image", cache=True)
    observe(data="new")
    reduction()(**options)
    assert (ran(), data()) == ("flag dirty cal image", "new flag1 cal1")


def test_a_workspace_that_is_copied_goes_on_where_it_was(workspace, tmp_path):
    fail_at("image")
    os.chdir(shutil.copytree(workspace, tmp_path / "copy"))
    reduction()(resume=True)
    assert (ran(), data()) == ("image", FRESH)


def test_a_version_that_cannot_be_had_is_refused_before_anything_starts():
    def with_prelude():
        r = reduction()
        return r.add_step("zero", sh("echo zero >> ran", cache=False)).model_copy(
            update={"steps": r.steps[::-1]}
        )

    with_prelude()()
    ran()
    with pytest.raises(RerunError, match="no snapshot"):
        with_prelude()(resume=True, flag=2)
    assert ran() == ""


def test_an_evicted_version_is_made_again_from_an_earlier_one(ninja):
    reduction()(cache=True)
    assert "it is the starting data" in ninja("cache", "evict")
    assert len(snapshots()) == 1
    ran()
    assert reduction()(cache=True).cached
    reduction()(cache=True, cal=2)
    assert (ran(), data()) == ("flag cal image", "raw flag1 cal2")


def test_a_failure_with_no_way_back_marks_the_dataset_damaged(capsys):
    off = settings(mode="off")
    assert "marked as damaged" in fail_at("cal", config=off)
    assert "runs with no snapshot of obs.ms" in capsys.readouterr().err
    for target in (reduction(), other_recipe()):
        with pytest.raises(RerunError, match="is damaged"):
            target()
    assert ran() == ""
    other_recipe()(adopt=True)
    other_recipe()()
    assert data() == f"{FRESH} peel0 peel0"


def test_a_table_that_is_not_declared_read_only_is_protected_but_gets_no_version(ninja):
    sly = sh('echo model >> "$1/data"; exit 1', {"ms": "str"})
    assert not sly(ms="obs.ms").success
    assert data() == "raw"
    reader("look", read_only=False)(ms="obs.ms", out="seen.txt", cache=True)
    assert "tool" not in ninja("history", "obs.ms")
    ninja.recipe(RECIPE_FILE + "t = reader('look', read_only=False)")
    assert "writable=False" in ninja("run", "r.py:t", "--ms", "obs.ms", "--out", "x", "--dryrun")


def test_a_rollback_restores_all_that_belongs_to_the_table(either_workspace):
    observe()
    Path("elsewhere").mkdir()
    Path("elsewhere/rows").write_text("rows")
    Path("obs.ms/ANTENNA").symlink_to("../elsewhere")
    Path("obs.ms/table.lock").write_text("10 rows")
    Path("obs.ms/empty").mkdir()
    wreck = changes(
        'cd "$1"; echo 15 > table.lock; echo x > ANTENNA/rows; rm data; mkdir data; rmdir empty;'
        " rm ANTENNA; mkdir NEW ../obs.ms.flagversions; chmod 600 table.dat; exit 1"
    )
    assert not wreck(ms="obs.ms").success
    assert sorted(os.listdir("obs.ms")) == ["ANTENNA", "data", "empty", "table.dat", "table.lock"]
    assert (data(), text("obs.ms/table.lock"), text("elsewhere/rows")) == ("raw", "10 rows", "rows")
    assert Path("obs.ms/ANTENNA").is_symlink()
    assert not Path("obs.ms.flagversions").exists()


def test_reading_a_table_changes_its_lock_and_nothing_else():
    reduction()(cache=True)
    Path("obs.ms/table.lock").write_text("someone looked")
    assert reduction()(cache=True).cached


def splitting():
    split = sh(
        'mkdir "$1" && touch "$1/table.dat" && echo split$2 > "$1/data"; echo split >> ran',
        {"out": "MS", "n": "int"},
        {"out": "MS"},
        meta={"out": {"write_path": True}},
    )
    r = recipe({"split": ("int", 1), "cal": ("int", 1)})
    r.add_step("split", split, out="part.ms", n=r.inputs.split)
    r.add_step("dirty", reader("dirty"), ms=r.outputs.split.out, out="dirty.txt")
    return r.add_step("cal", writer("cal"), ms=r.outputs.split.out, n=r.inputs.cal)


def test_a_product_that_later_steps_change_has_versions_too():
    splitting()(cache=True)
    ran()
    assert splitting()(cache=True).cached
    splitting()(cache=True, cal=2)
    assert (ran(), data("part.ms")) == ("cal", "split1 cal2")
    splitting()(cache=True, split=2)
    assert (ran(), data("part.ms")) == ("split dirty cal", "split2 cal1")
    assert not list(Path(".shinobi").glob("kept/*/*"))
    shutil.rmtree("part.ms")
    splitting()(cache=True, split=2)
    assert data("part.ms") == "split2 cal1"


def test_a_split_dataset_that_was_edited_is_kept(capsys):
    splitting()(cache=True)
    edit("part.ms/data")
    splitting()(cache=True)
    (kept,) = Path(".shinobi/kept").glob("*/part.ms")
    assert (data(kept), data("part.ms")) == ("split1 cal1 hand", "split1 cal1")
    assert str(kept) in capsys.readouterr().err


class Progress(BaseModel):
    done: bool


def test_a_loop_that_overwrites_one_product_resumes_in_its_round():
    @pystep()
    def judge(n: int) -> Progress:
        assert not (n == 3 and Path("fail").exists())
        return Progress(done=n == 3)

    body = recipe({"n": "int"}, {"done": "bool"}, name="body")
    body.add_step("cal", writer("cal"), ms="obs.ms", n=body.inputs.n)
    body.add_step("image", reader("image"), ms=body.outputs.cal.ms, out="image.txt")
    body.add_step("judge", judge, n=body.inputs.n, after=["image"])
    body.set_output("done", body.outputs.judge.done)
    r = recipe()
    r.add_loop("L", body, max_iter=5, until="done", carry={}, index_input="n")
    Path("fail").touch()
    with pytest.raises(Exception, match="AssertionError"):
        r()
    ran()
    Path("fail").unlink()
    r(resume=True)
    assert (ran(), text("image.txt")) == ("", "raw cal1 cal2 cal3")


def test_steps_that_a_function_calls_resume_one_by_one():
    @step(reduction())
    def driver(ctx):
        result = ctx.run()
        edit("seen", data())
        return result

    fail_at("image", driver)
    driver(resume=True, cache=True)
    assert (ran(), data()) == ("image", FRESH)
    assert driver(cache=True).cached
    driver(cache=True, cal=2)
    assert (ran(), text("seen")) == ("cal image", f"{FRESH} raw flag1 cal2")


def test_a_function_that_retries_starts_from_clean_data():
    @step(changes('echo try$2 >> "$1/data"; [ $2 = 2 ]', n="int"), n=1)
    def retry(ctx):
        first = ctx.run()
        return first if first.success else ctx.run(n=2)

    assert retry(ms="obs.ms").success
    assert data() == "raw try2"


def test_a_dataset_that_only_a_functions_calls_name_is_rewound_too():
    @pystep()
    def hidden(n: int) -> None:
        writer("cal")(ms="obs.ms", n=n)

    for n in (1, 2, 1):
        hidden(n=n, cache=True)
    assert (ran(), data()) == ("cal cal", "raw cal1")


def test_a_change_that_no_step_declares_is_not_played_over(capsys):
    r = recipe({"n": "int"}).add_step("flag", writer("flag"), ms="obs.ms", n=1)
    r.add_step("sly", sh("echo sly >> obs.ms/data"))
    r.add_step("cal", writer("cal"), ms="obs.ms", n=r.inputs.n)
    r(n=1, cache=True)
    assert "not by a step that declares it" in capsys.readouterr().err
    with pytest.raises(RerunError):
        r(n=2, cache=True)
    assert data() == "raw flag1 sly cal1"


def test_a_directory_that_only_receives_products_is_never_versioned():
    Path("out").mkdir()
    meta = {"dir": {"writable": True}, "file": {"implicit": "{dir}/{n}.txt"}}
    cab = sh('echo > "$1/$2.txt"', {"dir": "Directory", "n": "int"}, {"file": "File"}, meta=meta)
    recipe().add_step("a", cab, dir="out", n=1).add_step("b", changes("true"), ms=".")(cache=True)
    assert not Path(".shinobi/data").exists()


def test_snapshots_are_as_private_as_their_dataset():
    Path("obs.ms").chmod(0o700)
    reduction()(cache=True)
    assert Path(".shinobi/data/obs.ms").stat().st_mode & 0o077 == 0
