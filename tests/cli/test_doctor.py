import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from plugin_kit import install_plugin

from engines import need
from kit import make_table


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """No engine is on it, so none is asked."""
    (directory := tmp_path / "bin").mkdir()
    (directory / "sh").symlink_to(shutil.which("sh"))
    (directory / "ninja").symlink_to(Path(sys.executable).with_name("ninja"))
    monkeypatch.setenv("PATH", str(directory))
    return directory


def test_a_healthy_machine_is_left_as_it_was(ninja, bare_path):
    output = ninja("doctor")
    assert f"ok       ninja: {bare_path}/ninja" in output
    assert "note     backend docker (not in use): docker is not on PATH" in output
    assert output.endswith("No problems found.\n")
    assert not os.listdir()


def test_every_problem_is_listed_with_its_remedy(ninja, bare_path):
    (bare_path / "ninja").unlink()
    (bare_path / "ninja").write_text("#!/bin/sh\necho 1.11.1\n")
    (bare_path / "ninja").chmod(0o755)
    install_plugin("import absent")
    ninja.recipe("""
        absent = Cab(name="a", command="absent", inputs_model=model(), outputs_model=model())
        r = recipe({"ms": "MS", "n": "int"})
        r.add_step("flag", changes("true"), ms=r.inputs.ms, resources=Resources(memory="9PiB"))
        r.add_step("a", absent).add_step("b", absent)
        r.add_step("boxed", sh("true", image="x", backend="podman"))
    """)
    Path("c.yml").write_text("cahce: {}")
    output = ninja.fails("--config", "c.yml", "doctor", "r.py:r", "--ms", "obs.ms")
    for expected in (
        "warning  ninja: .* is not this shinobi.* use the command shinobi",
        "problem  plugins: 'mine' .*'absent'; reinstall",
        "problem  settings: .*c.yml:1: .*did you mean 'cache'",
        "problem  backend podman: podman is not on PATH; install it",
        r"problem  tool absent: .* install it.*\(needed by a, b\)",
        "ok       tool sh: .*/bin/sh",
        "warning  resources: .* by flag .* declare less",
        "problem  inputs: .*obs.ms",
        "5 problems found",
    ):
        assert re.search(expected, output), expected


def test_a_plugins_launcher_is_asked_only_when_it_is_used(ninja, bare_path):
    install_plugin("""
        @hookimpl
        def shinobi_backends():
            from shinobi.builtin.local import LocalLauncher
            from shinobi.exceptions import BackendError

            class Far(LocalLauncher):
                name, local = "far", False

                def check(self):
                    raise BackendError("it is down; wait")

            return [Far]
    """)
    assert "backend far" not in ninja("doctor")
    assert "problem  backend far: it is down; wait" in ninja.fails("doctor", "--backend", "far")


def test_an_image_that_is_missing_is_not_fetched(ninja, engine, monkeypatch):
    monkeypatch.setenv("SHINOBI_BACKEND__IMAGES__PULL", "never")
    ninja.recipe(f"""
        r = recipe().add_step("here", sh("true", image={engine.image!r}))
        r.add_step("gone", sh("true", image="localhost/absent:1"))
    """)
    output = ninja.fails("doctor", "r.py:r")
    assert re.search(rf"ok       backend {engine.name}: .*\d", output)
    assert f"{engine.name} has its image, {engine.image}" in output
    assert re.search(r"problem .*localhost/absent.*ninja pull.*needed by gone", output)


def test_a_real_cluster(ninja):
    need("SLURM_CONF", "slurm")
    ninja.recipe("t = sh('true')")
    assert re.search(
        r"ok       backend slurm: .*\d", ninja("doctor", "--backend", "slurm", "r.py:t")
    )
    assert "has no image" in ninja.fails("doctor", "--backend", "slurm+apptainer", "r.py:t")


def test_reflinks_are_found(ninja, bare_path, reflink_workspace):
    assert "snapshots are reflinks" in ninja("doctor")


def test_a_dataset_too_large_for_its_snapshot(ninja, bare_path, small_workspace):
    ninja.recipe("t = changes('true')")
    with (make_table("obs.ms") / "table.f0").open("wb") as file:
        file.truncate(1 << 30)
    output = ninja("doctor", "r.py:t", "--ms", "obs.ms")
    assert "no reflinks" in output
    assert re.search("warning  dataset obs.ms: 1.0GiB, with .* too little .*; make room", output)
