from pathlib import Path

import pytest

from kit import BaseModel, recipe, sh, words
from shinobi import fmt, pystep
from shinobi.graph import RecipeGraphError
from shinobi.resources import Resources


class Grown(BaseModel):
    x: int
    enough: bool


@pystep()
def grow(x: int, goal: int = 8) -> Grown:
    return Grown(x=x * 2, enough=x * 2 >= goal)


def growing(max_iter, **inputs):
    r = recipe(outputs={"x": "int"})
    loop = r.add_loop("L", grow, max_iter=max_iter, until="enough", carry={"x": "x"}, x=1, **inputs)
    return r.set_output("x", loop.outputs.x)


def test_a_loop_ends_on_a_boolean(capsys):
    result = growing(5)()
    assert result.x == 8
    assert [each.skipped for each in result.sub_results.values()] == [False] * 3 + [True] * 2
    assert "did not converge" not in capsys.readouterr().err


def test_a_loop_that_does_not_converge_says_so(capsys):
    assert growing(2)().x == 4
    assert "loop 'L' did not converge in 2 rounds" in capsys.readouterr().err


def flagging(at, name="L", r=None):
    """Round `at` makes the sentinel, and has a step after that."""
    check = sh(
        f'echo "$1" >> rounds; [ "$1" != {at} ] || touch done',
        {"n": "int"},
        {"done": "File"},
        meta={"done": {"implicit": "done"}},
    )
    body = recipe({"n": "int"}, {"done": "File"}, name="body")
    body.add_step("check", check, n=body.inputs.n)
    body.add_step("rest", sh("echo + >> rounds"), after=["check"])
    body.set_output("done", body.outputs.check.done)
    r = r or recipe()
    after = [step.name for step in r.steps]
    r.add_loop(name, body, max_iter=4, until="done", carry={}, index_input="n", after=after)
    return r


def test_a_sentinel_ends_the_loop_after_its_whole_round():
    flagging(at=2)()
    assert words("rounds") == ["1", "+", "2", "+"]


def test_a_sentinel_from_an_earlier_run_does_not_end_the_loop():
    flagging(at=1)()
    Path("rounds").unlink()
    flagging(at=3)()
    assert words("rounds") == ["1", "+", "2", "+", "3", "+"]


def test_a_sentinel_from_another_loop_does_not_end_the_loop():
    flagging(at=2, name="M", r=flagging(at=1))()
    assert words("rounds") == ["1", "+", "1", "+", "2", "+"]


@pytest.mark.parametrize("workers", [1, 3])
def test_what_follows_a_loop_gets_the_product_of_the_last_round_that_ran(workers):
    meta = {"out": {"implicit": "{prefix}.txt"}}
    write = sh('echo "$1" > "$1.txt"', {"prefix": "str"}, {"out": "File"}, meta=meta)
    inner = recipe({"prefix": "str"}, {"out": "File"}, name="inner")
    inner.add_step("write", write, prefix=inner.inputs.prefix)
    inner.set_output("out", inner.outputs.write.out)
    body = recipe({"x": "int", "n": "int"}, {"x": "int", "enough": "bool", "out": "File"})
    body.add_step("grow", grow, x=body.inputs.x, goal=4)
    body.add_step("nested", inner, prefix=fmt("round{n}", n=body.inputs.n))
    for field, source in {"x": "grow", "enough": "grow", "out": "nested"}.items():
        body.set_output(field, body.outputs(source, field))
    r = recipe()
    loop = r.add_loop("L", body, max_iter=4, until="enough", carry={"x": "x"}, index_input="n", x=1)
    r.add_step("read", sh('cat "$1"', {"path": "File"}), path=loop.outputs.out)
    assert r(max_workers=workers).sub_results["read"].stdout == "round2\n"
    assert sorted(path.name for path in Path().glob("*.txt")) == ["round1.txt", "round2.txt"]


def test_loops_nest():
    body = recipe({"x": "int"}, {"x": "int", "enough": "bool"}, name="body")
    inner = body.add_loop("in", grow, max_iter=3, until="enough", carry={"x": "x"}, x=body.inputs.x)
    body.add_step("judge", grow, x=inner.outputs.x, goal=50)
    body.set_output("x", body.outputs.judge.x).set_output("enough", body.outputs.judge.enough)
    r = recipe(outputs={"x": "int"})
    outer = r.add_loop("out", body, max_iter=4, until="enough", carry={"x": "x"}, x=1)
    result = r.set_output("x", outer.outputs.x)()
    ran = [name for name, each in result.sub_results.items() if not each.skipped]
    assert result.x == 64
    assert " ".join(ran).replace("out.", "") == "1.in.1 1.in.2 1.in.3 1.judge 2.in.1 2.judge"


def test_each_slice_of_a_scatter_converges_by_itself():
    body = recipe({"goal": "int"}, {"x": "int"}, name="body")
    goal = body.inputs.goal
    loop = body.add_loop("L", grow, max_iter=5, until="enough", carry={"x": "x"}, x=1, goal=goal)
    body.set_output("x", loop.outputs.x)
    r = recipe().add_step("each", body, scatter=["goal"], goal=[2, 16, 4])
    assert r(max_workers=2).sub_results["each"].x == [2, 16, 4]


def test_until_must_be_a_boolean_or_a_path():
    with pytest.raises(RecipeGraphError, match="boolean or path"):
        recipe().add_loop("L", grow, max_iter=2, until="x", carry={}, x=1)
    with pytest.raises(RecipeGraphError, match="did you mean 'enough'"):
        recipe().add_loop("L", grow, max_iter=2, until="enuogh", carry={}, x=1)


def test_the_steps_of_a_body_have_its_resources_as_they_would_outside_a_loop():
    body = recipe({}, {"done": "File"}).with_resources(Resources(cpus=1))
    body.add_step("s", sh("touch end", {}, {"done": "File"}, meta={"done": {"implicit": "end"}}))
    body.set_output("done", body.outputs.s.done)
    r = recipe()
    r.add_loop("loop", body, max_iter=1, until="done", carry={})
    assert r().sub_results["loop.1.s"].resources == Resources(cpus=1)
