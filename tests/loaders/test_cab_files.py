"""The scabha dialect: composition, parameters, policies, images."""

import os
from pathlib import Path

import pytest

from published import argv, cab, make, rehearse, write
from shinobi import Mutability, ProductFamily, Recipe, build_model, hookimpl
from shinobi.datasets import dataset_fields
from shinobi.exceptions import CabLoadError, ParameterError
from shinobi.loaders import cultcargo, yaml_cab
from shinobi.loaders.yaml_cab import CabLoadWarning, load_file, loads
from shinobi.plugins import manager


def inputs_of(loaded):
    return {name: field.default for name, field in loaded.inputs_model.model_fields.items()}


def test_cultcargo_is_the_same_module():
    assert cultcargo is yaml_cab


@pytest.mark.parametrize(
    "include",
    [
        "sub/a.yml",
        "sub/a",
        "(.)sub/a",
        "[sub/a.yml, 'nowhere.yml[optional]']",
        "(pkg.sub)a.yml",
        "(pkg)/sub/a.yml",
        "[{(pkg.sub): [a.yml]}]",
        "{sub: a}",
        "${self:dirname}/sub/a.yml",
    ],
)
def test_every_form_of_include(include):
    write("lib/sub/a.yml", "x: int = 1")
    write("lib/__init__.py", "raise SystemExit('imported')")
    path = write(
        "lib/c.yml", f"cabs:\n  c:\n    command: t\n    inputs:\n      _include: {include}"
    )
    assert inputs_of(load_file(path, package_roots={"pkg": Path("lib")})["c"]) == {"x": 1}


def test_a_plain_include_is_tried_in_the_working_directory_first():
    write("a.yml", "cabs: {c: {command: here}}")
    write("lib/a.yml", "cabs: {c: {command: beside}}")
    assert load_file(write("lib/plain.yml", "_include: a"))["c"].command == "here"
    assert load_file(write("lib/dot.yml", "_include: (.)a"))["c"].command == "beside"


def test_an_include_that_cannot_be_found_says_why():
    with pytest.raises(CabLoadError, match=r"c.yml:1: _include: there is no file 'gone'"):
        load_file(write("c.yml", "_include: gone"))
    with pytest.raises(CabLoadError, match=r"package_roots=\{'os'"):
        loads("_include: (os.path)a.yml")
    write("a.yml", "cabs: {}")
    with pytest.raises(CabLoadError, match="use load_file"):
        loads("_include: a.yml")


def test_precedence_order_and_scrubbing():
    write("post.yml", "last: {default: 9}")
    text = """
        lib:
          a: {one: {dtype: int, default: 1}, two: {dtype: int, default: 1}, tmp1: int, g: {x: int}}
          b: {_use: lib.deep, two: {default: 2}, g: {y: int}}
          deep: {three: {dtype: int, default: 3}}
          late: {own: {default: 5}}
        cabs:
          c:
            command: t
            inputs:
              own: {dtype: int, default: 4}
              tmp2: int
              last: {dtype: int, default: 8}
              one: {default: 7}
              _use: [lib.a, lib.b]
              _scrub: ["tmp?", g.x]
              _use_post: lib.late
              _include_post: post
    """
    assert list(inputs_of(load_file(write("c.yml", text))["c"]).items()) == [
        *{"one": 7, "two": 2, "g_y": None, "three": 3, "own": 5, "tmp2": None, "last": 9}.items()
    ]
    with pytest.raises(CabLoadError, match=r"c.yml:15: .*there is no 'g.z' to scrub"):
        load_file(write("c.yml", text.replace("g.x]", "g.z]")))


def test_references_are_expanded_within_a_file():
    text = r"""
        vars: {n: 4, tool: t}
        cabs:
          c:
            command: ${vars.tool}-${self:basename} \${HOME}
            inputs: {n: {dtype: int, default: "${vars.n}"}}
    """
    line = rehearse(load_file(write("c.yml", text))["c"])[0]
    assert line == ["t-c.yml", "${HOME}", "--n", "4"]
    with pytest.raises(CabLoadError, match=r"c.yml:5: default: unknown key 'm' in 'vars.m'"):
        load_file(write("c.yml", text.replace("vars.n}", "vars.m}")))


def test_a_cab_may_use_what_the_rest_of_its_library_defines():
    write("lib/a.yml", "vars: {image: {registry: r.org, version: '1.10'}}")
    path = write("lib/b.yml", "cabs: {c: {command: t, image: {_use: vars.image, name: n}}}")
    with pytest.raises(CabLoadError, match="unknown key 'vars'"):
        load_file(path)
    Path("lib/__init__.py").touch()
    assert load_file(path)["c"].image == "r.org/n:1.10"


def test_shorthand_sections_and_cab_defaults():
    c = cab("""
        defaults: {a: 2, s.b: x, s: {c: [3]}}
        inputs:
          a: int = 1 "some help"
          need: File * "a file"
          q: str = "two words" "help"
          l: List[float] = [1, 2]
          s: {b: , c: "List[int]"}
    """)
    assert c.field_meta["a"].info == "some help"
    assert c.inputs_model.model_fields["need"].is_required()
    make(["f"])
    expected = ["--a", "2", "--need", "f", "--q", "two words", "--l", "1.0,2.0"]
    assert argv(c, need="f") == [*expected, "--s.b", "x", "--s.c", "3"]
    with pytest.raises(CabLoadError, match=r"c.yml:4: .*did you mean 'size'"):
        cab("defaults: {sise: 1}\ninputs: {size: int}")


@pytest.mark.parametrize(
    ("dtype", "policies", "value", "expected"),
    [
        ("bool", "", True, "--a_b"),
        ("bool", "explicit_true: true", True, "--a_b True"),
        ("bool", "explicit_false: false", False, "--a_b False"),
        ("bool", "explicit_true: 1, explicit_false: 0", False, "--a_b 0"),
        ("bool", "explicit_true: yes", True, "--a_b yes"),
        ("bool", "key_value: true, prefix: ''", False, "a_b=False"),
        ("int", "skip: true", 1, ""),
        ("int", "prefix: +, replace: {_: .}", 1, "+a.b 1"),
        ("float", "format: '{0:.2f}Hz'", 2, "--a_b 2.00Hz"),
        ("str", "", 0, "--a_b 0"),
        ("str", "split: ' ', repeat: list", "briggs -0.5", "--a_b briggs -0.5"),
        ("List[int]", "repeat: repeat", [1, 2], "--a_b 1 --a_b 2"),
        ("List[int]", "repeat: list", [], "--a_b"),
        ("List[int]", "repeat: '[]'", [], "--a_b []"),
        ("List[int]", "repeat: ':', format: '<{0}>'", [1, 2], "--a_b <1>:<2>"),
        ("List[int]", "repeat: list, format_list: ['{1}', '{0}']", [1, 2], "--a_b 2 1"),
        ("int", "repeat: ',', format_list_scalar: ['{0}', '{0}']", 1, "--a_b 1,1"),
        ("list:int", "positional: true, repeat: repeat", [1, 2], "1 2"),
        ("Union[float, str]", "", "5", "--a_b 5.0"),
        ("Union[int, Tuple[str, float]]", "repeat: list", [1, 2], "--a_b 1 2.0"),
        ("Optional[List[File]]", "repeat: list", "./c.yml", "--a_b c.yml"),
    ],
)
def test_a_policy_works_on_the_cab_and_on_the_parameter(dtype, policies, value, expected):
    own = cab(f"inputs: {{a_b: {{dtype: '{dtype}', policies: {{{policies}}}}}}}")
    shared = cab(f"policies: {{{policies}}}\ninputs: {{a_b: '{dtype}'}}")
    assert argv(own, a_b=value) == argv(shared, a_b=value) == expected.split()


def test_the_order_of_a_command_line():
    c = cab(
        """
        args: [b c, "{current.x_y}"]
        policies: {replace: {_: "-"}, positional: true}
        outputs:
          out: {dtype: File, default: o, policies: {positional: false}}
          many: {dtype: "List[File]", default: [m]}
          derived: {dtype: File, implicit: d}
          told: {dtype: File, implicit: "{current.x_y}.t", policies: {skip: false}}
        inputs:
          x_y: int = 1
          n: {dtype: int, default: 2, nom_de_guerre: as_is, policies: {positional: false}}
          first: {default: h, policies: {positional_head: true}}
        """,
        command="tool 'a {a}'",
    )
    assert argv(c) == ["a {a}", "b c", "1", "h", "--as_is", "2", "--out", "o", "1", "1.t"]


def test_paths_are_normalised_and_must_exist_unless_said_otherwise(workspace):
    c = cab("inputs: {a: File, b: {dtype: File, must_exist: false}, u: URI}")
    make(["real", "../home"])
    os.symlink("real", "link")
    assert argv(c, a=workspace / "link", b="./-n", u="s3://b/k") == [
        *("--a", "real", "--b", "./-n", "--u", "s3://b/k")
    ]
    assert argv(c, a="~/home") == ["--a", str(workspace.parent / "home")]
    with pytest.raises(ParameterError, match="gone, which doesn't exist"):
        argv(c, a="gone")


@pytest.mark.parametrize(
    ("marks", "fails"),
    [
        ("required: false", False),
        ("must_exist: true", True),
        ("required: true", True),
        ("required: true, must_exist: false", False),
    ],
)
def test_an_output_that_must_exist(marks, fails):
    c = cab(f"outputs: {{o: {{dtype: File, {marks}}}}}")
    if fails:
        with pytest.raises(ParameterError, match="didn't make x"):
            rehearse(c, {"o": "x"})
    assert rehearse(c, {"o": "x"}, files=["x"] * fails)[1].o == Path("x")


def test_directories_are_made_for_outputs_and_an_output_directory_is_added_to():
    c = cab(
        """
        policies: {positional: true}
        outputs:
          file: File = a/b/f
          made: {dtype: Directory, default: m, mkdir: true}
          store: {dtype: Directory, implicit: "{current.file}.store"}
        """,
        command="""sh -c 'touch $0 $1/x; mkdir -p $0.store; ls $0.store; touch $0.store/1'""",
    )
    assert (c().stdout, c.model_copy(update={"name": "later"})().stdout) == ("", "1\n")
    assert Path("a/b/f").is_file() and Path("m/x").is_file()


def test_a_named_output_may_be_one_of_the_inputs():
    c = cab(
        "policies: {positional: true}\ninputs: {a: File}\n"
        "outputs: {b: {dtype: File, policies: {format: '-o{0}'}}}",
        "sort",
    )
    write("f", "2\n1\n")
    assert c(a="f", b="f").success
    assert Path("f").read_text() == "1\n2\n"


def test_choices_limit_a_value_or_each_item():
    c = cab("""
        inputs:
          n: {dtype: int, choices: [1, 2]}
          pol: {dtype: "Union[str, List[str]]", element_choices: [I, Q]}
    """)
    assert argv(c, n="2", pol="I") == ["--n", "2", "--pol", "I"]
    assert argv(c, pol=["I", "Q"]) == ["--pol", "I,Q"]
    for bad in ({"n": 3}, {"pol": "V"}, {"pol": ["I", "V"]}):
        with pytest.raises(ParameterError, match="should be"):
            argv(c, **bad)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("ubuntu", "ubuntu"),
        ("KEY", "r.org/k:1"),
        ("{name: n}", "n:latest"),
        ("{registry: r.org, name: n, version: 1.10}", "r.org/n:1.10"),
        ("{registry: LOCAL, name: n, version: v}", "n:v"),
        ("{path: /images/n.sif}", "/images/n.sif"),
    ],
)
def test_images(image, expected):
    text = f"cabs: {{c: {{command: t, image: {image}}}}}"
    assert loads(text, images={"KEY": "r.org/k:1"})["c"].image == expected


def test_a_runtime_gets_the_cabs_settings_for_it():
    from shinobi.builtin.native import NativeRuntime

    jobs = []

    class Watching(NativeRuntime):
        name = "singular"

        def wrap(self, job):
            jobs.append(job)
            return job

    class Plugin:
        @hookimpl
        def shinobi_backends(self):
            return [Watching]

    c = loads("""
        lib: {cache: ~/cache}
        cabs:
          c:
            command: printenv A
            management: {environment: {A: 010}}
            backend:
              select: singular
              singular:
                env: {N: 1}
                bind_dirs: {c: {host: =config.lib.cache, target: /c, mkdir: true}, /run: }
    """)["c"]
    manager().register(plugin := Plugin())
    try:
        assert c().stdout == "010\n"
    finally:
        manager().unregister(plugin)
    assert jobs[0].settings["singular"] == {
        "env": {"N": "1"},
        "bind_dirs": {
            "c": {"host": "~/cache", "target": "/c", "mode": "rw", "mkdir": True},
            "/run": {"host": "/run", "target": "/run", "mode": "rw"},
        },
    }


NATIVE = """
    cache: false
    harvest: ["{stem}-*"]
    policies: {key_value: true, prefix: ""}
    dataset_accesses: [{field: data_ms, mode: read, exclusive: true, columns: {read: [DATA]}}]
    input_patterns: [{segments: [{regex: .+}, {attrs: {n: {dtype: int}, free: {}}}]}]
    inputs:
      data.ms: {dtype: MS, mutable: true}
      stem: {write_path: true, string_pattern: ^(?!-), min_length: 2, nullable: false, default: ab}
      on: bool = true
      tags: {dtype: "List[str]", max_length: 2}
    outputs:
      image: {dtype: FITSImage, implicit: "{stem}-image.fits"}
"""


def test_a_cab_with_shinobis_own_keys_follows_shinobis_defaults():
    c = cab(NATIVE)
    assert (c.cache, c.harvest, c.dataset_accesses[0].exclusive) == (False, ["{stem}-*"], True)
    assert c.input_mutability == {"data_ms": Mutability.MUTABLE}
    assert (c.match_pattern("G.n").dtype, c.field_meta["stem"].dtype) == ("int", None)
    line, result = rehearse(c, {"G.n": "3"})
    assert line == ["tool", "stem=ab", "on=true", "G.n=3"]
    assert result.outputs.image == Path("ab-image.fits")
    for bad in [{"stem": s} for s in ("-x", "x", None)] + [{"tags": [*"abc"]}, {"tags": ["a,b"]}]:
        with pytest.raises(ParameterError, match=next(iter(bad))):
            argv(c, **bad)


def test_strict_datasets_and_families_load():
    c = cab("""
        inputs: {ms: "List[MSv2] *", n: int}
        outputs:
          images:
            dtype: ProductFamily[FITSImage]
            family:
              coordinates: {t: int}
              rules: [{path: "{t}.fits", axes: {t: {count_input: n}}, when: {n: [1, 2]}}]
    """)
    assert list(dataset_fields(c.inputs_model)) == ["ms[]"]
    assert c.outputs_model.model_fields["images"].annotation == ProductFamily[Path] | None
    assert c.families()["images"].rules[0].when == {"n": (1, 2)}


@pytest.mark.parametrize("more", ["choices: [a]", "dtype: 'Union[MSv2, str]'", "dtype: MSv4"])
def test_a_strict_dataset_is_one_path_or_a_list(more):
    dtype = "" if "dtype" in more else "dtype: MSv2, "
    with pytest.raises(CabLoadError, match=r"c.yml:4: cabs.c.inputs.ms"):
        cab(f"inputs: {{ms: {{{dtype}{more}}}}}")


def test_an_unknown_dynamic_schema_is_not_imported():
    write("evil.py", "open('imported', 'w')")
    with pytest.warns(CabLoadWarning, match="evil.make is never run"):
        c = cab("dynamic_schema: evil.make\ninputs: {a: int}")
    assert list(inputs_of(c)) == ["a"]
    assert not Path("imported").exists()


STAND_IN = """
    cab:
      dynamic_inputs: {for_each: bands, inputs: {gain: float = 1, label: str}}
      output_patterns: [{segments: [{attrs: {plot: {}}}, {regex: .+}]}]
      dynamic_outputs:
        for_each: {band: =current.bands}
        name: plot.{each.band}
        implicit: "{each.band}.png"
        must_exist: true
"""


def test_a_plugin_can_stand_in_for_a_dynamic_schema():
    class Plugin:
        @hookimpl
        def shinobi_dynamic_schemas(self):
            return {"my.schema": write("stand-in.yml", STAND_IN)}

    manager().register(plugin := Plugin())
    try:
        c = cab("dynamic_schema: my.schema\ninputs: {bands: 'List[str]'}")
    finally:
        manager().unregister(plugin)
    with pytest.raises(ParameterError, match=r"didn't make L\.png"):
        rehearse(c, {"bands": ["L"]})
    line, result = rehearse(c, {"bands": ["S", "L"], "L.gain": 2}, files=["S.png", "L.png"])
    assert line[1:] == ["--bands", "S,L", "--S.gain", "1.0", "--L.gain", "2.0"]
    assert dict(result.outputs) == {"plot.S": Path("S.png"), "plot.L": Path("L.png")}
    with pytest.raises(ParameterError, match="unknown term 'X'"):
        argv(c, bands=["L"], **{"X.gain": 2})

    nothing = build_model("Nothing", {})
    recipe = Recipe(name="r", inputs_model=nothing, outputs_model=nothing)
    recipe.add_step("a", c, bands=["L"])
    recipe.add_step("b", cab("inputs: {f: File}"), f=recipe.outputs.a("plot.S"))
    with pytest.raises(ParameterError, match=r"has no 'plot.S', but plot.L"):
        argv(recipe)
