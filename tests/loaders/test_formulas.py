"""A cab's own formulas and substitutions."""

import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings, strategies as st

from kit import recipe, sh
from published import argv, cab, make, rehearse
from shinobi.exceptions import ParameterError
from shinobi.loaders.yaml_cab import loads
from shinobi.policies import build_argv


def with_default(formula):
    inputs = {
        "n": "int = 3",
        "a-b": "str = d/x.y.fits",
        "s": {"list": "List[int] = [2, 1]"},
        "unset": "str",
        "v": {"dtype": "Any", "default": formula, "policies": {"positional": True}},
    }
    cabs = {"c": {"command": "t", "policies": {"repeat": " "}, "inputs": inputs}}
    text = json.dumps({"lib": {"k": 7, "f": "=current.n + 1"}, "cabs": cabs}, ensure_ascii=False)
    return loads(text)["c"]


def value_of(formula):
    loaded = with_default(formula)
    defaults = {name: field.default for name, field in loaded.inputs_model.model_fields.items()}
    return build_argv(loaded, defaults)[7:]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("{current.a-b}_{current.n:03d}", "d/x.y.fits_003"),
        ("{current.s.list[0]}{{x}}", "2{x}"),
        ("{print $1}", "{print $1}"),
        ("==text", "=text"),
        ("=current.n - 1 + 2 ** 3 // 3 * -1", "0"),
        ("=current.n > 2 and not 'z' in current.a-b", "True"),
        ("=config.lib.k + config.lib.f", "11"),
        ("=STRIPEXT(current.a-b) + '-{current.n}' + EXTENSION(current.a-b)", "d/x.y-3.fits"),
        ("=DIRNAME(current.a-b) + BASENAME(current.a-b)", "dx.y.fits"),
        ("=IFSET(current.unset, current.unset, 'no')", "no"),
        ("=IFSET(current.n)", "3"),
        ("=IFSET(current.unset)", None),
        ("=IF(current.n == 3, UNSET, 1)", None),
        ("=IF(current.unset, 1, 2, 3)", "3"),
        ("=CASES(IFSET(current.unset), 1, current.n == 3, 2, 4)", "2"),
        (
            "=SORT(current.s.list) + RANGE(4, 9, 3) + LIST(MIN(8, 9), MAX(current.s.list))",
            "1 2 4 7 8 2",
        ),
        ("=GLOB(*.txt)", "a.txt b.txt"),
        ("=GLOB('a' + '*')", "a.txt"),
        ("=EXISTS({current.a-b})", "False"),
    ],
)
def test_formulas(formula, expected):
    make(["b.txt", "a.txt"])
    assert value_of(formula) == ([] if expected is None else [expected])


@pytest.mark.parametrize(
    ("formula", "problem"),
    [
        ("=recipe.ms", "only current"),
        ("{steps.a.b}", "only current"),
        ("=current.unset + 'x'", "current.unset has no value"),
        ("=current.unsat", "did you mean 'unset'"),
        ("=current.v", "cycle"),
        ("=STRIPEXTT('a')", "did you mean 'STRIPEXT'"),
        ("=1 +", "not a formula"),
        ("=__import__('os').system('touch hacked')", "can't have"),
        ("{current.n.__class__}", "unknown parameter"),
        ("=9 ** 9 ** 9", "too large"),
        ("='a' * 10 ** 12", "too large"),
        ("=RANGE(10 ** 12)", "too large"),
        ("{current.n:999999999}", "too wide"),
        ("=" + "-" * 100 + "1", "nested"),
        ("=" + "1+" * 3000 + "1", "longer than"),
    ],
)
def test_a_bad_formula_is_an_error_that_names_its_field(formula, problem):
    loaded = with_default(formula)
    assert loaded.inputs_model.model_fields["v"].default == formula
    with pytest.raises(ParameterError, match=rf"<text>:1: cabs.c.inputs.v.default: .*{problem}"):
        argv(loaded)
    assert argv(loaded, v="given")[-1] == "given"
    assert not Path("hacked").exists()


ATOMS = st.sampled_from(
    [
        *("current.n", "current.a-b", "current.s.list", "current.unset", "current.v", "config.lib"),
        *("recipe.x", "0", "-1", "2.5", "1e308", "99999999999", "''", "'a'", "'{current.n:>9}'"),
        *("'{current.n'", "True", "None", "UNSET", "SELF", "EMPTY", "x", "[1]", "1j", "'\\0'"),
    ]
)
OPERATORS = st.sampled_from(
    [*"+-*/%&|^@<,.:", "//", "**", "<<", ">>", "==", "in", "is", "and", "or"]
)
FUNCTIONS = st.sampled_from(
    [
        *("IF", "IFSET", "CASES", "GLOB", "EXISTS", "LIST", "RANGE", "MIN", "MAX", "SORT", "LEN"),
        *("DIRNAME", "STRIPEXT", "LETTERS", "LOWER", "GETITEM", "ERROR", "_", "eval", "not", "-"),
    ]
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, OPERATORS, inner)
        | st.builds("{}[{}]".format, inner, inner)
        | st.builds("{}({})".format, FUNCTIONS, st.lists(inner, max_size=4).map(", ".join))
    ),
    max_leaves=8,
)
NOISE = st.text("={}()[]'\":.,*-+!#\\ \n0a", max_size=12)


@settings(max_examples=400)
@given(EXPRESSIONS.map("={}".format) | st.builds("{}{}{}".format, NOISE, EXPRESSIONS, NOISE))
@example("{current.n:{current.n}}")
@example("=" + "(" * 1000)
def test_a_formula_gives_a_value_or_our_error(formula):
    try:
        words = value_of(formula)
    except ParameterError as error:
        assert str(error).startswith(("<text>:1: cabs.c.inputs.v.default", "v: "))
    else:
        assert len(words) <= 1
        assert formula not in words or not formula.startswith("=")


def test_what_a_caller_gives_is_never_a_formula():
    assert argv(cab("inputs: {a: str, b: str}"), a="=1+1", b="{current.a}")[1::2] == [
        *("=1+1", "{current.a}")
    ]


def test_unset_falls_back_to_the_default_and_substitution_can_be_disabled():
    c = cab("""
        defaults: {a: =UNSET}
        inputs:
          a: int = 5
          raw: {default: "={current.a}", policies: {disable_substitutions: true}}
          fixed: {dtype: int, implicit: =current.a * 2, required: true}
    """)
    assert argv(c)[1::2] == ["5", "={current.a}", "10"]
    with pytest.raises(ParameterError, match="set by the cab itself"):
        argv(c, fixed=1)


def test_a_glob_is_made_after_the_run_and_takes_values_as_names():
    c = cab("""
        inputs: {stem: str}
        outputs:
          all: {dtype: "List[File]", implicit: '=GLOB("{current.stem}-*")'}
          one: {dtype: File, implicit: '=GLOB("{current.stem}-a*")'}
    """)
    result = rehearse(c, {"stem": "i[1]"}, files=["i[1]-b", "i[1]-a", "i1-c"])[1]
    assert (result.all, result.one) == ([Path("i[1]-a"), Path("i[1]-b")], Path("i[1]-a"))
    with pytest.raises(ParameterError, match="takes one value, but got x-a1, x-a2"):
        rehearse(c, {"stem": "x"}, files=["x-a1", "x-a2"])
    with pytest.raises(ParameterError, match=r"current\.stem has no value"):
        argv(c)


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_glob_does_not_find_what_an_earlier_run_of_the_step_left(sandbox):
    text = "args: ['{current.n}.x']\ninputs: {n: {policies: {skip: true}}}\n"
    c = cab(text + "outputs: {o: {dtype: 'List[File]', implicit: =GLOB(*.x)}}", "touch")
    make(["mine.x"])
    assert c(n=1, sandbox=sandbox).o == [Path("1.x"), Path("mine.x")]
    assert c(n=2, sandbox=sandbox).o == [Path("2.x"), Path("mine.x")]


def test_a_changed_glob_is_not_a_cache_hit():
    def found(pattern):
        c = cab(
            f"outputs: {{o: {{dtype: File, implicit: =GLOB({pattern})}}}}", "sh -c 'touch a.x b.x'"
        )
        result = c(cache=True)
        return result.o.name, result.cached

    assert [*map(found, ["a*", "a*", "b*"])] == [("a.x", False), ("a.x", True), ("b.x", False)]


def test_formulas_wait_for_earlier_steps():
    first = sh(
        "touch 1.dat; echo 4",
        outputs={"n": "int"},
        wranglers={r"(?P<n>\d)": ["PARSE_OUTPUT:n:int"]},
    )
    second = cab(
        """
        policies: {positional: true}
        inputs:
          n: int
          twice: {dtype: int, default: =current.n * 2}
          found: {dtype: "List[File]", default: =GLOB(*.dat)}
        """,
        command="echo",
    )
    both = recipe()
    both.add_step("first", first).add_step("second", second, n=both.outputs.first.n)
    both.add_step("third", second, n=1, after="first")
    results = both().sub_results
    assert (results["second"].stdout, results["third"].stdout) == ("4 8 1.dat\n", "1 2 1.dat\n")
    assert results["second"].inputs.twice == 8
