"""The example, on the real tools, against the same reduction by hand."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from cluster_kit import status, statuses
from engines import need, use_engine
from kit import wait_until
from published import CULT_CARGO, install
from shinobi import read_dataset_attempt

EXAMPLE = Path(__file__).parents[2] / "examples/selfcal"
RECIPE = f"{EXAMPLE}/recipe.py:selfcal"
INPUTS = ["--ms", "obs.ms", "--truth", "truth.json"]
GENTLE = """
function execute(input)
  local amplitude = input:convert_to_polarization(input:get_polarizations()[1])
  amplitude = amplitude:convert_to_complex("amplitude")
  aoflagger.threshold_timestep_rms(amplitude, 2.0)
  aoflagger.sumthreshold(amplitude, 2, 2, true, true)
  input:join_mask(amplitude)
end
"""
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
MISSING = [
    tool
    for tool in ("aoflagger", "wsclean", "breizorro", "goquartical")
    if not shutil.which(tool, path=PATH)
]
real_tools = pytest.mark.skipif(MISSING != [], reason=f"no {MISSING}; scripts/demo installs them")
# One worker, so that QuartiCal compiles once.
pytestmark = pytest.mark.xdist_group("selfcal")


def assert_same_reduction(ours, theirs, rounds):
    import numpy as np
    from astropy.io import fits
    from casacore.tables import table

    for name in [f"round{n}-image.fits" for n in range(rounds + 1)]:
        assert np.array_equal(fits.getdata(ours / name), fits.getdata(theirs / name)), name
    with table(f"{ours}/obs.ms", ack=False) as a, table(f"{theirs}/obs.ms", ack=False) as b:
        assert sorted(a.colnames()) == sorted(b.colnames())
        for column in ("DATA", "FLAG", "MODEL_DATA", "CORRECTED_DATA"):
            assert np.array_equal(a.getcol(column), b.getcol(column)), column


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    directory = tmp_path_factory.mktemp("by-hand")
    environment = os.environ | {"ROUNDS": "3", "PYTHON": sys.executable, "PATH": PATH}
    subprocess.run([EXAMPLE / "by-hand.sh", directory], env=environment, check=True)
    return directory


def kept_contracts():
    records = [read_dataset_attempt(path) for path in Path(".shinobi/dataset-attempts").iterdir()]
    assert {record.outcome for record in records} == {"committed"}
    return records


def simulate():
    subprocess.run([sys.executable, EXAMPLE / "simulate.py", "obs.ms", "truth.json"], check=True)


@real_tools
def test_the_recipe_equals_the_script_pixel_for_pixel(ninja, workspace, by_hand):
    simulate()
    output = ninja("run", RECIPE, *INPUTS, "-j", 2)
    assert "loop 'selfcal' converged in round 3" in output
    assert "peak/rms 86 -> 7" in output or "peak/rms 85 -> 7" in output
    assert float(output.rpartition("peak_rms = ")[2].split()[0]) > 2900
    assert_same_reduction(workspace, by_hand, rounds=3)
    assert Path("before-after.png").read_bytes().startswith(b"\x89PNG")
    assert len(kept_contracts()) == 8


@real_tools
@pytest.mark.parametrize("name", ["podman", "apptainer"])
def test_in_containers_it_gives_the_same_pixels(
    name, ninja, workspace, tmp_path, by_hand, monkeypatch
):
    use_engine(name, monkeypatch)
    root = tmp_path / "image"
    subprocess.run([EXAMPLE / "make-image", root, *["podman"] * (name == "podman")], check=True)
    if name == "apptainer":
        overrides = json.dumps({"localhost/shinobi-selfcal:1": str(root)})
        monkeypatch.setenv("SHINOBI_BACKEND__IMAGES__OVERRIDES", overrides)
    simulate()
    ninja("--backend", name, "run", RECIPE, *INPUTS, "--quiet", "--provenance", "-j", 2)
    assert_same_reduction(workspace, by_hand, rounds=3)
    (manifest,) = Path(".shinobi/runs").iterdir()
    steps = json.loads(manifest.read_text())["steps"]
    assert sum(step.get("containerized", False) and not step["skipped"] for step in steps) == 5
    assert sum(record.backends == (name,) for record in kept_contracts()) == 5


def with_a_manager_for_each_column(source, target):
    from casacore.tables import table

    with table(source, ack=False) as ms:
        managers = {
            f"*{n}": {"TYPE": "StandardStMan", "NAME": name, "COLUMNS": [name], "SPEC": {}}
            for n, name in enumerate(ms.colnames(), 1)
        }
        ms.copy(target, deep=True, valuecopy=True, dminfo=managers).close()


@real_tools
def test_two_measurement_sets_are_reduced_side_by_side(ninja, by_hand):
    import numpy as np
    from astropy.io import fits

    simulate()
    # Here a write to any column that a tool doesn't declare would be caught.
    with_a_manager_for_each_column("obs.ms", "apart.ms")
    lists = {"ms": ["obs.ms", "apart.ms"], "truth": ["truth.json"] * 2, "stem": ["a/", "b/"]}
    options = [f"--{name}={item}" for name, items in lists.items() for item in items]
    one_round = ["--set", "*.assess.min_gain=100"]
    ninja("run", f"{EXAMPLE}/survey.py:survey", *options, *one_round, "--quiet", "-j", 2)
    for stem in lists["stem"]:
        images = (fits.getdata(f"{each}round1-image.fits") for each in (stem, f"{by_hand}/"))
        assert np.array_equal(*images)
    solves = [record.events for record in kept_contracts() if record.scope == "quartical"]
    (first_start, first_end), (start, end) = ((e[3].observed_at, e[4].observed_at) for e in solves)
    assert max(first_start, start) < min(first_end, end)
    assert "+CORRECTED_DATA, FLAG_ROW" in ninja("history", "apart.ms")


def fresh_run(ninja, directory, *options):
    directory.mkdir()
    with chdir(directory):
        simulate()
        ninja("run", RECIPE, *INPUTS, "--quiet", *options)
    return directory


def steps_that_ran(output):
    return re.findall(r"^\[(.*)\] runs: ", output, re.MULTILINE)


@real_tools
def test_cached_reruns_equal_fresh_runs(ninja, workspace, tmp_path, by_hand):
    simulate()
    cached = ["run", RECIPE, *INPUTS, "--quiet", "--cache"]
    # Killed in the second solve, once that has begun to write.
    process = ninja.start(*cached)
    wait_until(Path("round1-image.fits").exists, 600)
    wait_until(lambda: list(Path(".shinobi/logs").glob("*/selfcal.2.solve.log")), 600)
    column_files = [path for path in Path("obs.ms").glob("table.f*") if path.stat().st_size > 1e6]
    before = [path.stat().st_mtime_ns for path in column_files]
    wait_until(lambda: [path.stat().st_mtime_ns for path in column_files] != before, 600)
    process.kill()
    process.wait()
    output = ninja(*cached, "--resume")
    assert steps_that_ran(output)[0] == "selfcal.2.solve"
    assert_same_reduction(workspace, by_hand, rounds=3)

    output = ninja(*cached, "--set", "selfcal.3.image.niter=1999")
    assert "[selfcal.3.image] runs: niter: 2000 -> 1999" in output
    assert steps_that_ran(output) == ["selfcal.3.image", "selfcal.3.assess", "draw"]

    # One round is enough to show that the flags of the first run are gone.
    (tmp_path / "gentle.lua").write_text(GENTLE)
    flagging = ["--set", f"flag.strategy={tmp_path}/gentle.lua", "--until", "selfcal.1"]
    ninja(*cached, *flagging)
    fresh = fresh_run(ninja, tmp_path / "fresh", *flagging)
    assert_same_reduction(workspace, fresh, rounds=1)
    with pytest.raises(AssertionError):
        assert_same_reduction(workspace, by_hand, rounds=0)


@real_tools
def test_cult_cargos_cabs_give_the_same_pixels(ninja, monkeypatch, workspace, by_hand):
    install(monkeypatch, CULT_CARGO)
    simulate()
    ninja("run", f"{EXAMPLE}/cult_cargo.py:selfcal", "--ms", "obs.ms")
    assert_same_reduction(workspace, by_hand, rounds=3)


def test_the_recipe_plans_without_its_tools(ninja):
    output = ninja("run", RECIPE, *INPUTS, "--dryrun", "--set", "selfcal.*.image.niter=500")
    assert (output.count("-niter 500 "), output.count("-niter 2000 ")) == (5, 1)
    assert "[ selfcal.2.solve ]  [ selfcal.2.mask ]\n    |\n    v\n[ selfcal.2.image ]\n" in output


SURVEY = [f"{EXAMPLE}/survey.py:survey", "--set", "*.assess.min_gain=100"]
SURVEY += [
    f"--{each}" for each in ("ms=a.ms", "ms=b.ms", "stem=a/", "stem=b/", *["truth=truth.json"] * 2)
]


def simulate_two():
    simulate()
    shutil.copytree("obs.ms", "a.ms")
    os.rename("obs.ms", "b.ms")


def assert_same_survey(ours, theirs):
    import numpy as np
    from astropy.io import fits
    from casacore.tables import table

    for field in "ab":
        images = (fits.getdata(f"{each}/{field}/round1-image.fits") for each in (ours, theirs))
        assert np.array_equal(*images)
        with (
            table(f"{ours}/{field}.ms", ack=False) as a,
            table(f"{theirs}/{field}.ms", ack=False) as b,
        ):
            for column in ("DATA", "FLAG", "MODEL_DATA", "CORRECTED_DATA"):
                assert np.array_equal(a.getcol(column), b.getcol(column)), column


@pytest.fixture(scope="module")
def local_survey(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("survey")):
        simulate_two()
        command = [sys.executable, "-m", "shinobi", "run", *SURVEY, "--quiet"]
        subprocess.run(command, env=os.environ | {"PATH": PATH}, check=True)
    return directory


@real_tools
def test_submitted_to_slurm_and_resumed_it_gives_the_same(ninja, slurm, workspace, local_survey):
    simulate_two()
    ninja("compile", *SURVEY, "--submit")
    wait_until(lambda: Path("b/round1.qc").exists(), 600)
    solve = json.loads(ninja("show", "field[1].selfcal.1.solve", "--json"))
    subprocess.run(["scancel", solve["job"]], check=True)
    found = status(ninja, code=1)
    assert "ended as CANCELLED" in found["steps"]["field[1].selfcal.1.solve"]["problem"]
    assert statuses(found)["field[1].selfcal.1.image"] == "not run"
    ninja("compile", *SURVEY, "--submit", "--resume")
    found = statuses(status(ninja))
    assert (found["field[1].image"], found["field[1].selfcal.1.solve"]) == ("cached", "ok")
    assert_same_survey(workspace, local_survey)


@real_tools
def test_over_ssh_it_gives_the_same(ninja, local_survey):
    name = f"survey-{os.urandom(4).hex()}"
    remote = f"{need('TESTBED_SSH_HOST', 'sshd')}:{name}"
    (far := Path(os.environ["TESTBED_SSH_HOME"], name)).mkdir()
    (far / ".venv").symlink_to(sys.prefix)
    simulate_two()
    ninja("run", *SURVEY, "--remote", remote, *(f"--include={each}" for each in os.listdir()))
    status(ninja)
    assert_same_survey(far, local_survey)
    shutil.rmtree(far)
