"""What a step depends on beyond what it declares."""

import os
import sys

import pytest

from kit import changes, recipe, sh
from published import write
from reduction import ran, text
from shinobi.config import AppConfig


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("sky.txt", "sky.txt"),
        ("sky", "sky"),
        ("my models/sky", "my models/sky"),
        ("sky.txt", "model=other.txt,sky.txt@dE"),
    ],
)
def test_a_file_that_a_text_input_names_counts(ninja, path, value):
    ninja.recipe(f"""t = sh('cat "{path}" >> ran', {{"model": "str"}})""")
    for content in ("one", "one", "two"):
        write(path, f"{content}\n")
        said = ninja("run", "r.py:t", "--resume", "--model", value)
    assert ran() == "one two"
    assert f"{path} changed" in said


@pytest.mark.parametrize("fixed", [{"args": ["--model=sky.txt"]}, {"env": {"MODEL": "sky.txt"}}])
def test_a_file_that_the_cab_itself_names_counts(fixed):
    cab = sh("cat sky.txt >> ran", **fixed)
    for content in ("one", "one", "two"):
        write("sky.txt", f"{content}\n")
        cab(cache=True)
    assert ran() == "one two"


def test_a_file_that_a_text_input_names_and_the_step_writes_does_not_count():
    log = sh('echo more >> "$1"; echo log >> ran', {"log": "str"})
    r = recipe().add_step("a", log, log="all.log").add_step("b", log, log="all.log")
    r(cache=True)
    assert r(cache=True).cached
    assert ran() == "log log"


def test_a_file_that_a_text_input_names_is_seen_in_its_version():
    write("sky.txt", "raw\n")
    add = changes('echo $2 >> "$1"', n="int")
    look = sh('cat "$1" >> ran', {"model": "str", "n": "int"})
    for n in (1, 1, 2):
        r = recipe().add_step("a", add, ms="sky.txt", n=1)
        r.add_step("look", look, model="sky.txt", n=n, after=["a"])
        r.add_step("b", add, ms="sky.txt", n=2, after=["look"])(cache=True)
    assert (ran(), text("sky.txt")) == ("raw 1 raw 1", "raw 1 2")


@pytest.mark.parametrize(
    "command",
    ["python tools/t.py", "tools/t.py", "t", "python -m tools.t", "sh -c 'python tools/t.py'"],
)
def test_a_module_that_a_tools_script_imports_counts(ninja, monkeypatch, workspace, command):
    package = "tools." * ("-m" in command)
    for name in ("t.py", "t"):
        write(f"tools/{name}", f"#!{sys.executable}\nimport {package}outer\n").chmod(0o755)
    write("tools/outer.py", f"def late(): import {package}inner\nlate()\n")
    monkeypatch.setenv("PATH", f"{workspace}/tools:{os.environ['PATH']}")
    ninja.recipe(f"t = sh('').model_copy(update={{'command': {command!r}}})")
    for word in ("one", "one", "three"):
        write("tools/inner.py", f"print({word!r}, file=open('ran', 'a'))\n")
        ninja("run", "r.py:t", "--resume")
    assert ran() == "one three"


def test_a_module_counts_when_the_script_is_an_input():
    write("t.py", "import inner\n")
    python = sh("", {"script": "File"}).model_copy(update={"command": sys.executable})
    for word in ("one", "one", "three"):
        write("inner.py", f"print({word!r}, file=open('ran', 'a'))\n")
        python(script="t.py", cache=True)
    assert ran() == "one three"


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
@pytest.mark.parametrize("way", ["cab", "its settings", "env", "pass_env"])
def test_a_variable_that_a_container_is_given_counts(engine, monkeypatch, way):
    hits = []
    for number, gain in enumerate("112"):
        env = {"GAIN": gain}
        monkeypatch.setenv("GAIN", gain)
        monkeypatch.setenv("MY_TOKEN", str(number))
        containers = {"env": {"env": env}, "pass_env": {"pass_env": ["GAIN", "MY_TOKEN"]}}
        own = {"cab": {"env": env}, "its settings": {"backend_settings": {"docker": {"env": env}}}}
        cab = sh("echo $GAIN", image=os.environ["TESTBED_IMAGE"], **own.get(way, {}))
        config = AppConfig(backend={"containers": containers.get(way, {})})
        hits.append(cab(cache=True, config=config).cached)
    assert hits == [False, True, False]
