"""The time that a container step takes over the bare engine's command, beside the reference.

Run with the variables of .ci/testbed set: python benchmarks/containers.py
"""

import os
import shutil
import statistics
import tempfile
from pathlib import Path

from harness import HERE, REFERENCE, environment, heading, in_empty_directory, report

TARGET = f"{HERE}/recipes.py:target"
STEPS = 10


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
        settings = {"BENCHMARK": f"chain:{STEPS}", "BENCHMARK_IMAGE": os.environ[variable]}
        settings |= {"PATH": f"{scratch}:{os.environ['PATH']}", "SHINOBI_BACKEND__DEFAULT": engine}
        whole, own = [[], []], [[], []]
        for _ in range(3):
            for place, each in enumerate(contestants):
                seconds = in_empty_directory([each / "ninja", "run", TARGET], **settings)().seconds
                whole[place].append(seconds / STEPS)
                own[place].append((seconds - engine_seconds(scratch)) / STEPS * 1000)
        report(
            f"{engine}: a step, less the engine's command", *map(statistics.median, own), 2, "ms"
        )
        report(f"{engine}: a whole step", *map(statistics.median, whole), None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
