"""Files as people write and save them: cabs, worker schemas and classic cabs."""

import json
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from published import argv, cab, make, write
from shinobi.exceptions import (
    CabLoadError,
    ConfigLoadError,
    ParameterError,
    UnsupportedFlavourError,
)
from shinobi.loaders import stimela_classic
from shinobi.loaders.worker_schema import load_worker_schema
from shinobi.loaders.yaml_cab import CabLoadWarning, load_file
from shinobi.policies import build_argv
from shinobi.steps.schema import readonly_path_fields

HEADS = {"cab": "cabs:\n c:\n  command: t\n  inputs:\n", "worker": "name: w\n\n\ninputs:\n"}


class Kind:
    """A file whose parameters begin on line 5."""

    def __init__(self, name):
        self.name = name
        self.error = CabLoadError if name == "cab" else ConfigLoadError

    def text(self, *lines):
        return HEADS[self.name] + "".join(f"    {line}\n" for line in lines)

    def load(self, path):
        return load_file(path)["c"] if self.name == "cab" else load_worker_schema(path)

    def model(self, *lines):
        return self.load(write("f.yml", self.text(*lines))).inputs_model


@pytest.fixture(params=HEADS)
def kind(request):
    return Kind(request.param)


@pytest.mark.parametrize(
    ("dtype", "typed", "expected"),
    [
        *(("str", text, text) for text in ("12:30:00", "010", "no", "1.10", "2024-01-02", "true")),
        ("float", "1e-6", 1e-6),
        ("int", "010", 10),
        ("bool", "no", False),
        ("List[str]", "[on, 010]", ["on", "010"]),
        ("Any", "[010, 10, 1e3, no, true]", ["010", 10, 1000.0, "no", True]),
    ],
)
def test_the_dtype_decides(kind, dtype, typed, expected):
    value = kind.model("x:", f"  dtype: {dtype}", f"  default: {typed}")().x
    assert repr(value) == repr(expected)


def test_choices_are_of_the_dtype_too(kind):
    assert kind.model("x: {dtype: str, choices: [no, 010]}")(x="010").x == "010"


def test_a_byte_order_mark_and_crlf_change_nothing(kind):
    text = kind.text("x:", "  dtype: str", "  default: |", "    two", "    linés")
    Path("f.yml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert kind.load("f.yml").inputs_model().x == "two\nlinés\n"


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ("dtype: str", "the key 'dtype' is given twice, first at f.yml:6"),
        ("defualt: 3", "inputs.x.defualt: unknown key 'defualt'; did you mean 'default'"),
        ("polices: {repeat: list}", "did you mean 'policies'"),
        ("default: three", "inputs.x.default: expected a whole number, not 'three'"),
        ("required: maybe", "inputs.x.required: expected true or false"),
        ("choices: [1, a]", r"inputs.x.choices\[1\]: expected a whole number"),
    ],
)
def test_a_mistake_is_reported_with_file_line_and_key(kind, second, problem):
    with pytest.raises(kind.error, match=rf"^f.yml:7: .*{problem}"):
        kind.model("x:", "  dtype: int", f"  {second}")


@pytest.mark.parametrize("written", ["x: {dtype: Flie}", "x: Flie", "x: {y: 'List[Flie]'}"])
def test_an_unknown_dtype(kind, written):
    with pytest.raises(kind.error, match=r"^f.yml:5: .*inputs.x.*'Flie'; did you mean 'File'"):
        kind.model(written)


@pytest.mark.parametrize(
    ("line", "cause"), [("\tdtype: int", "tab"), ("  dtype:\xa0int", "no-break"), ("```", "fence")]
)
def test_a_slip_that_is_hard_to_see_is_named(kind, line, cause):
    with pytest.raises(kind.error, match=f"line 6 .*{cause}"):
        kind.model("x:", line, "  default: 1")


def test_a_key_of_another_program_is_only_a_warning(kind):
    with pytest.warns(CabLoadWarning, match=r"f.yml:5: .*inputs.x.example"):
        assert kind.model("x: {dtype: int, default: 1, example: 3}")().x == 1


@pytest.mark.parametrize(
    "bad",
    [
        "{command: t, command: u}",
        "{command: t, inputs: {x: Flie}}",
        "{comand: t}",
        "{info: no command}",
        "{command: t, _use: nowhere}",
        "{command: t, _use: cabs.bad}",
        "{command: t, inputs: {_include: gone}}",
        "{command: '${nowhere}'}",
        "{command: t, policies: {prefx: '-'}}",
        "{command: t, management: {wranglers: {'(': ERROR}}}",
        "{command: t, inputs: {a.b: int, a-b: int}}",
        "{command: t, dataset_accesses: [{field: x, mode: raed}]}",
        "[a, list]",
    ],
)
def test_one_bad_cab_does_not_lose_the_rest(bad):
    with pytest.warns(CabLoadWarning, match=r"^f.yml:2: .*left out"):
        cabs = load_file(write("f.yml", f"cabs:\n  bad: {bad}\n  good: {{command: t}}"))
    assert list(cabs) == ["good"]
    with pytest.raises(CabLoadError, match=r"^f.yml:2: "):
        load_file(write("f.yml", f"cabs:\n  bad: {bad}"))


NAMES = ["dtype", "default", "info", "model_config", "policies", "class", "copy"]


def test_a_parameter_may_have_any_name():
    lines = [f"{name}: {{dtype: int, default: {n}}}" for n, name in enumerate(NAMES)]
    c = cab("inputs:\n" + "".join(f"  {line}\n" for line in lines))
    assert argv(c) == [word for n, name in enumerate(NAMES) for word in (f"--{name}", str(n))]
    nested = cab("inputs: {s: {dtype: {default: a}, default: {dtype: int, default: 1}}}")
    assert argv(nested) == ["--s.dtype", "a", "--s.default", "1"]
    worker = Kind("worker").model("group:", *(f"  {line}" for line in lines))
    assert [*worker(group={"model_config": 9}).group.model_dump().values()] == [0, 1, 2, 9, 4, 5, 6]


def test_cycles_are_refused_by_name(kind):
    write("a.yml", "_include: b.yml")
    write("b.yml", "_include: a.yml")
    with pytest.raises(kind.error, match=r"a.yml -> \S*b.yml -> \S*a.yml"):
        kind.model("_include: a.yml")
    with pytest.raises(kind.error, match=r"lib.b -> lib.a -> lib.b"):
        kind.load(write("f.yml", kind.text("x: int") + "lib: {a: {_use: lib.b}, b: {_use: lib.a}}"))


def doubling(first, template):
    return "\n".join([first, *(template.format(n=n, m=n - 1) for n in range(1, 30))])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (doubling("a0: &a0 [x]", "a{n}: &a{n} [*a{m}, *a{m}]"), "1,000,000 values"),
        (
            doubling("a0: {x: 1}", "a{n}: {{l: {{_use: a{m}}}, r: {{_use: a{m}}}}}"),
            "100,000 values",
        ),
        (doubling("a0: " + "x" * 999, "a{n}: ${{a{m}}}${{a{m}}}"), "100,000 values"),
        ("a: " + "[" * 99 + "]" * 99, "64 levels"),
        ("".join(f"a{n}: {{_use: a{n + 1}}}\n" for n in range(2000)), "64 levels"),
        ("#" * (9 << 20), "8 MiB"),
    ],
    ids=["aliases", "uses", "references", "nesting", "chain", "size"],
)
def test_a_file_past_a_limit_is_refused(text, problem):
    with pytest.raises(CabLoadError, match=rf"^f.yml.*{problem}"):
        load_file(write("f.yml", text))


def test_an_include_bomb_is_refused():
    for n in range(25):
        write(
            f"{n}.yml",
            f"l: {{_include: '{n + 1}.yml[optional]'}}\nr: {{_include: '{n + 1}[optional]'}}",
        )
    with pytest.raises(CabLoadError, match="100,000 values"):
        load_file("0.yml")


WORKER = """
    _include: (pipeline)base.yml
    name: cal
    info: Calibrates.
    inputs:
      _use: [libs.base]
      rewind-flags:
        info: A group.
        mode: {dtype: str, choices: [reset, keep], default: keep}
      report: {dtype: File, required: true, implicit: "{current.x}.json"}
      chains:
        _each: {solint: {dtype: str, required: true}, order: {dtype: "List[int]"}}
        _key_pattern: ^[a-z]+$
        default: {primary: {solint: 010, order: [1]}}
    outputs:
      table: {dtype: File}
"""


def worker(text=WORKER):
    write("p/base.yml", "libs: {base: {raw: {dtype: Directory, writable: false, required: true}}}")
    return load_worker_schema(write("w.yml", text), package_roots={"pipeline": Path("p")})


def test_a_worker_schema():
    schema = worker()
    model = schema.inputs_model
    assert (schema.name, schema.info, [*schema.outputs_model.model_fields]) == (
        *("cal", "Calibrates.", ["table"]),
    )
    assert readonly_path_fields(model) == {"raw"}
    first, second = model(raw="d"), model(**{"raw": "d", "rewind-flags": {"mode": "reset"}})
    assert (first.rewind_flags.mode, second.rewind_flags.mode) == ("keep", "reset")
    first.chains["primary"].order.append(2)
    assert second.chains["primary"].model_dump() == {"solint": "010", "order": [1]}
    for bad in ({"chains": {"A": {"solint": "1"}}}, {"chains": {"a": {}}}, {"raw": None}):
        with pytest.raises(ValidationError):
            model(**{"raw": "d"} | bad)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("name: cal", "", "name: this key is required"),
        ("_key_pattern", "_key_patern", "w.yml:12: .*did you mean '_key_pattern'"),
        ("{primary:", "{P1:", "w.yml:13: .*must match"),
        ("solint: 010", "solit: 1", "w.yml:13: .*did you mean 'solint'"),
        ("(pipeline)", "(other)", "package_roots"),
        ("outputs:", "outptus:", "did you mean 'outputs'"),
    ],
)
def test_a_bad_worker_schema(old, new, problem):
    with pytest.raises(ConfigLoadError, match=problem):
        worker(WORKER.replace(old, new))


CLASSIC = {
    "task": "imager",
    "base": "stimela/imager",
    "binary": "image",
    "prefix": "-",
    "parameters": [
        {"name": "msname", "dtype": "file", "io": "msfile", "required": True, "mapping": "vis"},
        {"name": "n-pix", "dtype": ["str", "int"], "default": 5},
        {"name": "mode", "dtype": "str", "choices": ["a", "b"], "info": "How \N{TELESCOPE}"},
        {"name": "range", "dtype": "list:int", "delimiter": " "},
        {"name": "out", "dtype": "file", "io": "output", "positional": True},
    ],
}


def test_a_classic_cab():
    text = json.dumps(CLASSIC, indent="\t")
    Path("p.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    c = stimela_classic.load_file("p.json")
    assert (c.name, c.image, c.flavour) == ("imager", "stimela/imager", "binary")
    assert c.field_meta["mode"].info == "How \N{TELESCOPE} (choices: a, b)"
    assert [c.inputs_model(msname="m", n_pix=v).n_pix for v in (5, "5")] == [5, "5"]
    make(dirs=["a.ms"])
    assert argv(c, msname="a.ms", range=[1, 2], out="o") == [
        *("-vis", "a.ms", "-n-pix", "5", "-range", "1", "2", "o")
    ]
    with pytest.raises(ValidationError):
        c.inputs_model(msname="m", mode="c")
    assert stimela_classic.loads(text.replace("stimela/imager", "x/casa")).flavour == "casa-task"


def test_mistakes_in_a_classic_cab():
    text = json.dumps(CLASSIC, indent=1)
    with pytest.raises(CabLoadError, match=r"<text>:9: parameters.msname.dtype: .*'File'"):
        stimela_classic.loads(text.replace('"file"', '"Flie"', 1).replace("msfile", "input"))
    with pytest.raises(CabLoadError, match=r"<text>:4: the key 'base' is given twice"):
        stimela_classic.loads(text.replace('"binary"', '"base"'))
    with pytest.raises(CabLoadError, match=r"<text>:\d+: "):
        stimela_classic.loads(text[:-20])
    with pytest.warns(CabLoadWarning, match=r"<text>:20: .*did you mean 'default'"):
        stimela_classic.loads(text.replace("default", "defualt"))


FULL = """
    lib: {common: {n: int = 1}, host: h}
    cabs:
      c:
        command: t
        args: [a]
        flavour: {kind: binary}
        image: {registry: r, name: n, version: v}
        defaults: {n: 2}
        policies: {replace: {_: "-"}, explicit_true: 1, format_list: ["{0}"]}
        backend:
          select: [native]
          singularity: {env: {A: b}, bind_dirs: {d: {host: =config.lib.host}}}
        management: {environment: {A: b}, wranglers: {"(?P<w>.)": ["PARSE_OUTPUT:w:int"]}}
        dataset_accesses: [{field: ms, mode: read}]
        input_patterns: [{separator: "-", segments: [{regex: .+}, {attrs: {a: {dtype: int}}}]}]
        output_patterns: [{segments: [{attrs: {p: {}}}]}]
        dynamic_inputs: {for_each: terms, inputs: {g: int = 1}}
        dynamic_outputs: {for_each: {x: [1]}, name: p, implicit: f, must_exist: false}
        inputs:
          _use: lib.common
          _scrub: ["x*"]
          _include: ["gone[optional]"]
          ms: {dtype: MS, must_exist: false, policies: {positional: true}, abbreviation: m}
          terms: {dtype: "List[str]", default: [G], element_choices: [G], max_length: 3}
          s: {default: a, string_pattern: a, nullable: false, nom_de_guerre: t}
        outputs:
          w: int
          o: {dtype: File, implicit: "{current.n}", path_policies: {mkdir_parent: true}}
"""
JUNK = [None, "", "x y", "=", "{", -1, True, [], [[None]], ["a", {"b": 1}], {}, {"a": {"b": []}}]


def with_one_junk_value(value):
    yield from JUNK
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: junk} for junk in with_one_junk_value(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], j, *value[index + 1 :]] for j in with_one_junk_value(item))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("sample", "load"),
    [
        (
            FULL,
            lambda path: [build_argv(c, dict(c.inputs_model())) for c in load_file(path).values()],
        ),
        (
            WORKER.replace("(pipeline)", ""),
            lambda p: load_worker_schema(p).inputs_model.model_rebuild(),
        ),
        (
            json.dumps(CLASSIC, ensure_ascii=False),
            lambda p: stimela_classic.load_file(p).inputs_model.model_rebuild(),
        ),
    ],
    ids=["cab", "worker", "classic"],
)
def test_a_value_of_the_wrong_shape_anywhere_loads_or_gives_our_error(sample, load):
    write("base.yml", "libs: {base: {}}")
    load(write("f.yml", sample))
    refusals = []
    for document in with_one_junk_value(yaml.safe_load(sample)):
        try:
            load(write("f.yml", json.dumps(document)))
        except (CabLoadError, ConfigLoadError) as error:
            refusals.append(str(error))
        except (ParameterError, UnsupportedFlavourError, ValidationError):
            pass  # It loaded, and then the inputs didn't suit it.
    assert len(refusals) > 100
    assert [each for each in refusals if not each.startswith("f.yml")] == []
