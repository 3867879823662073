"""The published cab libraries that scripts/test installs, and a backend that only takes notes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import shinobi
from shinobi.loaders import yaml_cab
from shinobi.results import BackendRun
from shinobi.steps.dispatch import register_step_backend

CULT_CARGO = "cult-cargo-0.2.1"


def library(name):
    """The directory that the library is installed in."""
    directory = Path(sys.prefix, "cab-libraries", name)
    if not directory.is_dir():
        pytest.skip(f"no {name}; scripts/test installs it")
    return directory


def install(monkeypatch, *names):
    """Let the commands that a test starts find these libraries."""
    paths = [*(str(library(name)) for name in names), os.environ["PYTHONPATH"]]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))


def cult_cargo(file):
    root = library(CULT_CARGO) / "cultcargo"
    return yaml_cab.load_file(root / file, package_roots={"cultcargo": root})


def small_ms():
    simulate = Path(__file__).parent.parent / "examples/selfcal/simulate.py"
    subprocess.run([sys.executable, simulate, "obs.ms", "truth.json", "--dumps", "4"], check=True)
    return "obs.ms"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"))
    return Path(name)


def cab(body, command="tool"):
    """The cab `c` of c.yml, whose `body` begins on line 4."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    Path("c.yml").write_text(f"cabs:\n  c:\n    command: {command}\n{body}\n")
    return yaml_cab.load_file("c.yml")["c"]


def make(files=(), dirs=()):
    for name in dirs:
        Path(name).mkdir(parents=True, exist_ok=True)
    for name in files:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


class Recorder:
    def __init__(self, creates):
        self.creates, self.commands = creates, []

    def run(self, cab, argv, inputs, **options):
        self.commands.append(argv)
        make(**self.creates)
        return BackendRun(0)


def rehearse(target, inputs=None, **creates):
    """Run with a tool that only makes `files` and `dirs`. Gives its last argv, and the result."""
    recorder = Recorder(creates)
    register_step_backend("recorder", recorder)
    result = shinobi.run(target, inputs or {}, backend="recorder")
    return recorder.commands[-1], result


def argv(target, **inputs):
    return rehearse(target, inputs)[0][1:]
