"""`ninja run --remote`, on the test bed's sshd."""

import ast
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from cluster_kit import status, statuses
from engines import need
from kit import wait_until, words
from reduction import RECIPE_FILE, data, observe, text
from shinobi_backend_ssh import agent


class Far:
    def __init__(self, name):
        self.where = f"{need('TESTBED_SSH_HOST', 'sshd')}:{name}"
        self.path = Path(os.environ["TESTBED_SSH_HOME"], name)
        self.run = ["run", "--remote", self.where]

    def with_our_python(self):
        self.path.mkdir()
        (self.path / ".venv").symlink_to(sys.prefix)
        return self


@pytest.fixture
def bare():
    far = Far(f"it's a $(touch owned)\nrun {os.urandom(4).hex()}")
    yield far
    shutil.rmtree(far.path, ignore_errors=True)


@pytest.fixture
def far(bare):
    return bare.with_our_python()


def test_it_builds_an_environment_and_sends_what_the_recipe_needs(ninja, tmp_path):
    far = Far(f"built-{os.urandom(4).hex()}")
    (tmp_path / "recipes").mkdir()
    Path("../recipes/helper.py").write_text("def word():\n    import late\n    return late.WORD\n")
    Path("../recipes/late.py").write_text("import six\nWORD = six.__name__\n")
    Path("../recipes/requirements.txt").write_text("six\n")
    Path("../recipes/cabs.yml").write_text("cabs:\n  greet:\n    command: touch greeted\n")
    Path("p.yml").write_text("n: 7\n")
    Path("sky").mkdir()
    Path("sky/model.txt").write_text("model")
    Path("unrelated.txt").touch()
    source = """
        import sys, helper
        from shinobi.loaders.yaml_cab import load_file

        @pystep()
        def write(n: int) -> None:
            sky = Path("sky/model.txt").read_text()
            Path("out").write_text(f"{helper.word()} {n} {sky} {sys.prefix}")

        greet = load_file(Path(__file__).parent / "cabs.yml")["greet"]
        r = recipe({"n": "int"}).add_step("greet", greet)
        r.add_step("write", write, n=r.inputs.n)
    """
    ninja.recipe(source, "../recipes/r.py")
    command = [*far.run, "../recipes/r.py:r", "--params", "p.yml", "--include", "sky"]
    assert "Building an environment" in ninja(*command)
    assert statuses(status(ninja, ".shinobi/r/handle.json")) == {"greet": "ok", "write": "ok"}
    assert words(far.path / "out")[:3] == ["six", "7", "model"]
    assert "/.shinobi/venvs/" in words(far.path / "out")[3]
    assert sorted(os.listdir(far.path)) == [".shinobi", "greeted", "out", "p.yml", "sky"]
    assert "Building" not in ninja(*command, "--venv", "sync")
    status(ninja)
    shutil.rmtree(far.path)


def test_status_logs_cancel_and_resume(far, ninja):
    observe(far.path / "obs.ms")
    ninja.recipe(RECIPE_FILE)
    (far.path / "pause-cal").touch()
    ninja(*far.run, "r.py:r")
    wait_until((far.path / "paused").exists, 60)
    assert "running" in ninja("runs")
    assert "echo cal$2" in ninja("logs", "cal")
    ninja("cancel")
    found = status(ninja, code=1)
    assert (found["status"], data(far.path / "obs.ms")) == ("interrupted", "raw flag1")
    (far.path / "pause-cal").unlink()
    assert "Use --resume" in ninja.fails(*far.run, "r.py:r")
    ninja(*found["continue"].split(" ", 3)[1:3], *far.run[1:], "r.py:r")
    assert statuses(status(ninja)) == {
        "flag": "cached",
        "dirty": "cached",
        "cal": "ok",
        "image": "ok",
    }
    assert (text(far.path / "image.txt"), os.path.exists("obs.ms")) == ("raw flag1 cal1", False)


def test_logs_follow_and_values_stay_text(far, ninja):
    value = "a b\n'c' \"$(touch owned)\" `touch owned`"
    script = 'echo early; until [ -e go ]; do sleep 0.1; done; printf %s "$1" > out; echo late'
    ninja.recipe(f"r = sh({script!r}, dict(v='str'))")
    ninja("run", "r.py:r", "--v", value, *far.run[1:])
    follower = ninja.start("logs", "--follow")
    assert any(line.endswith("] early\n") for line in follower.stdout)
    (far.path / "go").touch()
    assert follower.stdout.read().count("] late\n") == 1
    assert (far.path / "out").read_text() == value
    assert list(far.path.parent.glob("**/owned")) == []


def test_a_run_whose_directory_was_deleted_is_over(far, ninja):
    ninja.recipe('r = sh("true")')
    ninja(*far.run, "r.py:r")
    wait_until(lambda: "run-end" in text(next(far.path.glob(".shinobi/journal/*"))), 60)
    shutil.rmtree(far.path)
    assert "have been deleted" in json.loads(ninja("status", "--json"))["problem"]


def test_the_agent_is_for_any_python_that_a_host_may_have():
    source = Path(agent.__file__).read_text()
    # The parser takes these for any version, though they need 3.9.
    assert ast.parse(source, feature_version=(3, 6)).body and "with (" not in source


def test_a_mistake_there_is_reported_here(far, ninja):
    ninja.recipe('r = sh("true").model_copy(update={"command": "no-such-tool"})')
    assert "'no-such-tool' is not on PATH" in ninja.fails(*far.run, "r.py:r")


def test_a_file_that_was_edited_there_is_not_overwritten(far, ninja):
    ninja.recipe('r = sh("true")')
    ninja(*far.run, "r.py:r")
    status(ninja)
    ninja.recipe('r = sh("exit 3")')
    ninja(*far.run, "r.py:r")
    assert status(ninja, code=1)["steps"]["tool"]["returncode"] == 3
    (far.path / "r.py").write_text("# mine")
    assert "has a different r.py" in ninja.fails(*far.run, "r.py:r")
    assert (far.path / "r.py").read_text() == "# mine"


def test_without_an_environment_it_uses_the_hosts_python(bare, ninja, monkeypatch):
    ninja.recipe('r = sh("echo $FROM_SETUP > out")')
    assert "No module named shinobi" in ninja.fails(*bare.run, "r.py:r", "--venv", "off")
    monkeypatch.setenv(
        "SHINOBI_SSH__SETUP", f'["PATH={sys.prefix}/bin:$PATH", "export FROM_SETUP=yes"]'
    )
    ninja(*bare.run, "r.py:r", "--venv", "off")
    status(ninja)
    assert text(bare.path / "out") == "yes"


def test_a_place_that_is_none(far, ninja):
    ninja.recipe('r = sh("true")')
    host = far.where.partition(":")[0]
    assert "needs a directory too" in ninja.fails("run", "r.py:r", "--remote", host)
    assert "/proc/no" in ninja.fails("run", "r.py:r", "--remote", f"{host}:/proc/no")
    assert "absent is to be sent" in ninja.fails(*far.run, "r.py:r", "--include", "absent")
