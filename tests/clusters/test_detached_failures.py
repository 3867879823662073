"""Detached runs whose jobs fail, or are cancelled, requeued or lost."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from cluster_kit import SUBMIT, claims, kill_with_children, status, statuses, until_paused
from engines import use_engine
from kit import wait_until
from reduction import data, edit, observe, ran, text
from shinobi.store.journal import records_in


def test_a_failure_cancels_what_depends_on_it_and_resume_goes_on(toy, ninja, slurm):
    Path("fail-cal").touch()
    ninja(*SUBMIT)
    found = status(ninja, code=1)
    assert statuses(found) == {"flag": "ok", "dirty": "ok", "cal": "failed", "image": "not run"}
    assert (data(), claims(), slurm.jobs("pending"), ran()) == (
        "raw flag1",
        [],
        {},
        "flag dirty cal",
    )
    assert found["continue"] == "ninja compile --resume r.py:r --submit"
    Path("fail-cal").unlink()
    assert "Use --resume" in ninja.fails(*SUBMIT)
    ninja(*found["continue"].split()[1:])
    status(ninja)
    assert (data(), ran()) == ("raw flag1 cal1", "cal image")


def paused_in_cal(ninja):
    Path("pause-cal").touch()
    ninja(*SUBMIT)
    until_paused()
    Path("pause-cal").unlink()


def kill_outright(slurm, step):
    """As when its node is lost: it has no time to roll back."""
    assert os.system(f"{slurm.real['scancel']} --full --signal=KILL {slurm.job_of(step)}") == 0


def test_the_submission_holds_the_claims_until_it_is_cancelled(toy, ninja, slurm):
    paused_in_cal(ninja)
    now = json.loads(ninja("status", "--json"))
    assert (now["status"], sorted(now["jobs"].values())) == (
        "running",
        ["PENDING (Dependency)"] * 2 + ["RUNNING"],
    )
    assert "is still running" in ninja.fails("workspace", "release", now["id"])
    other = ninja.start("run", "r.py:other")
    assert "obs.ms is held by run" in other.stdout.readline()
    other.terminate()
    other.wait()
    second = ninja.start("compile", "r.py:other", "--submit")
    assert "obs.ms is held by run" in second.stdout.readline()
    ninja("cancel")
    assert second.wait() == 143
    shutil.copy(".shinobi/r/handle.json", "copy.json")
    ninja("cancel", "copy.json")
    assert (data(), claims(), slurm.jobs()) == ("raw flag1", [], {})
    assert status(ninja, "r", code=1)["status"] == "interrupted"
    assert "is not running" in ninja.fails("cancel", "r")


def test_the_last_job_rolls_back_after_a_lost_node(toy, ninja, slurm):
    slurm.wrap("squeue", '"$real" "$@" | sed -E "/cal@/s/[|](FAILED|CANCELLED)[|]/|NODE_FAIL|/"')
    paused_in_cal(ninja)
    kill_outright(slurm, "cal")
    found = status(ninja, code=1)
    assert "ended as NODE_FAIL: its node failed" in found["steps"]["cal"]["problem"]
    assert (data(), claims()) == ("raw flag1", [])


def test_a_lost_job_is_tried_again_on_request(toy, ninja, slurm, monkeypatch):
    monkeypatch.setenv("SHINOBI_SLURM__RETRIES__OUT_OF_MEMORY", "1")
    monkeypatch.setenv("SHINOBI_SLURM__STEPS", '{"cal": {"cpus-per-task": 3}}')
    slurm.wrap(
        "squeue", '"$real" "$@" | sed -E "/cal@/s/[|](FAILED|CANCELLED)[|]/|OUT_OF_MEMORY|/"'
    )
    paused_in_cal(ninja)
    kill_outright(slurm, "cal")
    assert status(ninja)["steps"]["cal"]["starts"] == 2
    assert (data(), text("image.txt")) == ("raw flag1 cal1", "raw flag1 cal1")
    assert "--mem=3072M" in max(Path(".shinobi/submissions").glob("*/scripts/*cal*")).read_text()


def test_another_try_undoes_what_a_functions_calls_had_done(slurm, ninja, monkeypatch):
    monkeypatch.setenv("SHINOBI_SLURM__RETRIES__NODE_FAILURE", "1")
    slurm.relabel("FAILED", "NODE_FAIL")
    observe("data/obs.ms")
    ninja.recipe("""
        import os
        from reduction import *

        @pystep()
        def drive() -> None:
            writer("flag")(ms="data/obs.ms", n=1)
            if not Path("again").exists():
                Path("again").touch()
                os._exit(1)

        r = recipe().add_step("drive", drive)
    """)
    ninja(*SUBMIT)
    status(ninja)
    assert (data("data/obs.ms"), ran(), claims()) == ("raw flag1", "flag flag", [])


def test_a_lost_jobs_container_is_stopped_before_the_rollback(slurm, ninja, monkeypatch):
    image = use_engine("docker", monkeypatch).image
    observe()
    script = 'touch paused; for n in $(seq 600); do echo x >> "$1/data"; sleep 0.1; done'
    ninja.recipe(f"""
        cal = changes({script!r}).model_copy(update={{"image": {image!r}}})
        r = recipe().add_step("cal", cal, ms="obs.ms")
    """)
    # The last job comes well after the lost one's last heartbeat.
    monkeypatch.setenv("SHINOBI_SLURM__SETUP", '["[ ! -e late ] || sleep 3"]')
    ninja("--backend", "docker", *SUBMIT)
    until_paused()
    Path("late").touch()
    (note,) = Path(".shinobi/jobs").iterdir()
    kill_with_children(next(records_in(note.read_bytes().splitlines()))["owner"][3])
    status(ninja, code=1)
    time.sleep(0.5)
    assert data() == "raw"


@pytest.mark.parametrize("lost_after", ["cal", "finish"])
def test_a_link_job_that_is_requeued_submits_nothing_twice(slurm, ninja, lost_after):
    observe()
    ninja.recipe("""
        from reduction import *

        class Numbers(BaseModel):
            all: list[int]

        @pystep()
        def choose() -> Numbers:
            return Numbers(all=[1])

        r = recipe().add_step("choose", choose)
        script = 'echo cal >> ran; echo cal >> $1/data; until [ -e go ]; do sleep 0.1; done'
        cal = changes(script, n="int")
        r.add_step("cal", cal, ms="obs.ms", n=r.outputs.choose.all, scatter="n")
    """)
    lose = (
        f'case "$*" in *-{lost_after}.sbatch) mkdir lost && {{ touch paused; sleep 300; }};; esac'
    )
    slurm.wrap("sbatch", f'"$real" "$@"; {lose}; true')
    ninja(*SUBMIT)
    until_paused()
    slurm.control("requeue", link := slurm.job_of("link"))
    wait_until(lambda: link in slurm.jobs("pending"), 60)
    # In the second of the requeue, the node would take the job's credential for revoked.
    slurm.control("update", f"job={link}", "StartTime=now+2")
    wait_until(lambda: link not in slurm.jobs(), 200)
    wait_until(lambda: not any(name.startswith("cal") for name in slurm.jobs("pending").values()))
    time.sleep(3 * (lost_after == "cal"))
    Path("go").touch()
    status(ninja)
    assert (data(), ran(), claims()) == ("raw cal", "cal", [])


def test_a_time_limit_is_named(toy, ninja, slurm):
    paused_in_cal(ninja)
    slurm.control("update", f"job={slurm.job_of('cal')}", "EndTime=now+2")
    assert "ended as TIMEOUT" in status(ninja, code=1)["problem"]
    assert (data(), claims()) == ("raw flag1", [])


def test_a_requeued_job_starts_from_clean_data(toy, ninja, slurm):
    paused_in_cal(ninja)
    slurm.control("requeue", job := slurm.job_of("cal"))
    wait_until(lambda: job in slurm.jobs("pending"), 60)
    # Slurm would hold it back for two minutes.
    slurm.control("update", f"job={job}", "StartTime=now+2")
    assert status(ninja)["steps"]["cal"]["starts"] == 2
    assert data() == "raw flag1 cal1"


def test_when_every_job_is_killed_the_next_run_recovers(toy, ninja, slurm):
    paused_in_cal(ninja)
    os.system(f"{slurm.real['scancel']} {' '.join(slurm.jobs('pending'))}")
    kill_outright(slurm, "cal")
    assert status(ninja, code=1)["status"] == "killed"
    ninja("run", "r.py:r", "--resume")
    assert (data(), claims()) == ("raw flag1 cal1", [])


HELD = """
    from reduction import *
    cal = changes('cat "$2" >> "$1/data"', sky="File")
    cal.backend_settings["slurm"] = {"hold": True}
    r = recipe().add_step("cal", cal, ms="data/obs.ms", sky="sky")
"""


def another_disk():
    shutil.move("data", "shared")
    observe("data/obs.ms")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: edit("data/obs.ms/data"), "has changed since"),
        (lambda: edit("sky"), "is not as it was at submission"),
        (another_disk, "is not what the run has claimed"),
    ],
)
def test_a_node_touches_no_data_but_the_submissions(slurm, ninja, change, message):
    observe("data/obs.ms")
    Path("sky").write_text("sky\n")
    ninja.recipe(HELD)
    ninja(*SUBMIT)
    change()
    before = data("data/obs.ms")
    slurm.control("release", min(slurm.jobs(), key=int))
    assert message in status(ninja, code=1)["problem"]
    assert data("data/obs.ms") == before


def test_a_refused_job_leaves_nothing_of_the_submission(toy, ninja, slurm, monkeypatch):
    monkeypatch.setenv("SHINOBI_SLURM__OPTIONS", '{"hold": true}')
    monkeypatch.setenv("SHINOBI_SLURM__STEPS", '{"cal": {"partition": "nowhere"}}')
    assert "nowhere" in ninja.fails(*SUBMIT)
    assert (slurm.jobs(), os.path.exists(".shinobi/r/handle.json")) == ({}, False)
    ninja("run", "r.py:r")
    assert (data(), claims()) == ("raw flag1 cal1", [])


def test_when_no_job_can_start_shinobi_the_status_says_why(slurm, ninja, monkeypatch):
    ninja.recipe('r = sh("true")')
    monkeypatch.setenv("SHINOBI_SLURM__SETUP", '["modul load python"]')
    ninja(*SUBMIT)
    wait_until(lambda: not slurm.jobs(), 120)
    assert "modul: command not found" in status(ninja, code=1)["problem"]


def test_a_slice_that_was_cancelled_for_another_is_run_with_no_record_of_its_job(slurm, ninja):
    slurm.wrap("squeue", '"$real" "$@" | grep -v CANCELLED')
    slurm.wrap("sacct", "exit 1")
    ninja.recipe("""
        one = recipe({"n": "int"}, name="one")
        one.add_step("a", sh('[ $1 != 1 ]', {"n": "int"}), n=one.inputs.n)
        one.add_step("b", sh('touch b$1', {"n": "int"}), n=one.inputs.n, after="a")
        r = recipe().add_step("each", one, n=[0, 1], scatter="n")
    """)
    # The slices of b then share an array, and those of a don't.
    Path("c.yml").write_text('slurm: {steps: {"each[1].a": {nice: 1}}}')
    ninja("--config", "c.yml", *SUBMIT)
    assert list(statuses(status(ninja, code=1)).values()) == ["ok", "ok", "failed", "not run"]
