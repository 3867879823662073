"""Manifests, and repeating a run from one, natively."""

import json
from pathlib import Path

import pytest

from reduction import data, observe, reduction

SOURCE = """
    class Done(BaseModel):
        done: bool

    @pystep()
    def judge(n: int, goal: int = 9) -> Done:
        return Done(done=n >= goal)

    r = recipe({"word": "str"})
    r.add_step("say", sh('echo "$1"', {"word": "str"}), word=r.inputs.word)
    r.add_loop("L", judge, max_iter=3, until="done", carry={}, index_input="n")
"""


@pytest.fixture
def manifest(ninja):
    ninja.recipe(SOURCE)
    output = ninja("run", "r.py:r", "--word", "010", "--set", "L.*.goal=2", "--provenance")
    (path,) = Path(".shinobi/runs").iterdir()
    assert f"manifest: {path}" in output
    return path


def test_a_manifest_says_what_ran_and_a_replay_repeats_it(ninja, manifest):
    recorded = json.loads(manifest.read_text())
    steps = {step["name"]: step for step in recorded["steps"]}
    assert (recorded["format"], recorded["status"], recorded["inputs"]) == (
        1,
        "ok",
        {"word": "010"},
    )
    assert steps["say"]["command"] == """sh -c 'echo "$1"' tool 010"""
    assert [steps[f"L.{n}"]["skipped"] for n in (1, 2, 3)] == [False, False, True]
    assert steps["L.2"]["outputs"] == {"done": True}
    assert any(each.startswith("shinobi-core ") for each in recorded["versions"])
    output = ninja("replay", manifest)
    assert "[say] 010" in output
    assert "converged in round 2" in output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"say"', '"speak"', "say, speak differ"),
        ('echo "$1"', 'echo "$1!"', "step 'say' has changed"),
        ("n >= goal", "n > goal", "the code of step 'L.1'"),
        ('{"word": "str"})\n', '{"word": "bool"})\n', "no longer fit"),
    ],
)
def test_a_target_that_has_changed_is_refused(ninja, manifest, old, new, message):
    ninja.recipe(SOURCE.replace(old, new, 1))
    assert message in ninja.fails("replay", manifest)


def test_what_is_no_manifest_is_refused(ninja):
    Path("x.json").write_text("[]")
    assert "not a run manifest" in ninja.fails("replay", "x.json")
    assert "No such file" in ninja.fails("replay", "y.json")


def test_a_replay_starts_from_the_data_that_the_run_started_from(ninja):
    observe()
    reduction()(cache=True, provenance=True, cal=2)
    (manifest,) = Path(".shinobi/runs").iterdir()
    assert "--target" in ninja.fails("replay", manifest)
    ninja.recipe("from reduction import *\nr = reduction()")
    assert "4 steps ran" in ninja("replay", manifest, "--target", "r.py:r")
    assert data() == "raw flag1 cal2"
