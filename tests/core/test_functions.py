"""A step's function shares the engine's process, and what it does there must not reach the rest."""

import ctypes
import os
import signal
import tempfile
import threading
from pathlib import Path

import pytest

from kit import is_alive, recipe, sh, wait_until, words
from shinobi import pystep
from shinobi.exceptions import ShinobiError


def threads_can_have_a_directory():
    answers = []
    thread = threading.Thread(target=lambda: answers.append(ctypes.CDLL(None).unshare(0x200)))
    thread.start()
    thread.join()
    return answers == [0]


def test_a_function_may_end_in_a_directory_that_is_gone():
    @pystep()
    def wander() -> None:
        with tempfile.TemporaryDirectory() as directory:
            os.chdir(directory)

    here = Path.cwd()
    recipe().add_step("wander", wander).add_step("make", sh("touch made"))()
    assert (here / "made").exists()


def test_a_function_that_changes_directory_moves_no_other_step():
    if not threads_can_have_a_directory():
        pytest.skip("this system forbids unshare")
    here = Path.cwd()
    Path("sub").mkdir()

    @pystep()
    def wander() -> None:
        os.chdir("sub")
        (here / "moved").touch()
        wait_until(lambda: list(here.rglob("made")))

    r = recipe().add_step("wander", wander)
    r.add_step("wait", sh(f"until [ -e {here}/moved ]; do sleep 0.01; done"))
    r.add_step("make", sh("touch made"), after="wait")(max_workers=2)
    assert list(here.rglob("made")) == [here / "made"]


def test_an_error_of_our_kind_keeps_its_class_and_attributes():
    class RefusalError(ShinobiError):
        def __init__(self, code, message):
            super().__init__(message)
            self.code = code

    @pystep()
    def refuse() -> None:
        raise RefusalError(7, "not today")

    with pytest.raises(RefusalError, match="step 'refuse' failed: not today") as caught:
        refuse()
    assert caught.value.code == 7


def test_an_error_that_is_no_exception_is_not_taken_for_ctrl_c(ninja):
    ninja.recipe("""
        class PanicException(BaseException): ...

        @pystep()
        def panic() -> None:
            raise PanicException("index out of bounds")
    """)
    assert "failed: PanicException: index out of bounds" in ninja("run", "r.py:panic", code=1)


def test_a_fork_that_leaves_by_an_exception_does_not_end_the_step(ninja):
    ninja.recipe("""
        import os, sys

        @pystep()
        def fork() -> None:
            if not os.fork():
                sys.exit(3)
            print("child:", os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    output = ninja("run", "r.py:fork")
    assert "child: 3" in output
    assert "failed" not in output


POOL = """
    import multiprocessing, os, time

    def work(seconds):
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        # Python runs no signal handler until this returns.
        sum(range(10**13)) if seconds is None else time.sleep(seconds)

    @pystep()
    def give_up() -> None:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(work, [None])
            while not (os.path.exists("pids") and os.path.getsize("pids")):
                time.sleep(0.01)
            time.sleep(0.1)

    @pystep()
    def long() -> None:
        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(work, [300, 300])

    r = recipe().add_step("long", long)
"""


def test_a_pool_can_stop_a_worker_that_is_busy_in_compiled_code(ninja):
    ninja.recipe(POOL)
    ninja("run", "r.py:give_up")
    assert not is_alive(int(words("pids")[0]))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_pools_workers_end_with_their_run(ninja, number, code, workers):
    ninja.recipe(POOL)
    process = ninja.start("run", "r.py:r", "-j", workers)
    wait_until(lambda: Path("pids").exists() and len(words("pids")) == 2)
    process.send_signal(number)
    assert process.wait(60) == code
    wait_until(lambda: not any(is_alive(int(pid)) for pid in words("pids")))


def test_a_printed_line_stays_whole_beside_another_steps_output(ninja):
    ninja.recipe("""
        from kit import wait_until

        class Slow:
            def __str__(self):
                Path("begun").touch()
                wait_until(Path("over").exists)
                return "2"

        @pystep()
        def assess() -> None:
            print("round", Slow())
            print("unfinished", end="")

        r = recipe(max_workers=2).add_step("assess", assess)
        r.add_step("tool", sh("until [ -e begun ]; do sleep 0.01; done; echo between"))
        r.add_step("then", sh("touch over"), after=["tool"])
    """)
    lines = ninja("run", "r.py:r").splitlines()
    assert {"[assess] round 2", "[tool] between", "[assess] unfinished"} <= set(lines)
