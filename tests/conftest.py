import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from engines import ENGINES, use_engine

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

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
def workspace(tmp_path, monkeypatch):
    """Every test starts in an empty directory, with no settings of the developer's."""
    directory = tmp_path / "work"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in [name for name in os.environ if name.startswith("SHINOBI_")]:
        monkeypatch.delenv(name)
    return directory


class Ninja:
    """The real command, in a process of its own."""

    def __init__(self):
        self.started = []

    def recipe(self, source, name="r.py"):
        header = "from pathlib import Path\nfrom shinobi import *\nfrom kit import *\n"
        Path(name).write_text(header + textwrap.dedent(source))

    def start(self, *arguments, prefix=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        command = [*prefix, sys.executable, "-m", "shinobi", *map(str, arguments)]
        self.started.append(subprocess.Popen(command, text=True, errors="replace", **options))
        return self.started[-1]

    def __call__(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        output, _ = process.communicate(timeout=600)
        assert process.returncode == code, output
        return output

    def fails(self, *arguments, code=1, **options):
        """The message of a user's mistake."""
        output = self(*arguments, code=code, **options)
        assert "Traceback" not in output
        return output


@pytest.fixture
def ninja():
    command = Ninja()
    yield command
    for process in command.started:
        process.kill()
        process.wait()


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
