"""Timing whole processes, in turns, so that a ratio is fair on a busy machine."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ENVIRONMENTS = Path(os.environ.get("BENCHMARK_ENVS", HERE / ".envs"))
REFERENCE = "stimela-ninja==0.1.0"
# Seconds after which a peer is stopped.
LIMIT = 35


def environment(name, *requirements, refresh=False):
    """The bin directory of a virtualenv that holds only these, installed as a user would."""
    directory = ENVIRONMENTS / name
    ready = directory / ".ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", directory], check=True)
    if refresh or not ready.exists():
        pip = [directory / "bin/pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--quiet", *requirements], check=True)
        ready.touch()
    return directory / "bin"


class Timing(NamedTuple):
    seconds: float
    megabytes: float


def measure(command, cwd, limit=None, **variables):
    """Wall time and peak memory of one run, which must succeed or be stopped at `limit` seconds."""
    env = os.environ | {"HOME": str(cwd)} | variables
    began = time.perf_counter()
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    stopper = threading.Timer(limit or 3600, os.killpg, (process.pid, signal.SIGKILL))
    stopper.start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    stopper.cancel()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode and not (limit and seconds >= limit):
        subprocess.run(command, cwd=cwd, env=env, check=True)
        raise RuntimeError(f"{command} failed once")
    return Timing(seconds, usage.ru_maxrss / 1024)


def in_empty_directory(command, **variables):
    """A contestant that starts from nothing each time."""

    def contestant():
        directory = tempfile.mkdtemp()
        try:
            return measure(command, directory, **variables)
        finally:
            shutil.rmtree(directory)

    return contestant


def race(*contestants, rounds):
    """The median of each contestant's timings."""
    timings = [[contestant() for contestant in contestants] for _ in range(rounds)]
    return [Timing(*map(statistics.median, zip(*own))) for own in zip(*timings)]  # noqa: B905


def seconds(value):
    return "" if value is None else f"over {LIMIT} s" if value >= LIMIT else f"{value:.3g} s"


def report(work, ours, theirs, goal, unit="s"):
    """One row of a Markdown table. `goal` is the least that theirs / ours should be."""
    verdict = "" if goal is None else f"{goal}x, {'met' if theirs / ours >= goal else 'MISSED'}"
    cells = [work, f"{ours:.3f} {unit}", f"{theirs:.3f} {unit}", f"{theirs / ours:.1f}x", verdict]
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(peer):
    print(f"\n| work | shinobi | {peer} | ratio | goal |\n| --- | --- | --- | --- | --- |")
