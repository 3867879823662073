import os
import venv

import pytest

from engines import use_cluster, use_engine
from shinobi.testing import BackendContract


class TestNative(BackendContract):
    backend = "native"


class TestVenv(BackendContract):
    backend = "venv"

    @pytest.fixture(autouse=True)
    def environment(self, workspace, tmp_path):
        venv.create(tmp_path / "env")
        self.venv = str(tmp_path / "env")


class InContainers(BackendContract):
    @pytest.fixture(autouse=True)
    def engine(self, workspace, monkeypatch):
        self.image = use_engine(self.backend, monkeypatch).image


class TestDocker(InContainers):
    backend = "docker"


class TestPodman(InContainers):
    backend = "podman"


class TestApptainer(InContainers):
    backend = "apptainer"


class TestSlurm(BackendContract):
    backend = "slurm+native"

    @pytest.fixture(autouse=True)
    def cluster(self, workspace):
        use_cluster("slurm")


class TestSlurmWithApptainer(BackendContract):
    backend = "slurm+apptainer"

    @pytest.fixture(autouse=True)
    def cluster(self, workspace, monkeypatch):
        use_cluster("slurm")
        self.image = use_engine("apptainer", monkeypatch).image


class TestKubernetes(BackendContract):
    backend = "kubernetes"

    @pytest.fixture(autouse=True)
    def cluster(self, workspace):
        use_cluster("kubernetes")
        self.image = os.environ["TESTBED_IMAGE"]
