"""Steps as Slurm jobs, with a process that waits for them."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

import shinobi
from cluster_kit import status, until_paused
from engines import use_engine
from kit import changes, recipe, sh, wait_until, words
from reduction import RECIPE_FILE, data, observe, ran, reduction, text
from shinobi import Resources
from shinobi.clusters import ClusterLauncher
from shinobi.config import AppConfig
from shinobi.exceptions import BackendError, CabRunError, ConfigLoadError

RUN = ["--backend", "slurm", "run", "r.py:r"]
SHOW_JOB = 'scontrol show job "$SLURM_JOB_ID"'


def on_slurm(target, inputs=None, **section):
    return shinobi.run(target, inputs, backend="slurm", config=AppConfig(slurm=section))


def test_a_wait_in_the_queue_is_not_the_steps_time(slurm, ninja):
    on_slurm(sh("sleep 1"), options={"begin": "now+4"})
    run = json.loads(ninja("show", "--json"))
    (step,) = run["steps"]
    assert step["started"] > run["started"] + 2.5
    assert 0.5 < step["seconds"] < 2.5


def test_a_reduction_gives_the_same_data_and_shares_its_cache(slurm, ninja):
    observe()
    result = reduction()(backend="slurm", cache=True)
    assert (data(), text("dirty.txt"), ran()) == (
        "raw flag1 cal1",
        "raw flag1",
        "flag dirty cal image",
    )
    flag = result.sub_results["flag"]
    assert (flag.job_id.isdigit(), flag.scheduler_state) == (True, "COMPLETED")
    step = json.loads(ninja("show", "flag", "--json"))
    assert (step["job"], step["host"]) == (flag.job_id, "node1")
    assert step["used"]["peak_memory"] > 0
    assert reduction()(cache=True).cached
    assert list(Path(".shinobi").glob("[js][op][bo]*/*")) == []


def test_resources_and_options_become_directives(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "9")
    r = recipe()
    r.add_step("big", sh(SHOW_JOB, resources=Resources(cpus=1.5, memory="300MiB")))
    r.add_step("own", sh(SHOW_JOB, backend_settings={"slurm": {"nice": 7}}))
    result = on_slurm(r, options={"mem-per-cpu": "100M"}, steps={"o*": {"time": "1:00:00"}})
    big, own = (set(each.stdout.split()) for each in result.sub_results.values())
    assert {"CPUs/Task=2", "MinMemoryNode=300M", "TimeLimit=00:09:00"} <= big
    assert {"Nice=7", "TimeLimit=01:00:00", "MinMemoryCPU=100M"} <= own


@pytest.mark.parametrize(
    ("options", "resources", "message"),
    [({"partition": "nowhere"}, None, "(?i)invalid partition"), ({}, Resources(gpus=1), "gres")],
)
def test_what_slurm_refuses_fails_the_step_with_its_words(slurm, options, resources, message):
    with pytest.raises(BackendError, match=message):
        on_slurm(sh("true", resources=resources), options=options)


def test_an_option_that_shinobi_needs_is_refused():
    with pytest.raises(ConfigLoadError, match="--output itself"):
        AppConfig.load(slurm={"options": {"output": "x"}})


@pytest.mark.parametrize("comment", ['a b #c "d" \\ $HOME', "one\n#SBATCH --nice=5\ntouch owned"])
def test_names_paths_and_values_stay_text(slurm, monkeypatch, ninja, comment):
    (directory := Path(f"it's 100%j $(touch owned) {comment}")).mkdir()
    monkeypatch.chdir(directory)
    r = recipe().add_step(
        "a b\ntouch owned", sh(f'{SHOW_JOB}; printf %s "$1" > out', {"v": "str"}), v=comment
    )
    shown = on_slurm(r, options={"comment": comment}).stdout
    assert (f"Comment={comment}" in shown, "Nice=0" in shown) == (True, True)
    assert (Path("out").read_text(), sorted(os.listdir())) == (comment, [".shinobi", "out"])
    ninja.recipe("""r = recipe({"v": "str"})
r.add_step("a b\\ntouch owned", sh('printf %s "$1" > later', {"v": "str"}), v=r.inputs.v)""")
    ninja("compile", "r.py:r", "--submit", "--v", comment)
    status(ninja)
    assert (Path("later").read_text(), os.path.exists("owned")) == (comment, False)


def test_an_allocation_does_not_leak_into_new_jobs(slurm, monkeypatch):
    leaks = {"SLURM_MEM_PER_CPU": "7", "SLURM_CPU_BIND": "none", "SQUEUE_PARTITION": "other"}
    for name, value in (leaks | {"SLURM_ARRAY_TASK_ID": "3", "MINE": "kept"}).items():
        monkeypatch.setenv(name, value)
    seen = on_slurm(sh("env")).stdout.splitlines()
    assert "MINE=kept" in seen
    assert not {f"{name}={value}" for name, value in leaks.items()}.intersection(seen)


def scatter(count, script='echo "$1"'):
    r = recipe()
    return r.add_step("each", sh(script, {"n": "int"}), n=list(range(count)), scatter="n")


def test_a_scatter_is_one_array_and_needs_no_accounting(slurm, monkeypatch):
    # Each slice is slow to prepare, as on a busy file system.
    submit = ClusterLauncher.submit
    monkeypatch.setattr(ClusterLauncher, "submit", lambda *a: time.sleep(0.15) or submit(*a))
    result = on_slurm(scatter(12, 'echo "$1" "$SLURM_ARRAY_TASK_COUNT"'))
    assert result.stdout.splitlines() == [f"{n} 12" for n in range(12)]
    assert (slurm.calls("sbatch"), slurm.calls("sacct")) == (1, 0)


def test_jobs_in_flight_are_capped_and_not_by_max_workers(slurm):
    on_slurm(scatter(4, "echo + >> seen; sleep 2; echo - >> seen"), max_jobs=2)
    marks = words("seen")
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(9)) == 2


def test_a_full_queue_is_waited_for(slurm, capfd):
    limit = 'echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1'
    slurm.wrap(
        "sbatch",
        f's=$(cat); case $s in *--array=0-[2-9]*) {limit};; esac; echo "$s" | "$real" "$@"',
    )
    assert on_slurm(scatter(5)).stdout.split() == list("01234")


def test_a_lost_answer_of_sbatch_runs_no_job_twice(slurm):
    lost = 'echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1'
    slurm.wrap("sbatch", f'"$real" "$@"; {lost}')
    assert on_slurm(sh("echo once >> ran")).success
    assert (ran(), slurm.calls("sbatch")) == ("once", 1)


def test_nothing_is_rolled_back_under_a_job_that_slurm_took_late(slurm):
    observe()
    slurm.wrap("squeue", '[ ! -e twice ] || exec "$real" "$@"')
    lose = 'mkdir once && { "$real" "$@"; until [ -e paused ]; do sleep 0.1; done; }'
    slurm.wrap("sbatch", f'{lose} && {{ echo timed out >&2; exit 1; }}; touch twice; "$real" "$@"')
    first = 'touch paused; for n in $(seq 300); do echo x >> "$1/data"; sleep 0.1; done'
    cal = changes(f'echo cal >> "$1/data"; [ -e paused ] || {{ {first}; }}')
    on_slurm(recipe().add_step("cal", cal, ms="obs.ms"))
    assert (data(), slurm.jobs()) == ("raw cal", {})


def test_output_shows_while_the_job_runs(slurm, ninja):
    ninja.recipe('r = sh("echo early; while [ ! -e go ]; do sleep 0.1; done")')
    process = ninja.start(*RUN)
    assert any(line.endswith("] early\n") for line in process.stdout)
    Path("go").touch()
    assert process.wait(60) == 0


def test_a_scheduler_that_fails_to_answer_fails_no_job(slurm, capfd):
    slurm.wrap(
        "squeue",
        '[ $(grep -c squeue "${0%/*}/calls") -gt 4 ] && exec "$real" "$@"; echo down >&2; exit 1',
    )
    assert on_slurm(sh("true")).success
    assert capfd.readouterr().err.count("slurm doesn't answer, and is asked again: down") == 1


@pytest.mark.parametrize("sacct", ["true", "echo down >&2; exit 1", "exit 127", '"$real" "$@"'])
def test_a_job_that_squeue_does_not_list_needs_no_sacct(slurm, sacct):
    slurm.wrap("squeue", "true")
    slurm.wrap("sacct", sacct)
    assert on_slurm(sh("sleep 1; echo fine; exit 7")).returncode == 7


def test_jobs_run_while_accounting_is_down(slurm):
    with slurm.without_accounting():
        assert on_slurm(sh("echo fine")).stdout == "fine\n"


def paused_in_cal(ninja, *more, **options):
    observe()
    ninja.recipe(RECIPE_FILE)
    Path("pause-cal").touch()
    process = ninja.start(*RUN, *more, **options)
    until_paused()
    Path("pause-cal").unlink()
    return process


def test_a_requeued_job_starts_from_clean_data(slurm, ninja):
    process = paused_in_cal(ninja)
    slurm.control("requeue", slurm.job_of("cal"))
    assert "step 'cal' is tried again: Slurm requeued job" in process.communicate(timeout=120)[0]
    assert (process.returncode, data()) == (0, "raw flag1 cal1")


def test_a_time_limit_is_named_and_rolled_back(slurm, ninja):
    process = paused_in_cal(ninja)
    slurm.control("update", f"job={slurm.job_of('cal')}", "EndTime=now+2")
    assert "ended as TIMEOUT: it reached its time limit" in process.communicate(timeout=180)[0]
    assert (process.returncode, data()) == (1, "raw flag1")


@pytest.mark.parametrize(
    ("state", "kind"),
    [
        ("NODE_FAIL", "node_failure"),
        ("PREEMPTED", "preemption"),
        ("OUT_OF_MEMORY", "out_of_memory"),
    ],
)
def test_mishaps_are_named_and_tried_again_only_on_request(slurm, state, kind):
    slurm.relabel("FAILED", state)
    script = (
        'echo cal >> "$1/data"; echo $SLURM_MEM_PER_NODE >> memory; [ $(wc -l < memory) -gt 2 ]'
    )
    cab = changes(script).model_copy(update={"resources": Resources(memory="100MiB")})
    r = recipe().add_step("cal", cab, ms="obs.ms")
    observe()
    with pytest.raises(CabRunError, match=f"ended as {state}"):
        on_slurm(r)
    assert on_slurm(r, retries={kind: 1}).success
    assert (data(), text("memory")) == (
        "raw cal",
        f"100 100 {200 if kind == 'out_of_memory' else 100}",
    )


def test_a_job_that_can_never_start_says_so_and_ctrl_c_cancels_it(slurm, ninja):
    ninja.recipe('r = sh("true", resources=Resources(cpus=500))')
    process = ninja.start(*RUN)
    assert any("can't start: PartitionConfig" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), slurm.jobs()) == (130, {})


def test_ctrl_c_cancels_the_job_and_rolls_back(slurm, ninja):
    process = paused_in_cal(ninja)
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), slurm.jobs(), data()) == (130, {}, "raw flag1")


def test_after_a_kill_nothing_is_restored_under_a_job_that_still_writes(slurm, ninja):
    observe()
    for_ever = 'touch paused; while :; do echo x >> "$1/data"; sleep 0.1; done'
    writes = f'echo cal >> "$1/data"; [ -e again ] || {{ {for_ever}; }}'
    ninja.recipe(f'r = recipe().add_step("cal", changes({writes!r}), ms="obs.ms")')
    process = ninja.start(*RUN)
    until_paused()
    # Neither the watchdog nor the next command can reach Slurm.
    slurm.wrap("squeue", "echo down >&2; exit 1")
    asked = slurm.calls("squeue")
    process.kill()
    process.wait()
    Path("again").touch()
    wait_until(lambda: slurm.calls("squeue") > asked and len(words("obs.ms/data")) > 40)
    assert "may still be writing, and can't be stopped: down" in ninja.fails("run", "r.py:r")
    assert (len(slurm.jobs("running")), words("obs.ms/data")[:3]) == (1, ["raw", "cal", "x"])

    slurm.wrap("squeue", 'exec "$real" "$@"')
    assert "obs.ms was rolled back" in ninja("run", "r.py:r")
    assert (slurm.jobs(), data()) == ({}, "raw cal")


def test_an_image_runs_in_apptainer_unless_the_backend_says_native(slurm, ninja, monkeypatch):
    image = use_engine("apptainer", monkeypatch).image
    cab = sh("echo ${APPTAINER_NAME:+inside}", image=image)
    assert on_slurm(cab).stdout == "inside\n"
    assert shinobi.run(cab, backend="slurm+native").stdout == "\n"
    ninja.recipe(f"r = recipe().add_step('a', sh('true', image={image!r})).add_step('b', sh(':'))")
    for command in (["run"], ["compile", "--submit"]):
        assert "has no image" in ninja.fails("--backend", "slurm+apptainer", *command, "r.py:r")
    assert slurm.calls("sbatch") == 2


def test_a_python_step_is_a_job_if_it_asks_for_resources(slurm, ninja):
    ninja.recipe("""
        import os

        class Where(BaseModel):
            job: str | None

        def where() -> Where:
            return Where(job=os.environ.get("SLURM_JOB_ID"))

        r = recipe()
        r.add_step("light", pystep()(where))
        r.add_step("heavy", pystep()(where), resources=Resources(cpus=1))
    """)
    ninja("--backend", "slurm+apptainer", "run", "r.py:r")
    light, heavy = (json.loads(ninja("show", step, "--json")) for step in ("light", "heavy"))
    assert (light["outputs"], heavy["outputs"]) == ({}, {"job": heavy["job"]})


def test_without_slurm_the_message_says_what_is_missing(monkeypatch, ninja):
    ninja.recipe('r = sh("true")')
    Path("sh").symlink_to("/bin/sh")
    monkeypatch.setenv("PATH", os.getcwd())
    assert "scontrol is not on PATH" in ninja.fails(*RUN)
