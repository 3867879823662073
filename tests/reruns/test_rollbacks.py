"""The corners of undoing a step."""

import os
import shutil
from pathlib import Path

import pytest

from kit import changes, sh, wait_until
from published import write
from reduction import data, edit, observe, ran, reduction, text, writer
from shinobi import Mutability, pystep
from shinobi.exceptions import CabRunError

WRITES = {"out": {"write_path": True}}


@pytest.fixture(autouse=True)
def observation(workspace):
    observe()


def test_every_dataset_of_a_failed_step_is_rolled_back():
    observe("other.ms")
    both = sh(
        'echo half | tee -a "$1/data" "$2/data"; false',
        {"a": "MS", "b": "MS"},
        input_mutability=dict.fromkeys("ab", Mutability.MUTABLE),
    )
    assert not both(a="obs.ms", b="other.ms").success
    assert (data(), data("other.ms")) == ("raw", "raw")


def test_what_a_function_writes_after_a_call_is_rolled_back():
    @pystep()
    def finish(ms: Path) -> None:
        writer("flag")(ms=ms, n=1)
        edit(ms / "data", "half")
        raise RuntimeError("too late")

    with pytest.raises(RuntimeError, match="too late"):
        finish(ms="obs.ms")
    assert data() == "raw flag1"


def test_the_version_that_a_rewind_leaves_is_saved_first():
    Path("fail-image").touch()
    for options in ({}, {"resume": True, "cal": 2}):
        with pytest.raises(CabRunError, match="image"):
            reduction()(**options)
    Path("fail-image").unlink()
    ran()
    reduction()(resume=True)
    assert (ran(), data()) == ("image", "raw flag1 cal1")


def test_flag_versions_that_a_failed_step_began_are_removed():
    assert not changes('mkdir "$1.flagversions"; false')(ms="obs.ms").success
    assert not Path("obs.ms.flagversions").exists()


def test_a_deleted_file_comes_back_with_its_permissions():
    Path("obs.ms/data").chmod(0o664)
    assert not changes('rm "$1/data"; false')(ms="obs.ms").success
    assert (data(), os.stat("obs.ms/data").st_mode & 0o777) == ("raw", 0o664)


def test_a_snapshot_whose_data_was_deleted_is_not_relied_on():
    reduction()(cache=True, until="flag")
    shutil.rmtree(".shinobi/data/obs.ms/objects")
    assert not changes('echo half >> "$1/data"; false')(ms="obs.ms").success
    assert data() == "raw flag1"


def test_a_dataset_that_is_made_again_loses_its_flag_versions_unless_that_fails():
    script = (
        'mkdir "$1"; touch "$1/table.dat"; [ -e again ] || mkdir "$1.flagversions"; [ ! -e fail ]'
    )
    split = sh(script, {"out": "MS"}, {"out": "MS"}, meta=WRITES)
    split(out="split.ms")
    for name in ("again", "fail"):
        Path(name).touch()
    assert not split(out="split.ms").success
    assert Path("split.ms.flagversions").is_dir()
    Path("fail").unlink()
    assert split(out="split.ms").success
    assert not Path("split.ms.flagversions").exists()


def test_an_edited_product_that_is_kept_survives_its_being_made_twice():
    make = sh('echo $2 > "$1"', {"out": "File", "n": "int"}, {"out": "File"}, meta=WRITES)

    @pystep()
    def twice() -> None:
        for n in (1, 2):
            make(out="mask", n=n)

    write("mask", "by hand")
    twice()
    assert text("mask") == "2"
    assert "by hand" in [text(path) for path in Path(".shinobi/kept").glob("*/mask*")]


def test_after_a_kill_only_the_step_that_was_cut_off_loses_its_product(ninja):
    ninja.recipe(f"""
        script = 'echo $2 > "$1"; [ ! -e "pause-$1" ] || {{ touch paused; sleep 300; }}'
        make = sh(script, {{"out": "File", "n": "int"}}, {{"out": "File"}}, meta={WRITES})
        r = recipe({{"n": "int"}})
        for name in "ab":
            r.add_step(name, make, out=name, n=r.inputs.n)
    """)
    ninja("run", "r.py:r", "--n", 1)
    Path("pause-b").touch()
    process = ninja.start("run", "r.py:r", "--n", 2)
    wait_until(Path("paused").exists, 60)
    process.kill()
    process.wait()
    ninja("workspace", "reconcile")
    assert (text("a"), text("b")) == ("2", "1")


def test_a_rewind_that_is_killed_between_two_files_is_finished(ninja):
    ninja.recipe("""
        import os

        def fsync(number, fsync=os.fsync):
            fsync(number)
            path = os.readlink(f"/proc/self/fd/{number}")
            if path.endswith("obs.ms/data") and Path("die").exists():
                os.kill(os.getpid(), 9)

        os.fsync = fsync
        t = changes('echo $2 | tee -a "$1/data" "$1/flags"', n="int")
    """)
    write("obs.ms/flags", "raw\n")
    command = ("run", "r.py:t", "--cache", "--ms", "obs.ms", "--n")
    ninja(*command, 1)
    Path("die").touch()
    ninja(*command, 2, code=-9)
    assert (data(), text("obs.ms/flags")) == ("raw", "raw 1")
    Path("die").unlink()
    ninja(*command, 2)
    assert (data(), text("obs.ms/flags")) == ("raw 2", "raw 2")
