"""Wiring, nesting, scatter, templates and overrides."""

from pathlib import Path
from typing import Annotated

import pytest

import shinobi
from kit import BaseModel, model, recipe, sh, words
from shinobi import Cab, InputRef, Mutability, OutputRef, fmt, pystep, step
from shinobi.datasets import DatasetKind, DatasetType
from shinobi.exceptions import (
    CabRunError,
    DatasetLifecycleUnavailableError,
    ParameterError,
)
from shinobi.graph import RecipeGraphError, build_graph

DOUBLE = sh(
    "echo n=$(($1 * 2))",
    {"x": "int"},
    {"n": "int"},
    name="double",
    wranglers={r"n=(?P<n>\d+)": ["PARSE_OUTPUT:n:int"]},
)
SAY = sh('echo "$1" >> said', {"text": ("str", "nothing")}, name="say")
MAKE = sh('echo made > "$1"', {"out": "File"}, {"out": "File"}, meta={"out": {"write_path": True}})


class Numbers(BaseModel):
    numbers: list[int]


@pystep()
def count(to: int) -> Numbers:
    return Numbers(numbers=list(range(1, to + 1)))


def quadruple():
    r = recipe({"x": "int"}, {"n": "int"}, name="quadruple")
    r.add_step("once", DOUBLE, x=r.inputs.x).add_step("twice", DOUBLE, x=r.outputs.once.n)
    return r.set_output("n", r.outputs("twice", "n"))


def test_values_flow_through_nested_recipes(capsys):
    r = recipe({"x": "int"}, {"n": "int"})
    r.add_step("a", quadruple(), x=r.inputs.x).add_step("b", quadruple(), x=r.outputs.a.n)
    result = r.set_output("n", r.outputs.b.n)(x=1)
    assert (result.n, result.kind, result.inputs.x) == (16, "recipe", 1)
    assert result.sub_results["b"].sub_results["once"].n == 8
    assert "[b.twice] n=16" in capsys.readouterr().out


def test_steps_run_in_declared_order_unless_after_says_otherwise():
    r = recipe().add_step("a", SAY, text="a", after=["c"])
    r.add_step("b", SAY, text="b").add_step("c", SAY, text="c")()
    assert words("said") == ["b", "c", "a"]


@pytest.mark.parametrize("to", [0, 1, 3])
def test_scatter_of_a_recipe_over_a_list_known_only_at_run_time(to):
    r = recipe(outputs={"all": "List[int]"}).add_step("count", count, to=to)
    r.add_step("each", quadruple(), scatter=["x"], x=r.outputs.count.numbers)
    r.add_step("again", DOUBLE, scatter=["x"], x=r.outputs.each.n)
    result = r.set_output("all", r.outputs.again.n)(max_workers=2)
    assert result.all == [8, 16, 24][:to]
    assert list(result.sub_results["each"].sub_results) == [f"each[{i}]" for i in range(to)]


def test_scattered_lists_go_together_and_must_match():
    pair = sh('echo "$1$2$3" >> said', {"a": "str", "b": "int", "c": "str"})
    recipe().add_step("s", pair, scatter=["a", "b"], a=["x", "y"], b=[1, 2], c="!")()
    assert words("said") == ["x1!", "y2!"]
    with pytest.raises(ParameterError, match="a has 2, b has 1"):
        recipe().add_step("s", pair, scatter=["a", "b"], a=["x", "y"], b=[1], c="!")()
    with pytest.raises(ParameterError, match="must be a list"):
        recipe().add_step("s", pair, scatter=["a"], a="xy", b=1, c="!")()


def test_a_list_may_mix_references_and_constants():
    r = recipe().add_step("a", DOUBLE, x=1)
    r.add_step("b", sh('echo "$1"', {"all": "List[int]"}), all=[r.outputs.a.n, 7])
    assert r().sub_results["b"].stdout == "2,7\n"


def test_templates_build_names_from_other_values():
    r = recipe({"ms": "File"}).add_step("a", DOUBLE, x=2)
    r.add_step("b", SAY, text=fmt("{ms.stem}-{n:02d}", ms=r.inputs.ms, n=r.outputs.a.n))
    r(ms="data/{obs}.ms")
    assert words("said") == ["{obs}-04"]


def test_a_bad_template_is_found_when_the_graph_is_built():
    r = recipe({"name": "str"})
    with pytest.raises(RecipeGraphError, match="did you mean 'cycle'"):
        fmt("{cylce}", cycle=1)
    with pytest.raises(RecipeGraphError, match=r"shinobi\.fmt"):
        f"{r.inputs.name}"
    with pytest.raises(RecipeGraphError, match="Unknown format code 'd'"):
        build_graph(r.add_step("a", SAY, text=fmt("{n:02d}", n=r.inputs.name)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"txet": "x"}, "did you mean 'text'"),
        ({"text": OutputRef(step="frist", field="n")}, "did you mean 'first'"),
        ({"text": OutputRef(step="first", field="m")}, "choose from n"),
        ({"text": InputRef(field="nmae")}, "did you mean 'name'"),
        ({"after": ["second"]}, "cycle"),
    ],
)
def test_bad_wiring_is_named(arguments, message):
    r = recipe({"name": "str"}).add_step("first", DOUBLE, x=1).add_step("second", SAY, **arguments)
    with pytest.raises(RecipeGraphError, match=message):
        build_graph(r)


def test_a_bad_constant_of_the_last_step_stops_the_first():
    r = recipe().add_step("a", SAY).add_step("b", quadruple(), x="many")
    with pytest.raises(ParameterError, match=r"step 'b'.*valid integer"):
        r()
    assert not Path("said").exists()


def test_names_and_outputs_that_cannot_work_are_refused():
    with pytest.raises(RecipeGraphError, match=r"two steps would be called 'a\.once'"):
        recipe().add_step("a", quadruple(), x=1).add_step("a.once", SAY)()
    with pytest.raises(RecipeGraphError, match="set_output"):
        recipe(outputs={"n": "int"}).add_step("a", SAY)()
    r = recipe()
    with pytest.raises(RecipeGraphError, match="step of itself"):
        r.add_step("again", r)()


def test_a_strict_dataset_is_refused_if_no_plugin_enforces_it():
    class Strict(BaseModel):
        ms: Annotated[Path, DatasetType(DatasetKind.CASA_TABLE, "casa-table/v99")]

    cab = Cab(name="t", command="true", inputs_model=Strict, outputs_model=model())
    with pytest.raises(DatasetLifecycleUnavailableError, match="ms is a strict dataset"):
        cab(ms=".")


def test_two_unwired_steps_may_not_create_one_product():
    r = recipe().add_step("a", MAKE, out="x.fits").add_step("b", MAKE, out="sub/../x.fits")
    with pytest.raises(RecipeGraphError, match=r"'a' and 'b' would each create"):
        r()
    assert not Path("x.fits").exists()
    r = recipe().add_step("a", MAKE, out="x.fits").add_step("m", SAY, after=["a"])
    assert r.add_step("b", MAKE, out="x.fits", after=["m"])().success


@pytest.mark.parametrize("meta", [{"out": {"implicit": "{prefix}.fits"}}, {}])
def test_scatter_slices_may_not_create_one_product(meta):
    inputs = {"n": "int", "prefix": ("str", "x")} | ({} if meta else {"out": ("File", "x.fits")})
    image = sh("touch x.fits", inputs, {"out": "File"}, meta=meta)
    with pytest.raises(RecipeGraphError, match=r"'s\[0\]' and 's\[1\]' would each create x.fits"):
        recipe().add_step("s", image, scatter=["n"], n=[1, 2])()
    r = recipe().add_step("count", count, to=2)
    with pytest.raises(RecipeGraphError, match=r"would each create x\.fits"):
        r.add_step("s", image, scatter=["n"], n=r.outputs.count.numbers)()
    assert not Path("x.fits").exists()


def test_after_a_failure_running_steps_finish_and_none_starts():
    r = recipe(max_workers=2).add_step("bad", sh("touch failing; exit 1"))
    r.add_step("slow", sh("until [ -e failing ]; do sleep 0.01; done; sleep 0.3; touch slow"))
    with pytest.raises(CabRunError, match="'bad'"):
        r.add_step("next", SAY)()
    assert Path("slow").exists()
    assert not Path("said").exists()


def test_keep_going_runs_all_that_does_not_depend_on_a_failure():
    Path("x").write_text("stale")
    r = recipe().add_step("bad", sh("exit 1", outputs={"out": ("File", "x")}))
    r.add_step("wired", SAY, text="wired", after=["bad"])
    r.add_step("same-path", sh('cat "$1" >> said', {"x": "File"}), x="x")
    r.add_step("free", SAY, text="free").add_step("worse", sh("exit 2"))
    with pytest.raises(CabRunError, match=r"(?s)'bad'.*'worse'"):
        r(keep_going=True)
    assert words("said") == ["free"]


def overridable():
    inner = recipe({"x": ("int", 0)}, name="inner").add_step("say", SAY, text="inner")
    r = recipe({"x": ("int", 1)}).add_step("say", SAY, text="outer")
    r.add_step("each", inner, scatter=["x"], x=[1, 2])
    return r.add_step("double", DOUBLE, x=r.inputs.x)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ({"say.text": "A"}, "A inner inner"),
        ({"*.text": "A"}, "A A A"),
        ({"each.say.text": "A"}, "outer A A"),
        ({"each[1].say.text": "A"}, "outer inner A"),
        ({"*.text": "A", "each[0].*.text": "B"}, "A B A"),
        ({"each.x": "[1,2,3]"}, "outer inner inner inner"),
    ],
)
def test_overrides_reach_any_step(overrides, said):
    overridable()(overrides=overrides)
    assert words("said") == said.split()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sya.text": "A"}, "did you mean 'say'"),
        ({"say.txet": "A"}, "did you mean 'text'"),
        ({"double.x": 3}, "wired"),
        ({"each.x": "[1,b]"}, "valid integer"),
        ({"text": "A"}, "name the step"),
    ],
)
def test_a_bad_override_is_refused_before_anything_runs(overrides, message):
    with pytest.raises(ParameterError, match=message):
        overridable()(overrides=overrides)
    assert not Path("said").exists()


def test_a_function_may_drive_its_cab():
    @step(DOUBLE)
    def retry(ctx):
        first = ctx.run()
        return ctx.run(x=first.n + ctx.inputs.x)

    @step(DOUBLE, x=5)
    def passive(ctx):
        print("about to run")

    assert retry(x=1).n == 6
    assert passive().n == 10
    with pytest.raises(TypeError, match="StepResult or None"):
        step(DOUBLE)(lambda ctx: 3)(x=1)


def test_a_function_may_drive_a_recipe_whose_steps_can_be_overridden():
    r = recipe()

    @r.step(overridable())
    def driver(ctx):
        return ctx.run(x=4)

    result = r(overrides={"driver.say.text": "A"})
    assert result.sub_results["driver"].sub_results["double"].n == 8
    assert words("said")[0] == "A"


def test_a_function_that_calls_cabs_is_one_run(capsys):
    @pystep()
    def both(ctx) -> Numbers:
        print(ctx.import_callable("sqrt", "math")(4))
        return Numbers(numbers=[DOUBLE(x=1).n, DOUBLE(x=2).n])

    result = both()
    assert (result.numbers, result.stdout, result.kind) == ([2, 4], "2.0\n", "pyfunc")
    assert capsys.readouterr().out == "[both] 2.0\n[both.double] n=2\n[both.double#2] n=4\n"
    assert len(list(Path(".shinobi/journal").iterdir())) == 1


def test_only_a_mutable_input_is_the_callers_own_object():
    @pystep()
    def extend(items: list[int]) -> None:
        items.append(1)

    items = []
    extend(items=items)
    assert items == []
    extend.step.input_mutability["items"] = Mutability.MUTABLE
    extend(items=items)
    assert items == [1]


def test_an_input_wins_over_the_option_of_its_name():
    cab = sh('echo "$1"', {"backend": "str"})
    assert cab(backend="gpu").stdout == "gpu\n"
    assert shinobi.run(cab, {"backend": "gpu"}, backend="native").backend == "native"


def test_typos_in_python_get_the_nearest_name():
    with pytest.raises(ParameterError, match="did you mean 'text'"):
        SAY(txet="x")
    with pytest.raises(ParameterError, match="did you mean 'backend'"):
        SAY(bakend="native")
    with pytest.raises(ValueError, match="did you mean 'native'"):
        SAY(backend="nativ")
    with pytest.raises(ValueError, match="did you mean 'wranglers'"):
        sh("true", wrangler={})
    with pytest.raises(AttributeError, match="did you mean 'numbers'"):
        _ = count(to=1).number


def test_an_iterator_that_is_given_for_a_list_loses_no_item():
    Path("a.txt").touch()
    cab = sh('echo "$@"', {"files": "List[File]"})

    def glob():
        return Path().glob("*.txt")

    @step(cab)
    def driver(ctx):
        return ctx.run(files=glob())

    constant = recipe().add_step("s", cab, files=glob())
    results = [
        cab(files=glob(), cache=True),
        constant(),
        constant(),
        recipe().add_step("s", cab, scatter="files", files=[glob()])(),
        recipe().add_step("s", cab, files=[])(overrides={"s.files": glob()}),
        driver(files=[]),
    ]
    assert [result.stdout for result in results] == ["a.txt\n"] * 6


def test_a_function_that_is_no_step_is_refused():
    with pytest.raises(TypeError, match="decorated step"):
        shinobi.run(print)
