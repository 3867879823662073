"""What a plugin's author starts from: the templates, the contract suites and the example."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from engines import use_cluster
from shinobi import MSv2
from shinobi.lifecycle import lifecycle_of
from shinobi.testing import LoaderContract, StrictContract

EXAMPLE = Path(__file__).parents[2] / "examples/bubblewrap"


@pytest.fixture
def pip_install(tmp_path, monkeypatch):
    pytest.importorskip("hatchling")
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site))
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    return lambda source: subprocess.run([*pip, "--no-index", "-t", site, source], check=True)


def run_tests(directory, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    basetemp = f"--basetemp={Path('../inner').resolve()}"
    return subprocess.run([*command, basetemp], cwd=directory, capture_output=True, text=True)


# Each kind, with a fault to put into it and the test that must then fail.
KINDS = {
    "backend": ("runtime.py", "*job.argv])", "*job.argv], env={})", "environment"),
    "loader": ("loader.py", "utf-8-sig", "utf-8", "saved_on_windows"),
    "launcher": ("launcher.py", "echo $? ", "echo 0 ", "exit_code"),
    "lifecycle": ("lifecycle.py", '(".index",)', "()", "failed_step_is_undone"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_plugin_installs_and_passes_a_suite_that_can_fail(ninja, pip_install, tmp_path, kind):
    assert "pytest shinobi-my-site" in ninja("plugins", "new", kind, "my-site")
    pip_install("./shinobi-my-site")
    assert f"my_site (shinobi-my-site 0.1.0)\n  from {Path.cwd()}/shinobi-my-site\n" in ninja(
        "plugins"
    )
    assert "pydantic" not in ninja("--help", prefix=["env", "PYTHONPROFILEIMPORTTIME=1"])
    passed = run_tests("shinobi-my-site")
    assert (passed.returncode, "skipped" in passed.stdout) == (0, False), passed.stdout

    file, right, wrong, test = KINDS[kind]
    source = tmp_path / "site/shinobi_my_site" / file
    source.write_text(source.read_text().replace(right, wrong))
    assert "1 failed" in run_tests("shinobi-my-site", "-k", test).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["backend", "My Site"], "use a-z, digits and -"),
        (["backend", "../up"], "use a-z, digits and -"),
        (["backend", "podman"], "is taken"),
        (["backend", "cache"], "is taken"),
        (["launcher", "ssh"], "is taken"),
        (["loader", "yml"], "is taken"),
        (["lifecycle", "shinobi-core"], "is taken"),
        (["lifecycle", "mine"], "shinobi-mine is here already"),
    ],
)
def test_a_name_that_would_not_work_is_refused(ninja, arguments, message):
    Path("shinobi-mine").mkdir()
    assert message in ninja.fails("plugins", "new", *arguments)
    assert [str(path) for path in Path().rglob("*")] == ["shinobi-mine"]


@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("suite", ["TestBubblewrap", "TestUnderSlurm"])
def test_the_outside_example_passes_its_tests(pip_install, suite):
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    if not shutil.which("bwrap") or subprocess.run(trial).returncode:
        pytest.skip("no bwrap that works; Debian's package is bubblewrap")
    if suite == "TestUnderSlurm":
        use_cluster("slurm")
    pip_install(shutil.copytree(EXAMPLE, "./example"))
    passed = run_tests("example", "-k", suite)
    assert (passed.returncode, "skipped" in passed.stdout) == (0, False), passed.stdout


class MaskCab(LoaderContract):
    cab = "mask"
    arguments = ("--threshold", "6.5")
    argv = ("breizorro", *arguments)


class TestYamlLoader(MaskCab):
    suffix = ".yml"
    sample = "cabs:\n  mask:\n    command: breizorro\n    inputs:\n      threshold: float\n"
    malformed = ("cabs: [", sample.replace("float", "flaot"))


class TestClassicLoader(MaskCab):
    suffix = ".json"
    sample = """{"task": "mask", "binary": "breizorro", "prefix": "--",
                 "parameters": [{"name": "threshold", "dtype": "float"}]}"""
    malformed = ("{", "[]", sample.replace("float", "flaot"))


class TestMeasurementSets(StrictContract):
    name, annotation = "obs.ms", MSv2

    def make(self, path):
        tables = pytest.importorskip("casacore.tables")
        data = tables.maketabdesc(tables.makearrcoldesc("DATA", 0j, shape=[2, 1]))
        with tables.default_ms(str(path), data) as ms:
            ms.addrows(3)
        Path(f"{path}.flagversions").mkdir()
        Path(f"{path}.flagversions/FLAG_VERSION_LIST").write_text("first\n")

    def test_it_knows_its_datasets_and_no_others(self, dataset):
        """The built-in lifecycle takes any directory."""
        assert ".flagversions" in lifecycle_of(str(dataset)).companions

    def read(self, path):
        with pytest.importorskip("casacore.tables").table(str(path), ack=False) as ms:
            assert ms.nrows() == 3

    def edit(self, path):
        tables = pytest.importorskip("casacore.tables")
        with tables.table(str(path), readonly=False, ack=False) as ms:
            ms.putcell("FLAG_ROW", 0, True)
