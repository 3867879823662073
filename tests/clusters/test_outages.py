"""A Slurm controller that is busy, down or absent."""

import shutil
import signal
from pathlib import Path

import pytest

from cluster_kit import status
from reduction import ran

BUSY = "slurm_load_ctl_conf error: Socket timed out on send/recv operation"
DOWN = "slurm_load_ctl_conf error: Unable to contact slurm controller (connect failure)"
ABSENT = "scontrol: fatal: Could not establish a configuration source"
LOCAL_THEN_JOB = """
    r = recipe().add_step("here", sh("echo here >> ran; touch down"))
    r.add_step("job", sh("echo job >> ran", backend="slurm"), after="here")
"""
CALLS_A_JOB = """
    @pystep()
    def r() -> None:
        sh("echo job >> ran")(backend="slurm")
"""


def fail(slurm, message, *, when="true", times=1000):
    count = f"{slurm.bin}/failures"
    failing = f"{when} && echo >> {count} && [ $(wc -l < {count}) -le {times} ]"
    slurm.real["scontrol"] = shutil.which("scontrol")
    slurm.wrap("scontrol", f'{failing} && {{ echo "{message}" >&2; exit 1; }}; exec "$real" "$@"')


@pytest.mark.parametrize("message", [BUSY, DOWN, ABSENT])
def test_without_an_answer_no_step_starts(slurm, ninja, message):
    fail(slurm, message)
    ninja.recipe(LOCAL_THEN_JOB)
    assert (message in ninja.fails("run", "r.py:r"), ran()) == (True, "")


@pytest.mark.parametrize("when", ["true", "[ -e down ]"])
def test_a_busy_controller_fails_no_step(slurm, ninja, when):
    fail(slurm, BUSY, when=when, times=2)
    ninja.recipe(LOCAL_THEN_JOB)
    ninja("run", "r.py:r")
    assert ran() == "here job"


def test_a_call_in_the_middle_of_a_run_waits_for_the_controller(slurm, ninja):
    fail(slurm, DOWN, times=2)
    ninja.recipe(CALLS_A_JOB)
    assert ("is asked again" in ninja("run", "r.py:r"), ran()) == (True, "job")


def test_it_does_not_wait_where_there_is_no_slurm(slurm, ninja):
    fail(slurm, ABSENT)
    ninja.recipe(CALLS_A_JOB)
    assert ABSENT in ninja.fails("run", "r.py:r")


def test_ctrl_c_ends_the_wait(slurm, ninja):
    fail(slurm, DOWN)
    ninja.recipe(CALLS_A_JOB)
    process = ninja.start("run", "r.py:r")
    assert any("is asked again" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130


def test_the_last_job_of_a_detached_run_waits_too(slurm, ninja):
    fail(slurm, DOWN, when='[ -n "$_IN_A_JOB" ]', times=2)
    Path("c.yml").write_text("slurm: {setup: [export _IN_A_JOB=1]}")
    ninja.recipe('r = sh("true")')
    ninja("--config", "c.yml", "compile", "r.py:r", "--submit")
    assert status(ninja)["status"] == "ok"
    assert len((slurm.bin / "failures").read_text()) > 2
