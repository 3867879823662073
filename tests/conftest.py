import os
import signal
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from cluster_kit import Slurm
from engines import ENGINES, use_cluster, use_engine
from shinobi import testing

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A shell starts background jobs, such as a test run, with SIGINT ignored for all their children.
signal.signal(signal.SIGINT, signal.default_int_handler)

TESTS = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Count a skipped test as failed.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skips are forbidden: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def workspace(workspace, monkeypatch):
    """Every test starts in an empty directory, and the recipes that it writes can import `kit`."""
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    return workspace


class Ninja(testing.Ninja):
    def recipe(self, source, name="r.py"):
        header = "from pathlib import Path\nfrom shinobi import *\nfrom kit import *\n"
        Path(name).write_text(header + textwrap.dedent(source))


@pytest.fixture
def ninja():
    with Ninja() as command:
        yield command


def directory_on(variable, script):
    if variable not in os.environ:
        pytest.skip(f"no such file system; as root, .ci/testbed/{script} makes one")
    return tempfile.TemporaryDirectory(dir=os.environ[variable])


@pytest.fixture
def reflink_workspace(monkeypatch):
    with directory_on("TESTBED_REFLINK_DIR", "reflink-fs") as directory:
        monkeypatch.chdir(directory)
        yield Path(directory)


@pytest.fixture
def small_workspace(monkeypatch):
    with directory_on("TESTBED_SMALL_DIR", "small-fs") as directory:
        monkeypatch.chdir(directory)
        yield Path(directory)


@pytest.fixture(params=["workspace", "reflink_workspace"])
def either_workspace(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=ENGINES)
def engine(request, workspace, monkeypatch):
    """Each real container engine in turn, as the default backend."""
    monkeypatch.setenv("SHINOBI_BACKEND__DEFAULT", request.param)
    return use_engine(request.param, monkeypatch)


@pytest.fixture
def slurm(tmp_path, monkeypatch, workspace):
    """The test bed's, with programs that can be made to misbehave."""
    use_cluster("slurm")
    (tmp_path / "bin").mkdir()
    cluster = Slurm(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{cluster.bin}:{os.environ['PATH']}")
    monkeypatch.setenv("SHINOBI_SLURM__POLL_SECONDS", "1")
    yield cluster
    if left := cluster.jobs():
        subprocess.run([cluster.real["scancel"], *left], check=True)
