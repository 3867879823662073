"""Where it can't be told whether a run repeats an earlier one, it stops."""

import os
import shutil
import subprocess

import pytest

from kit import changes, recipe
from published import write
from reduction import RECIPE_FILE, data, edit, fail_at, observe, reduction, text, writer
from shinobi import pystep
from shinobi.config import AppConfig
from shinobi.exceptions import RerunError


@pytest.mark.parametrize("options", [["--cache"], ["--resume", "--flag", 2], ["--restart"]])
def test_a_renamed_recipe_is_not_applied_on_top_of_its_own_result(ninja, options):
    observe()
    reduction("old")(cache=True)
    ninja.recipe(RECIPE_FILE)
    assert "'old'" in ninja.fails("run", "r.py:r", *options)
    assert data() == "raw flag1 cal1"
    ninja("restore", "obs.ms", "--to", "start")
    ninja("run", "r.py:r", "--cache")
    assert data() == "raw flag1 cal1"


def test_a_renamed_recipe_that_did_not_finish_stops_a_plain_run_too():
    observe()
    fail_at("cal", reduction("old"))
    with pytest.raises(RerunError, match="'old'"):
        reduction()()
    assert data() == "raw flag1"


def test_a_recipe_from_another_directory_goes_on_top_only_when_told(workspace, tmp_path):
    observe()
    reduction()(cache=True)
    os.chdir(tmp_path)
    ms = workspace / "obs.ms"
    with pytest.raises(RerunError, match="--adopt"):
        reduction()(ms=ms, cache=True)
    reduction()(ms=ms, cache=True, adopt=True)
    assert reduction()(ms=ms, cache=True).cached
    assert data(ms) == "raw flag1 cal1 flag1 cal1"


def test_a_recipe_that_shares_only_some_step_names_is_another():
    observe()
    reduction()(cache=True)
    second = recipe(name="second").add_step("flag", writer("flag"), ms="obs.ms", n=2)
    second(cache=True)
    assert data() == "raw flag1 cal1 flag2"


@pytest.mark.parametrize(("dataset", "file"), [("sky.txt", "sky.txt"), ("sky", "sky/model")])
def test_a_single_file_that_an_editor_replaces_has_been_edited(ninja, dataset, file):
    write(file, "raw\n")
    ninja.recipe(f"t = changes('echo shift >> {file}')")
    command = ("run", "r.py:t", "--cache", "--ms", dataset)
    ninja(*command)
    subprocess.run(["sed", "-i", "s/raw/mended/", file], check=True)
    assert "--adopt" in ninja.fails(*command)
    assert text(file) == "mended shift"


def test_a_copy_with_the_steps_work_in_it_is_no_new_observation():
    observe()
    r = recipe().add_step("s", changes('sleep 0.05; echo model >> "$1/model"'), ms="obs.ms")
    r(cache=True)
    shutil.copytree("obs.ms", "copy.ms")
    edit("copy.ms/data")
    shutil.rmtree("obs.ms")
    os.rename("copy.ms", "obs.ms")
    with pytest.raises(RerunError, match="changed outside shinobi"):
        r(cache=True)
    assert text("obs.ms/model") == "model"


def test_the_cache_setting_never_makes_a_scripts_second_call_undo_its_first(ninja, monkeypatch):
    observe()
    monkeypatch.setenv("SHINOBI_CACHE__ENABLED", "true")
    flag = writer("flag")
    flag(ms="obs.ms", n=1)
    assert flag(ms="obs.ms", n=1).cached
    with pytest.raises(RerunError, match="restart=True"):
        flag(ms="obs.ms", n=2)
    assert data() == "raw flag1"
    flag(ms="obs.ms", n=2, restart=True)
    assert data() == "raw flag2"
    ninja.recipe(RECIPE_FILE + "t = writer('flag')")
    ninja("run", "r.py:t", "--ms", "obs.ms", "--n", 3)
    assert data() == "raw flag3"


def test_a_functions_calls_of_one_cab_add_up():
    @pystep()
    def twice(second: int) -> None:
        for n in (1, second):
            writer("flag")(ms="obs.ms", n=n)

    observe()
    for second in (2, 3):
        twice(second=second, config=AppConfig(cache={"enabled": True}))
    assert data() == "raw flag1 flag3"
