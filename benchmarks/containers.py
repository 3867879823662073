"""The time that a container step takes over the bare engine's command, beside the reference.

Run with the variables of .ci/testbed set: python benchmarks/containers.py
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import HERE, REFERENCE, environment, heading, in_empty_directory, report

TARGET = f"{HERE}/recipes.py:target"
STEPS = 30


def timed_engine(engine, directory):
    """Stands in front of the engine, and notes how long each container took it."""
    running = "exec" if engine == "apptainer" else "run"
    script = Path(directory, engine)
    script.write_text(
        f'#!/bin/bash\n[[ " $1 $2 " == *" {running} "* ]] || exec {shutil.which(engine)} "$@"\n'
        f'a=$EPOCHREALTIME; {shutil.which(engine)} "$@"; s=$?\n'
        f'echo "$a $EPOCHREALTIME" >> {directory}/times; exit $s\n'
    )
    script.chmod(0o755)


def engine_seconds(directory):
    times = Path(directory, "times")
    pairs = [line.split() for line in times.read_text().splitlines()]
    times.unlink()
    return sum(float(end) - float(start) for start, end in pairs)


def own_time(bin_directory, steps, scratch, settings):
    """The milliseconds of a run that weren't spent in the engine's commands."""
    run = in_empty_directory(
        [bin_directory / "ninja", "run", TARGET], BENCHMARK=f"chain:{steps}", **settings
    )
    return (run().seconds - engine_seconds(scratch)) * 1000


def script_time(scratch):
    """The milliseconds that starting the timing script adds to a step, whoever starts it."""
    timed_engine("true", scratch)
    began = time.perf_counter()
    for _ in range(200):
        subprocess.run([f"{scratch}/true", "run"], check=True)
    return (time.perf_counter() - began - engine_seconds(scratch)) * 1000 / 200


def main(scratch):
    packages = (
        HERE.parent / f"shinobi-{n}" for n in ("core", "backend-docker", "backend-apptainer")
    )
    contestants = (
        environment("containers", *packages, refresh=True),
        environment("reference", REFERENCE),
    )
    images = {"docker": "TESTBED_IMAGE", "podman": "TESTBED_IMAGE", "apptainer": "TESTBED_SIF"}
    heading("reference")
    for engine, variable in images.items():
        timed_engine(engine, scratch)
        settings = {"BENCHMARK_IMAGE": os.environ[variable], "SHINOBI_BACKEND__DEFAULT": engine}
        settings["PATH"] = f"{scratch}:{os.environ['PATH']}"
        rounds = [
            [
                own_time(each, steps, scratch, settings)
                for each in contestants
                for steps in (1, STEPS)
            ]
            for _ in range(3)
        ]
        ours_1, ours_n, theirs_1, theirs_n = map(statistics.median, zip(*rounds, strict=True))
        report(
            f"{engine}: a run of {STEPS} steps, per step", ours_n / STEPS, theirs_n / STEPS, 2, "ms"
        )
        further = ((ours_n - ours_1) / (STEPS - 1), (theirs_n - theirs_1) / (STEPS - 1))
        report(f"{engine}: each step after the first", *further, 2, "ms")
    print(f"\nThe timing script takes {script_time(scratch):.1f} ms of each figure.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
