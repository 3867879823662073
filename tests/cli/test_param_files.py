import json
import re
from pathlib import Path

import pytest

SHOW = """
    import enum, json
    from typing import Any, Literal

    class Colour(enum.Enum):
        RED = "red"

    class Beam(BaseModel):
        name: str = "1e5"
        major: float = 1.5

    @pystep()
    def show(
        n_iter: int, ra: str = "00:00:00", field: str = "010", flag: bool = True,
        gain: float = 1e-7, limit: float = float("inf"), names: list[str] = ["no", "a, b"],
        sizes: list[int] = [], mode: Literal[1, 2] = 1, colour: Colour | None = Colour.RED,
        either: int | str = "7", table: dict[str, Any] = {"x": [1, "2"]}, beam: Beam = Beam(),
        text: str = "two\\nlines # ünï", where: Path | None = None, empty: str = "",
        on: Literal[True, "auto"] = True,
    ) -> None:
        '''Print the inputs.'''
        Path("inputs.json").write_text(json.dumps(locals(), default=str))

    show.step.field_meta["ra"] = ParamMeta(info="First line\\nra: \\x1b\\u2028injected")
    print("noise")
"""


@pytest.fixture
def given(ninja):
    ninja.recipe(SHOW)

    def run(text, *arguments):
        Path("p.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
        ninja("run", "r.py:show", "--params", "p.yml", *arguments)
        return json.loads(Path("inputs.json").read_text())

    return run


TYPED = """\
n-iter: 010
ra: 12:30:00
field: 010
flag: no
gain: 1e-6
limit: -.inf
names: [no, 1.10, '[a]']
sizes: 4
mode: 2
colour: null
either: 3
table: {a: 1, b: 010, c: '2', d: true}
beam: {name: 1.0, major: 2}
text:
"""


@pytest.mark.parametrize(
    "saved",
    [TYPED.encode(), TYPED.replace("\n", "\r\n").encode("utf-8-sig"), TYPED.encode("utf-16")],
)
def test_the_declared_type_decides_however_the_file_was_saved(given, saved):
    assert given(saved) == {
        "n_iter": 10,
        "ra": "12:30:00",
        "field": "010",
        "flag": False,
        "gain": 1e-6,
        "limit": float("-inf"),
        "names": ["no", "1.10", "[a]"],
        "sizes": [4],
        "mode": 2,
        "colour": None,
        "either": 3,
        "table": {"a": 1, "b": "010", "c": "2", "d": True},
        "beam": "name='1.0' major=2.0",
        "text": "two\nlines # ünï",
        "where": None,
        "empty": "",
        "on": True,
    }


def test_options_beat_files_and_a_later_file_beats_an_earlier(given):
    Path("more.json").write_text('{\n\t"ra": "later",\n\t"field": "later"\n}')
    text = "n_iter: bad\nra: first\nfield: first\nflag: false\nmode: 2"
    inputs = given(text, "--n-iter", 2, "--params", "more.json", "--field", "option", "--flag")
    expected = {"n_iter": 2, "ra": "later", "field": "option", "flag": True, "mode": 2}
    assert inputs.items() >= expected.items()


def test_a_template_gives_the_defaults_with_or_without_its_comment_marks(ninja, given):
    defaults = given("n_iter: 1")
    assert "Fill in t.yml" in ninja("params", "r.py:show", "-o", "t.yml")
    template = Path("t.yml").read_text()
    assert "n_iter is required" in ninja.fails("run", "r.py:show", "--params", "t.yml")
    filled = template.replace("n_iter:", "n_iter: 1")
    assert given(filled) == defaults
    uncommented = re.sub(r"(?m)^#(?! \S)", "", filled)
    assert "\nfield: '010'\n" in uncommented
    assert given(uncommented) == defaults
    assert "there already" in ninja.fails("params", "r.py:show", "-o", "t.yml")
    assert Path("t.yml").read_text() == template
    assert "noise" not in ninja("params", "r.py:show", stderr=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n_iter: 1\nfeild: a", "p.yml:2: unknown input 'feild'; did you mean 'field'"),
        ("n_iter: 1\ngain: 0,5", "p.yml:2: gain: input should be a valid number"),
        ("n_iter: 1\nsizes: [1, x]", "p.yml:2: sizes.1: input should be a valid integer"),
        ("n_iter: 1\nn-iter: 2", "p.yml:2: n_iter is given twice, first at p.yml:1"),
        ("n_iter=1", "as in 'ms: obs.ms'"),
        ("n_iter: 1\nnames:\n\t- a", "line 3 is indented with a tab"),
        ("n_iter: 1\nset: [a]", "p.yml:2: under 'set:'"),
        (None, "p.yml: No such file"),
    ],
)
def test_a_mistake_is_named_with_its_line(ninja, text, expected):
    ninja.recipe(SHOW)
    if text:
        Path("p.yml").write_text(text)
    assert expected in ninja.fails("run", "--params", "p.yml", "r.py:show")


def test_sections_tools_own_names_and_steps_constants(ninja):
    ninja.recipe("""
        attrs = {"time_interval": ParamMeta(dtype="int")}
        pattern = ParamPattern(segments=[ParamSegment(regex="[A-Z]+"), ParamSegment(attrs=attrs)])
        t = sh('echo "$@"', {"column": "str", "params": ("str", "p")}, input_patterns=[pattern],
               meta={"column": {"nom_de_guerre": "input_ms.column"}})
        r = recipe().add_step("a", t, column="x").add_step("b", t, column="x")
    """)
    Path("p.yml").write_text("input_ms:\n  column: DATA\nG:\n  time-interval: 4")
    output = ninja("run", "--params", "p.yml", "r.py:t", "--params", "own")
    assert "[tool] --G.time_interval 4 DATA own" in output
    Path("p.yml").write_text("set:\n  b.column: file\n  '*': {column: 010}")
    output = ninja("run", "r.py:r", "--params", "p.yml", "--set", "b.column=option")
    assert "[a] 010 p" in output
    assert "[b] option p" in output


def test_accents_reach_the_tool_in_an_ascii_locale(ninja):
    ninja.recipe("""t = sh('echo "$1" >out', {"name": "str"})""")
    Path("p.yml").write_bytes("name: Zoë".encode())
    ascii_only = ["env", "LC_ALL=C", "PYTHONCOERCECLOCALE=0", "PYTHONUTF8=0"]
    ninja("run", "r.py:t", "--params", "p.yml", prefix=ascii_only)
    assert Path("out").read_bytes() == "Zoë\n".encode()
