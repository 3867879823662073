"""However a run is stopped, none of its processes is left."""

import os
import signal
import time
from pathlib import Path

import pytest

from kit import is_alive, wait_until, words

FAMILY = """
    # A child, one in a session of its own, and one with an empty environment.
    tool = sh('''
        sleep 300 & echo $! >> pids
        setsid sleep 300 & echo $! >> pids
        env -i sleep 300 & echo $! >> pids
        echo $$ >> pids; wait''')
    r = recipe().add_step("a", tool).add_step("b", tool).add_step("later", sh("touch later"))
"""


def started(count):
    wait_until(lambda: Path("pids").exists() and len(words("pids")) >= count)
    return [int(pid) for pid in words("pids")]


def default_sigint():
    # A shell starts background jobs, such as a test run, with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_a_signal_stops_every_child(ninja, number, code, workers):
    ninja.recipe(FAMILY)
    process = ninja.start("run", "r.py:r", "-j", workers, preexec_fn=default_sigint)
    pids = started(4 * workers)
    process.send_signal(number)
    output, _ = process.communicate(timeout=30)
    assert process.returncode == code
    assert not any(map(is_alive, pids))
    assert "Traceback" not in output
    assert "interrupted" in output
    assert not Path("later").exists()
    assert "interrupted" in ninja("runs")


@pytest.mark.parametrize("whole_group", [False, True])
def test_after_sigkill_no_tool_runs_and_the_next_run_works(ninja, whole_group):
    ninja.recipe(FAMILY + "    fine = sh('echo fine')")
    process = ninja.start("run", "r.py:r", "-j", 2, start_new_session=True)
    pids = started(8)
    (os.killpg if whole_group else os.kill)(process.pid, signal.SIGKILL)
    process.wait()
    wait_until(lambda: not any(map(is_alive, pids)))
    assert "killed" in ninja("runs")
    assert "[tool] fine" in ninja("run", "r.py:fine")


def test_a_tool_may_clean_up_and_is_heard_doing_it(ninja):
    ninja.recipe("t = sh('trap \"echo tidied; exit 1\" TERM; echo $$ > pids; sleep 300 & wait')")
    process = ninja.start("run", "r.py:t")
    started(1)
    process.terminate()
    assert "[tool] tidied" in process.communicate(timeout=30)[0]


@pytest.mark.parametrize("twice", [False, True])
def test_a_tool_that_ignores_sigterm_is_killed(ninja, twice):
    ninja.recipe("t = sh('trap \"\" TERM; echo $$ > pids; sleep 300')")
    process = ninja.start("run", "r.py:t", preexec_fn=default_sigint)
    (pid,) = started(1)
    process.send_signal(signal.SIGINT)
    if twice:
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == 130
    assert not is_alive(pid)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_children_of_a_python_step_are_stopped_too(ninja, workers, number):
    ninja.recipe("""
        import subprocess, time

        @pystep()
        def slow() -> None:
            subprocess.Popen(["sh", "-c", "echo $$ > pids; exec sleep 300"])
            while True:
                time.sleep(0.05)

        r = recipe().add_step("slow", slow)
    """)
    process = ninja.start("run", "r.py:r", "-j", workers)
    (pid,) = started(1)
    process.send_signal(number)
    assert process.wait(timeout=30) == (143 if number == signal.SIGTERM else -9)
    wait_until(lambda: not is_alive(pid))


def test_under_nohup_a_hangup_is_ignored(ninja):
    ninja.recipe("t = sh('echo $$ > pids; until [ -e go ]; do sleep 0.02; done; echo survived')")
    process = ninja.start("run", "r.py:t", prefix=["nohup"])
    started(1)
    process.send_signal(signal.SIGHUP)
    Path("go").touch()
    assert "[tool] survived" in process.communicate(timeout=30)[0]
    assert process.returncode == 0
