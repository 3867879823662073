"""Pulling, pinning and replaying, against a real registry."""

import json
import os
import shutil
import socket
import subprocess
import tarfile
import uuid
from pathlib import Path

import pytest

from engines import need, use_engine
from kit import recipe, sh
from shinobi.config import AppConfig
from shinobi.exceptions import BackendError

# The two test images differ in whether they have Python.
WHICH = "[ -e /usr/bin/python3 ] && echo second || echo first"


class Tag:
    """A tag of the test's own in the registry."""

    def __init__(self):
        self.image = f"{need('TESTBED_REGISTRY', 'registry')}/test-{uuid.uuid4().hex}:latest"
        self.move("base")

    def move(self, name):
        # With a label of its own, or an engine would find that it has the image already.
        subprocess.run(["tar", "-xf", f"{os.environ['TESTBED_IMAGE_DIR']}/{name}.tar"], check=True)
        config = json.loads(Path("config.json").read_text())
        config["config"]["Labels"] = {"for": self.image}
        Path("config.json").write_text(json.dumps(config))
        parts = ["manifest.json", "config.json", "layer.tar"]
        subprocess.run(["tar", "-cf", "image.tar", *parts], check=True)
        archive = "docker-archive:image.tar"
        copy = ["skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false"]
        subprocess.run(
            [*copy, "--digestfile", "digest", archive, f"docker://{self.image}"], check=True
        )
        self.digest = Path("digest").read_text()

    def delete(self):
        subprocess.run(
            ["skopeo", "delete", "--tls-verify=false", f"docker://{self.image}"], check=True
        )


@pytest.fixture
def tag(workspace):
    return Tag()


def manifest():
    return max(Path(".shinobi/runs").iterdir())


def test_when_a_tag_moves_the_cache_misses_and_a_replay_runs_the_first_image(engine, tag, ninja):
    ninja.recipe(f"t = sh({WHICH!r}, {{'n': 'int'}}, image={tag.image!r})")
    run = ["run", "r.py:t", "--n", 3, "--cache"]
    assert "[tool] first" in ninja(*run, "--provenance")
    (step,) = json.loads(manifest().read_text())["steps"]
    assert (step["image_digest"], step["inputs"], step["skipped"]) == (tag.digest, {"n": 3}, False)
    assert "[tool] cached" in ninja(*run)
    tag.move("python")
    output = ninja(*run)
    assert "runs: its tool changed" in output
    assert "[tool] second" in output
    assert "[tool] first" in ninja("replay", manifest())


def test_parallel_steps_and_runs_pull_an_image_once(engine, tag, ninja):
    ninja.recipe(f"""
        cab = sh("true", {{"n": "int"}}, image={tag.image!r})
        r = recipe().add_step("s", cab, scatter=["n"], n=[1, 2, 3])
    """)
    # The engines' own stores are shared by processes already; the SIF cache is ours.
    count = 2 if engine.name == "apptainer" else 1
    Path("bin").mkdir()
    Path("bin", engine.name).write_text(
        f'#!/bin/sh\necho "$1" >> {Path.cwd()}/calls\nexec {shutil.which(engine.name)} "$@"\n'
    )
    Path("bin", engine.name).chmod(0o755)
    environment = os.environ | {"PATH": f"{Path.cwd()}/bin:{os.environ['PATH']}"}
    processes = [ninja.start("run", "r.py:r", "-j", 3, env=environment) for _ in range(count)]
    assert [process.wait(120) for process in processes] == [0] * count
    calls = Path("calls").read_text().split()
    assert calls.count("pull") == 1
    assert calls.count("image") <= 3


def test_images_can_be_pulled_ahead_for_a_machine_that_is_offline(engine, tag, ninja, monkeypatch):
    ninja.recipe(f"r = recipe({{'ms': 'MS'}}).add_step('s', sh('echo ran', image={tag.image!r}))")
    monkeypatch.setenv("SHINOBI_BACKEND__IMAGES__PULL", "never")
    assert "ninja pull" in ninja.fails("run", "r.py:r", "--ms", ".")
    output = ninja("pull", "r.py:r")
    assert "[pull]" in output
    assert f"{tag.image} is ready" in output
    tag.delete()
    assert "[s] ran" in ninja("run", "r.py:r", "--ms", ".")
    monkeypatch.delenv("SHINOBI_BACKEND__IMAGES__PULL")
    assert "[s] ran" in ninja("run", "r.py:r", "--ms", ".")


def test_without_its_registry_a_tag_means_the_last_image_and_says_so(engine, tag, ninja):
    ninja.recipe(f"t = sh({WHICH!r}, image={tag.image!r})")
    if engine.name != "apptainer":
        subprocess.run([engine.name, "pull", tag.image], check=True)
    tag.move("python")
    output = ninja("run", "r.py:t")
    assert "[tool] second" in output
    assert "out of date" not in output
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = {"http_proxy": f"http://127.0.0.1:{deaf.getsockname()[1]}", "no_proxy": ""}
        output = ninja("run", "r.py:t", env=os.environ | proxy)
    assert "[tool] second" in output
    assert output.count("may be out of date") == 1


def test_a_site_may_have_its_own_directory_of_images(monkeypatch):
    engine = use_engine("apptainer", monkeypatch)
    Path("site").mkdir()
    Path("site/localhost_tools_wsclean_3.4.sif").symlink_to(engine.image)
    cab = sh("true", image="localhost/tools/wsclean:3.4", backend="singularity")
    assert cab(config=AppConfig(backend={"images": {"dirs": ["site"]}})).success


def test_a_sif_file_is_keyed_and_pinned_by_its_content(ninja, monkeypatch):
    engine = use_engine("apptainer", monkeypatch)
    shutil.copy(engine.image, "tool.sif")
    ninja.recipe(f"t = sh({WHICH!r}, image='tool.sif', backend='apptainer')")
    ninja("run", "r.py:t", "--provenance")
    assert "[tool] first" in ninja("replay", manifest())
    shutil.copy(engine.python_image, "tool.sif")
    assert "[tool] second" in ninja("run", "r.py:t", "--cache")
    assert "image of step 'tool' is not the one that ran" in ninja.fails("replay", manifest())


@pytest.mark.parametrize("name", ["docker", "podman"])
def test_an_image_that_was_built_here_is_not_replaced_and_has_no_pin(name, tag, ninja, monkeypatch):
    use_engine(name, monkeypatch)
    Path("mark").write_text("built here")
    with tarfile.open("root.tar", "w") as archive:
        archive.add(f"{os.environ['TESTBED_IMAGE_DIR']}/base", ".")
        archive.add("mark")
    subprocess.run([name, "import", "root.tar", tag.image], check=True)
    ninja.recipe(f"t = sh('cat /mark', image={tag.image!r}, backend={name!r})")
    assert "built here" in ninja("run", "r.py:t", "--provenance")
    assert "--allow-unpinned" in ninja.fails("replay", manifest())
    assert "built here" in ninja("replay", manifest(), "--allow-unpinned")
    with pytest.raises(BackendError, match="use apptainer"):
        recipe().add_step("a", sh("true", image="x.sif"))(backend=name)
