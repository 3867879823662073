"""Plugins as a third party would install them: a module, and an entry point."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from kit import recipe, sh
from shinobi import __version__
from shinobi.backends import get_backend, registered_backend_names
from shinobi.hooks import Hooks
from shinobi.results import BackendRun
from shinobi.steps.dispatch import register_step_backend

MANUAL = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
HOOK = "from shinobi.hooks import LazyCommand, hookimpl\n@hookimpl\ndef"
CUBES = """
from shinobi.exceptions import DatasetAccessError
from shinobi.lifecycle import Contracts

class Cubes(Contracts):
    def accesses(self, scope, values):
        return []

    def review(self, tasks, rewound):
        raise DatasetAccessError(f"{tasks[0].inputs.values['cube']} is flat")

    resources = require_backend = backend_plan = watch = lambda *_: None

CONTRACTS = Cubes()
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{os.environ['PYTHONPATH']}")

    def install(name, source, needs="shinobi-core"):
        info = site / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: {needs}\n"
        (info / "METADATA").write_text(metadata)
        (info / "entry_points.txt").write_text(f"[shinobi]\n{name} = {name}\n")
        (site / f"{name}.py").write_text(textwrap.dedent(source))

    return install


@pytest.fixture
def manuals_plugin(install):
    install("my_plugin", "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)))


@pytest.mark.parametrize("hook", [name for name in vars(Hooks) if name.startswith("shinobi_")])
def test_a_hook_has_a_section_with_an_example_and_a_test(hook):
    section = MANUAL.partition(f"\n## `{hook}`\n")[2].partition("\n## ")[0]
    assert f"def {hook}(" in section
    assert f"test_{hook}" in globals()


def test_shinobi_backends(ninja, manuals_plugin):
    ninja.recipe("t = sh('echo niceness $(nice)', outputs={'stdout': 'str'})")
    assert f"niceness {min(os.nice(0) + 10, 19)}" in ninja("--backend", "polite", "run", "r.py:t")
    assert f"niceness {os.nice(0)}" in ninja("--backend", "blocking", "run", "r.py:t")
    assert re.search(r"my_plugin \(my_plugin 1.0\)\n(  .*\n)*  backends: polite", ninja("plugins"))


def test_shinobi_sites(manuals_plugin, tmp_path, monkeypatch):
    for name, script in {"qselect": "cat $2", "qdel": 'echo "$@" > deleted; : > abc'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    Path("abc").write_text("1.pbs\n2.pbs\n")
    address = {"site": "pbs", "token": "abc"}
    code = f"from shinobi.backends.sites import site_at; site_at({address}).end_all()"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert Path("deleted").read_text() == "1.pbs 2.pbs\n"


def test_shinobi_wranglers(ninja, manuals_plugin):
    ninja.recipe(
        "t = sh('echo bad; echo bad', {}, {'bad': 'int'}, wranglers={'bad': ['COUNT:bad']})"
    )
    assert "bad = 2" in ninja("run", "r.py:t")


def test_shinobi_flavours(ninja, manuals_plugin):
    ninja.recipe("""t = Cab(name="t", flavour="shell", command="echo $((n * 2))",
                            inputs_model=model(n="int"), outputs_model=model())""")
    assert "[t] 42" in ninja("run", "r.py:t", "--n", 21)


def test_shinobi_loaders(ninja, manuals_plugin):
    Path("greet.sh").write_text("echo hello | tr a-z A-Z")
    assert "[greet] HELLO" in ninja("run", "greet.sh")


def test_shinobi_dynamic_schemas(ninja, manuals_plugin, tmp_path):
    (tmp_path / "site/my_tool.yml").write_text("cab: {inputs: {gain: int}}")
    Path("c.yml").write_text("cabs: {c: {command: echo, dynamic_schema: my_tool.make_schema}}")
    assert "[c] --gain 3" in ninja("run", "c.yml", "--gain", 3)


def test_shinobi_commands(ninja, manuals_plugin):
    assert ninja("hello") == "Hello\n"
    assert "Say hello." in ninja("--help")


def test_shinobi_settings(ninja, manuals_plugin, monkeypatch):
    Path("c.yml").write_text("mail: {to: me}")
    assert re.search(r"mail.to +me", ninja("--config", "c.yml", "config", "show"))
    Path("c.yml").write_text("mail: {to: [me]}")
    assert "c.yml:1: mail.to: input should be" in ninja.fails("--config", "c.yml", "version")
    monkeypatch.setenv("SHINOBI_MAIL__TOO", "me")
    assert "did you mean 'SHINOBI_MAIL__TO'" in ninja.fails("config", "show")


def test_shinobi_event(ninja, manuals_plugin):
    ninja.recipe("t = sh('true')")
    ninja("run", "r.py:t")
    assert Path("times.tsv").read_text().startswith("tool\t")


def test_shinobi_dataset_lifecycle(ninja, manuals_plugin):
    Path("x.cube").mkdir()
    Path("x.cube.index").write_text("before")
    ninja.recipe("t = changes('echo after > $1.index; exit 1')")
    ninja.fails("run", "r.py:t", "--ms", "x.cube")
    assert Path("x.cube.index").read_text() == "before"


def test_shinobi_dataset_contracts(ninja, manuals_plugin, tmp_path):
    (tmp_path / "site/my_plugin_cubes.py").write_text(CUBES)
    ninja.recipe("""
        from typing import Annotated
        from shinobi.datasets import DatasetKind, DatasetType

        @pystep()
        def t(cube: Annotated[Path, DatasetType(DatasetKind.CASA_TABLE, "cube/v1")]) -> None:
            Path("ran").touch()
    """)
    Path("x.cube").mkdir()
    assert "x.cube is flat" in ninja.fails("run", "r.py:t", "--cube", "x.cube")
    assert not Path("ran").exists()


def test_a_broken_plugin_is_reported_and_the_rest_load(ninja, install, manuals_plugin):
    install("broken", "import no_such_module")
    install("misspelt", "from shinobi import hookimpl\n@hookimpl\ndef shinobi_event(evnt): pass")
    install("typo", "from shinobi import hookimpl\n@hookimpl\ndef shinobi_backend(): pass")
    install("quitter", "raise SystemExit('no licence server')")
    listed = {each["name"]: each for each in json.loads(ninja("plugins", "--json", stderr=None))}
    assert "did you mean 'shinobi_backends'" in listed["typo"]["problem"]
    assert listed["quitter"]["problem"] == "SystemExit: no licence server"
    assert listed["my_plugin"]["adds"]["commands"] == ["hello"]
    output = ninja.fails("hello", code=0)
    assert "'broken' failed to load: ModuleNotFoundError" in output
    assert "'misspelt' failed to load" in output
    assert output.endswith("Hello\n")


def test_a_listener_that_fails_does_not_stop_the_run(ninja, install):
    install("bad", "from shinobi import hookimpl\n@hookimpl\ndef shinobi_event(event): 1 / 0")
    ninja.recipe("t = sh('echo hello')")
    output = ninja.fails("run", "r.py:t", code=0)
    assert output.count("division by zero") == 1
    assert "[tool] hello" in output


def test_two_plugins_may_not_offer_one_name(ninja, install):
    install("rival", f"{HOOK} shinobi_commands(): return {{'run': LazyCommand('a:b', '')}}")
    both = f"'commands' (shinobi-core {__version__}) and 'rival' (rival 1.0) both offer 'run'"
    assert both in ninja.fails("--help")


@pytest.mark.parametrize(
    ("hook", "fault"),
    [
        ("shinobi_wranglers(): import absent", "No module named 'absent'"),
        ("shinobi_backends(): return {'x': 'absent:X'}", "absent:X can't be loaded"),
        ("shinobi_backends(): return {'x': 3}", "must give 'x' as a type"),
        ("shinobi_commands(): return {'x': LazyCommand('os:x', '')}", "os:x can't be loaded"),
        ("shinobi_commands(): return {'x': print}", "must give 'x' as a LazyCommand"),
        ("shinobi_loaders(): return {'.yml': print}", "both offer '.yml'"),
    ],
)
def test_the_doctor_finds_a_fault_that_other_commands_can_do_without(ninja, install, hook, fault):
    install("faulty", f"{HOOK} {hook}")
    # The environment may have problems of its own.
    (found,) = re.findall(r"(?m)^problem +plugins: .*'faulty'.*", ninja.fails("doctor"))
    assert re.search(rf"'faulty' \(faulty 1.0\).*{fault}", found)
    assert "Compare two runs" in ninja("--help")


def test_a_clash_shows_in_the_list_of_plugins(ninja, install):
    source = "from shinobi import hookimpl\n@hookimpl\ndef shinobi_loaders(): return {'.x': 0}"
    for name in ("one", "two"):
        install(name, source)
    *listing, error = ninja.fails("plugins").splitlines()
    assert listing.count("  loaders: .x") == 2
    assert all(words in error for words in ("(one 1.0)", "(two 1.0)", "both offer '.x'"))


def test_a_plugin_for_another_core_is_refused_before_it_is_imported(ninja, install):
    suited = [
        f"shinobi-core>={__version__},<99",
        "shinobi-core<0.1; python_version < '3'",
        "shinobi-core[testing]<0.1; extra == 'test'",
        "shinobi-core-extras<0.1",
        "shinobi-core @ file:///somewhere",
    ]
    for place, needs in enumerate(suited):
        install(f"suited{place}", "", needs)
    unsuited = [f"<{__version__}", "<0.1", ">=99", "==0.0.1", f"!={__version__}"]
    for place, needs in enumerate(unsuited):
        written = f"Shinobi_Core ({needs})" if place == 1 else f"shinobi-core{needs}"
        install(f"other{place}", "open('imported', 'w')", written)
    *warnings, version = ninja("version").splitlines()
    for warning, needs in zip(sorted(warnings), unsuited, strict=True):
        assert f"1.0 works with shinobi-core{needs}, and this is {__version__}; install" in warning
    assert version == __version__
    assert not Path("imported").exists()


def test_the_usual_requirement_costs_no_import(ninja, install):
    install("usual", "", f"shinobi-core<99,>={__version__}")
    imports = ninja("version", prefix=["env", "PYTHONPROFILEIMPORTTIME=1"])
    assert ("| pluggy" in re.sub(" +", " ", imports), "packaging" in imports) == (True, False)


def test_the_native_backend_works_by_itself():
    assert "native" in registered_backend_names()
    run = get_backend("native").run(sh("true"), ["pwd"], {}, cwd="/", stream=False)
    assert (run.success, run.stdout) == (True, "/\n")


def test_a_steps_backend_beats_its_recipes_and_a_calls_beats_its_own():
    class Recording:
        def __init__(self):
            self.labels = []

        def run(self, cab, argv, inputs, **options):
            self.labels.append(options["label"])
            return BackendRun(0)

    first, second = Recording(), Recording()
    register_step_backend("first", first)
    register_step_backend("second", second)
    own = sh("false", backend="second")
    recipe(backend="first").add_step("a", sh("false")).add_step("b", own)()
    own(backend="first")
    assert (first.labels, second.labels) == (["a", "tool"], ["b"])
