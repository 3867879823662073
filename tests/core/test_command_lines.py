"""From typed values to the words that a tool gets."""

from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from kit import model, sh
from shinobi import Cab, ParamMeta, ParamPattern, ParamSegment, Policies, build_model
from shinobi.exceptions import ParameterError, UnsupportedFlavourError
from shinobi.policies import build_argv
from shinobi.steps.schema import declared_output_dirs, mutated_path_fields, path_fields


def cab(inputs, policies=None, **options):
    return Cab(
        name="t",
        command="tool",
        inputs_model=model(**inputs),
        outputs_model=model(),
        policies=Policies(**(policies or {})),
        **options,
    )


@pytest.mark.parametrize(
    ("policies", "value", "expected"),
    [
        ({}, 3, "--my_x 3"),
        ({}, None, ""),
        ({}, True, "--my_x"),
        ({}, False, ""),
        ({}, [1, 2], "--my_x 1,2"),
        ({"prefix": "-", "replace": {"_": "-"}}, 0, "-my-x 0"),
        ({"list_sep": ":"}, [1, 2], "--my_x 1:2"),
        ({"repeat_list": True}, [1, 2], "--my_x 1 --my_x 2"),
        ({"repeat": "list"}, [1, 2], "--my_x 1 2"),
        ({"key_value": True, "prefix": "", "repeat": "[]"}, [1, 2], "my_x=[1,2]"),
        ({"key_value": True, "prefix": ""}, False, "my_x=false"),
        ({"explicit_true": True, "true_token": "yes"}, True, "--my_x yes"),
        ({"explicit_false": True}, False, "--my_x false"),
    ],
)
def test_policies(policies, value, expected):
    assert build_argv(cab({"my_x": "Any"}, policies), {"my_x": value})[1:] == expected.split()


def test_positionals_other_names_and_implicit_values():
    meta = {
        "ms": ParamMeta(positional=True),
        "parset": ParamMeta(positional_head=True),
        "size": ParamMeta(repeat_as_tokens=True, nom_de_guerre="npix"),
        "mode": ParamMeta(implicit="fast"),
    }
    tool = cab(dict.fromkeys(meta, "Any"), field_meta=meta)
    argv = build_argv(tool, {"ms": "a.ms", "parset": "p", "size": [1, 2]})
    assert argv == ["tool", "p", "--npix", "1", "2", "--mode", "fast", "a.ms"]


def test_dynamic_names_are_checked_and_passed_on():
    attrs = {"type": ParamMeta(dtype="str"), "interval": ParamMeta(dtype="int")}
    pattern = ParamPattern(segments=[ParamSegment(regex=r"\w+"), ParamSegment(attrs=attrs)])
    tool = sh('echo "$@"', input_patterns=[pattern])
    assert (
        tool(**{"G.type": "phase", "K.interval": "4"}).stdout == "--G.type phase --K.interval 4\n"
    )
    with pytest.raises(ParameterError, match=r"did you mean 'G\.type'"):
        tool(**{"G.tpye": "phase"})
    with pytest.raises(ParameterError, match="valid integer"):
        tool(**{"G.interval": "long"})


def test_code_has_no_command_line():
    with pytest.raises(UnsupportedFlavourError):
        build_argv(cab({}, flavour="python-code"), {})


def test_a_path_that_begins_with_a_dash_stays_a_path():
    Path("-n").write_text("text\n")
    assert sh('cat "$1"', {"path": "File"})(path="./-n").stdout == "text\n"


def test_a_list_item_that_holds_the_separator_is_refused():
    with pytest.raises(ParameterError, match="'b,c' holds ','"):
        sh("touch ran", {"fields": "List[str]"})(fields=["a", "b,c"])
    assert not Path("ran").exists()


def test_brackets_in_a_name_are_not_a_glob():
    Path("img1.fits").touch()
    meta = {"image": {"implicit": "{prefix}.fits"}}
    with pytest.raises(ParameterError, match="didn't make"):
        sh("true", {"prefix": "str"}, {"image": "File"}, meta=meta)(prefix="img[1]")
    result = sh('touch "$1.fits"', {"prefix": "str"}, {"image": "File"}, meta=meta)(prefix="img[1]")
    assert result.outputs.image == Path("img[1].fits")


@settings(max_examples=40)
@given(st.text(" '\"$`\\;*?{}[]~\n!#&é-a(", max_size=12))
def test_any_text_arrives_as_given(text):
    assert sh('printf %s "$1"', {"text": "str"})(text=text).stdout == text


def test_outputs_come_from_wranglers_then_inputs_then_templates_then_defaults():
    outputs = dict.fromkeys("abc", ("str", "default")) | {"d": ("str", "default"), "stdout": "str"}
    tool = sh(
        "echo a=wrangled",
        {"a": "str", "b": "str"},
        outputs,
        meta={"c": {"implicit": "{b}!"}},
        wranglers={r"a=(?P<a>\w+)": ["PARSE_OUTPUT:a:str"]},
    )
    assert list(dict(tool(a="given", b="given").outputs).values()) == [
        *("wrangled", "given", "given!", "default", "a=wrangled\n")
    ]


def test_build_model():
    fields = {
        "files": ("List[File]", True, None),
        "size": ("Union[int, Tuple[int, int]]", False, 3),
        "mode": ("str", False, None),
    }
    built = build_model("M", fields, choices={"mode": ["a", "b"]})
    assert dict(built(files=["x"], size=("1", "2"))) == {
        "files": [Path("x")],
        "size": (1, 2),
        "mode": None,
    }
    assert path_fields(built) == {"files"}
    with pytest.raises(ValueError, match="'a' or 'b'"):
        built(files=[], mode="c")
    with pytest.raises(ValueError, match="did you mean 'File'"):
        build_model("M", {"x": ("Flie", True, None)})


def test_what_a_cab_declares_of_its_paths():
    tool = sh(
        "true",
        {"ms": "MS", "sky": "File", "prefix": "str"},
        {"ms": "MS", "image": "File"},
        meta={"image": {"implicit": "{prefix}-image.fits"}},
        scratch=["tmp/*"],
    )
    assert mutated_path_fields(tool) == {"ms"}
    directories = declared_output_dirs(tool, {"ms": Path("a.ms"), "prefix": "out/x"})
    assert [path for path, _ in directories] == [Path("out"), Path("tmp")]
