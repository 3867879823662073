import venv

import pytest

from engines import use_engine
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
