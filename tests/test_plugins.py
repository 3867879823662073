"""Plugins as a third party would install them: a module, and an entry point."""

import json
import os
import re
import textwrap
from pathlib import Path

import pytest

from kit import recipe, sh
from shinobi import __version__
from shinobi.backends import get_backend, registered_backend_names
from shinobi.hooks import Hooks
from shinobi.results import BackendRun
from shinobi.steps.dispatch import register_step_backend

MANUAL = (Path(__file__).parent.parent / "docs/plugins.md").read_text()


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


def test_every_hook_has_an_example_in_the_manual():
    hooks = [name for name in vars(Hooks) if name.startswith("shinobi_")]
    assert hooks
    assert [name for name in hooks if f"def {name}(" not in MANUAL] == []


def test_the_manuals_plugin_works(ninja, manuals_plugin):
    ninja.recipe("""
        t = sh("echo niceness $(nice); echo bad; echo bad", outputs={"bad": "int"},
               wranglers={"bad": ["COUNT:bad"]})
    """)
    output = ninja("--backend", "polite", "run", "r.py:t")
    assert f"niceness {min(os.nice(0) + 10, 19)}" in output
    assert "bad = 2" in output
    assert Path("times.tsv").read_text().startswith("tool\t")
    assert "bad = 2" in ninja("--backend", "blocking", "run", "r.py:t")
    assert ninja("hello") == "Hello\n"
    assert "Say hello." in ninja("--help")
    assert re.search(r"my_plugin \(my_plugin 1.0\)\n(  .*\n)*  backends: polite", ninja("plugins"))


def test_the_manuals_loader_and_flavour_work(ninja, manuals_plugin):
    Path("greet.sh").write_text("echo hello | tr a-z A-Z")
    assert "[greet] HELLO" in ninja("run", "greet.sh")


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
    source = "from shinobi import hookimpl\n@hookimpl\ndef shinobi_commands(): return {'run': 0}"
    install("rival", source)
    both = f"'commands' (shinobi-core {__version__}) and 'rival' (rival 1.0) both offer 'run'"
    assert both in ninja.fails("--help")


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
    install("old", "open('imported', 'w')", "Shinobi_Core (<0.1)")
    warning, version = ninja("version").splitlines()
    assert f"old 1.0 works with shinobi-core<0.1, and this is {__version__}; install" in warning
    assert version == __version__
    assert not Path("imported").exists()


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
