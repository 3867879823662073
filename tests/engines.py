"""The container engines of .ci/testbed, for the tests that need them."""

import json
import os
import subprocess
from typing import NamedTuple

import pytest

NEEDS = {"docker": "DOCKER_HOST", "podman": "CONTAINERS_CONF", "apptainer": "TESTBED_SIF"}
ENGINES = list(NEEDS)


class Engine(NamedTuple):
    name: str
    image: str
    python_image: str

    def containers(self):
        """The commands of all its containers."""
        if self.name == "apptainer":
            return ""
        listing = [self.name, "ps", "--all", "--no-trunc", "--format", "{{.Command}}"]
        return subprocess.check_output(listing, text=True)


def need(variable, script):
    if variable not in os.environ or "TESTBED_IMAGE" not in os.environ:
        pytest.skip(f"no {script}; as root, .ci/testbed/{script} starts it")
    return os.environ[variable]


def use_engine(name, monkeypatch):
    need(NEEDS[name], name)
    # Docker warns that the test bed has no network, unless it is told to use none.
    arguments = json.dumps({"docker": ["--network=none"]})
    monkeypatch.setenv("SHINOBI_BACKEND__CONTAINERS__ARGUMENTS", arguments)
    kinds = ("SIF", "PYTHON_SIF") if name == "apptainer" else ("IMAGE", "PYTHON_IMAGE")
    return Engine(name, *(os.environ[f"TESTBED_{kind}"] for kind in kinds))


def use_cluster(name):
    """Only that of the test bed: a developer's own cluster is left alone."""
    script = {"kubernetes": "k8s"}.get(name, name)
    return need(f"TESTBED_{script.upper()}", script)
