"""A failure says which step, why, and where to look."""

import os
import re
import resource
import sys
from pathlib import Path

import pytest

from kit import changes, recipe, sh
from shinobi import Cab, pystep
from shinobi.exceptions import BackendError, CabRunError, ParameterError, StepError

FAILS = sh("seq 100; echo 'no such column' >&2; exit 3")


def test_a_cab_by_itself_returns_its_failure():
    result = FAILS()
    assert (result.success, result.returncode, result.stderr) == (False, 3, "no such column\n")


def test_a_failure_shows_the_step_its_command_its_last_lines_and_its_log(ninja):
    ninja.recipe("""
        bad = sh("seq 100; echo no such $1; exit 3", {"what": "str"})
        r = recipe().add_step("solve", bad, what="column").add_step("later", sh("true"))
    """)
    output = ninja.fails("run", "r.py:r", "--quiet")
    assert "step 'solve' in recipe 'r' failed (returncode 3)" in output
    assert "command: sh -c 'seq 100; echo no such $1; exit 3' tool column" in output
    assert "    100\n    no such column\n" in output
    assert "\n    50\n" not in output
    assert "not run: later" in output
    assert Path(re.search("log: (.*)", output)[1]).read_text().endswith("no such column\n")


def test_a_step_killed_by_a_signal_says_so():
    with pytest.raises(CabRunError, match="killed by SIGSEGV"):
        recipe().add_step("a", sh("kill -SEGV $$"))()


@pytest.fixture
def small_cgroup():
    """The file by which a process joins a cgroup of 150 MB."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = dict(line.split(":", 2)[1:] for line in lines)
    version_1 = "memory" in groups
    parent = "/memory" + groups["memory"] if version_1 else groups.get("", "")
    group = Path(f"/sys/fs/cgroup{parent}/shinobi-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"can't make a cgroup: {error}")
    try:
        limit = group / ("memory.limit_in_bytes" if version_1 else "memory.max")
        if not limit.exists():
            pytest.skip("the memory controller is not delegated to this cgroup")
        limit.write_text("150M")
        yield group / "cgroup.procs"
    finally:
        from kit import wait_until

        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_a_step_killed_for_memory_says_so(ninja, small_cgroup):
    ninja.recipe(f"t = sh('exec {sys.executable} -c \"x = b\\'x\\' * 2**31\"')")
    join = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', str(small_cgroup)]
    assert "ran out of memory" in ninja.fails("run", "r.py:t", prefix=join)


def test_a_plain_sigkill_is_not_blamed_on_memory():
    assert "killed by SIGKILL" in sh("kill -KILL $$")().failure_report


def test_a_missing_input_is_refused_before_launch():
    with pytest.raises(ParameterError, match=r"ms names obs\.ms, which doesn't exist"):
        changes("touch ran")(ms="obs.ms")
    assert not Path("ran").exists()


def test_a_missing_input_of_a_late_step_is_refused_before_the_first():
    r = recipe({"sky": "File"}).add_step("long", sh("touch ran"))
    r.add_step("late", sh("true", {"sky": "File"}), sky=r.inputs.sky)
    with pytest.raises(ParameterError, match=r"step 'late'.*sky\.txt"):
        r(sky="sky.txt")
    assert not Path("ran").exists()


@pytest.mark.parametrize("workers", [1, 2])
def test_an_input_may_be_made_by_an_earlier_step_that_does_not_declare_it(workers):
    r = recipe().add_step("make", sh("sleep 0.1; echo made > x"))
    r.add_step("use", sh('cat "$1"', {"x": "File"}), x="x")
    assert r(max_workers=workers).sub_results["use"].stdout == "made\n"


def test_a_missing_required_output_fails_the_step():
    meta = {"image": {"implicit": "{prefix}-image.fits"}}
    with pytest.raises(ParameterError, match=r"didn't make a-image\.fits"):
        sh("true", {"prefix": "str"}, {"image": "File"}, meta=meta)(prefix="a")
    assert sh("true", {"prefix": "str"}, {"image": ("File", None)}, meta=meta)(prefix="a").success


def test_a_missing_program_is_refused_before_the_first_step():
    absent = Cab(**{**dict(FAILS), "command": "no-such-imager"})
    with pytest.raises(BackendError, match="step 'b': the command 'no-such-imager' is not on PATH"):
        recipe().add_step("a", sh("touch ran")).add_step("b", absent)()
    assert not Path("ran").exists()


def test_a_script_that_cannot_start_says_why():
    Path("script").write_text("echo hello")
    with pytest.raises(BackendError, match="chmod"):
        Cab(**{**dict(FAILS), "command": "./script"})()


@pystep()
def divide(by: int = 0) -> None:
    print(1 / by)


def test_a_function_raises_its_own_error_alone_and_a_step_error_in_a_recipe():
    with pytest.raises(ZeroDivisionError):
        divide()
    with pytest.raises(StepError, match="step 'd' in recipe 'r' failed") as caught:
        recipe().add_step("d", divide)()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_sys_exit_in_a_function_fails_only_its_step():
    @pystep()
    def leaves() -> None:
        sys.exit(0)

    with pytest.raises(StepError, match=r"sys\.exit\(0\)"):
        recipe().add_step("a", leaves)()


@pytest.mark.parametrize("target", ["r", "broken"])
def test_a_traceback_shows_only_the_users_frames(ninja, target):
    ninja.recipe("""
        def helper():
            return 1 / 0

        @pystep()
        def broken() -> None:
            helper()

        r = recipe().add_step("a", broken)
    """)
    output = ninja("run", f"r.py:{target}", code=1)
    assert re.findall(r'File ".*/(.*)", line \d+, in (.*)', output) == [
        ("r.py", "broken"),
        ("r.py", "helper"),
    ]
    assert "in helper" in ninja("logs", "a" if target == "r" else "broken")


def test_a_mistake_in_the_recipe_file_points_at_its_line(ninja):
    ninja.recipe("r = recipe({'ms': 'MS'})\nr.inputs.mss")
    output = ninja.fails("run", "r.py:r")
    assert "did you mean 'ms'" in output
    assert 'r.py", line 5' in output
    ninja.recipe("r = (")
    assert "SyntaxError" in ninja.fails("run", "r.py:r")


def test_a_full_disk_under_the_logs_is_reported_once_and_the_run_goes_on(ninja):
    ninja.recipe("r = recipe().add_step('a', sh('seq 99999')).add_step('b', sh('seq 99999'))")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    output = ninja.fails("run", "r.py:r", "--quiet", code=0, preexec_fn=little_room)
    assert output.count("'step-logs' failed") == 1
    assert "record of this run is incomplete" in output
    assert "2 steps ran" in output
    assert "r" in ninja("runs").split()


def test_a_full_disk_under_the_terminal_gives_no_traceback(ninja):
    import subprocess

    ninja.recipe("t = sh('echo hello; touch done')")
    with open("/dev/full", "w") as full:
        process = ninja.start("run", "r.py:t", stdout=full, stderr=subprocess.PIPE)
        errors = process.communicate(timeout=30)[1]
    assert "No space left" in errors
    assert "Traceback" not in errors
    assert Path("done").exists()


def test_without_a_place_for_its_record_a_run_works_and_says_so(capsys):
    Path(".shinobi").touch()
    assert sh("echo hello")().stdout == "hello\n"
    assert "keeps no record" in capsys.readouterr().err


def test_a_variable_that_no_environment_can_hold_is_explained(ninja):
    ninja.recipe("t = sh('true', env={'A=B': 'x'})")
    assert "check the cab's env" in ninja.fails("run", "r.py:t")
