from pathlib import Path

import pytest

from kit import recipe, sh
from reduction import RECIPE_FILE, data, observe, ran, reduction
from shinobi.exceptions import ParameterError, RerunError

FRESH = "raw flag1 cal1"


@pytest.fixture(autouse=True)
def observation(workspace):
    observe()


@pytest.mark.parametrize(
    ("options", "steps", "left"),
    [
        ({"from_step": "cal"}, "cal image", FRESH),
        ({"only": "dirty"}, "dirty", FRESH),
        ({"only": ["d*", "image"]}, "dirty image", FRESH),
        ({"only": "cal", "cal": 2}, "cal", "raw flag1 cal2"),
        ({"force": "flag"}, "flag", FRESH),
        ({"until": "dirty"}, "", "raw flag1"),
        ({"from_step": "dirty", "until": "cal"}, "dirty cal", FRESH),
    ],
)
def test_after_a_whole_run(options, steps, left):
    reduction()(cache=True)
    ran()
    reduction()(cache=True, **options)
    assert (ran(), data()) == (steps, left)


def test_a_run_that_stopped_short_is_unfinished(ninja):
    ninja.recipe(RECIPE_FILE)
    assert "not run: cal, image" in ninja("run", "r.py:r", "--until", "dirty")
    assert "--resume" in ninja.fails("run", "r.py:r")
    ninja("run", "r.py:r", "--from", "cal")
    assert (ran(), data()) == ("flag dirty cal image", FRESH)


def test_a_chosen_step_that_needs_one_which_is_not_chosen_is_refused():
    with pytest.raises(
        RerunError, match=r"'cal' needs step 'flag', which must run first \(it has not"
    ):
        reduction()(only="cal")
    assert ran() == ""


def test_a_misspelt_step_gets_the_nearest_name():
    with pytest.raises(ParameterError, match="did you mean 'image'"):
        reduction()(until="imgae")


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"only": "L.2.b"}, "b2"),
        ({"only": "L.*.a"}, "a1 a2"),
        ({"from_step": "L.2"}, "a2 b2 each7 each8"),
        ({"force": "L"}, "a1 b1 a2 b2"),
        ({"only": "each[1].say"}, "each8"),
    ],
)
def test_names_reach_into_loops_scatters_and_nested_recipes(options, steps):
    def say(name, **more):
        return sh(f"echo {name}$1 >> ran", {"n": "int"}, **more)

    body = recipe({"n": "int"}, {"done": "bool"}, name="body")
    body.add_step("a", say("a", outputs={"done": ("bool", False)}), n=body.inputs.n)
    body.add_step("b", say("b"), n=body.inputs.n).set_output("done", body.outputs.a.done)
    inner = recipe({"n": "int"}, name="inner")
    inner.add_step("say", say("each"), n=inner.inputs.n)
    r = recipe()
    r.add_loop("L", body, max_iter=2, until="done", carry={}, index_input="n")
    r.add_step("each", inner, scatter=["n"], n=[7, 8])
    r()
    Path("ran").unlink()
    r(**options)
    assert ran() == steps
