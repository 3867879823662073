"""Snapshots beside the reference, and the step cache beside Snakemake.

Run: python benchmarks/reruns.py [snapshots] [cache]. Set TESTBED_REFLINK_DIR to a directory on
a file system with reflinks to measure there too.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HERE, REFERENCE, environment, heading, measure, race, report

TARGET = f"{HERE}/recipes.py:target"
SNAKEFILE = """
rule all:
    input: expand("{n}.txt", n=range(1000))
rule touch:
    output: "{n}.txt"
    shell: "touch {output}"
"""


def used_bytes(directory):
    os.sync()
    return shutil.disk_usage(directory).used


def snapshots(ours, scratch):
    theirs = environment("reference", REFERENCE)
    python = environment("casacore", "numpy", "python-casacore") / "python"
    simulate = [python, HERE.parent / "examples/selfcal/simulate.py", "big.ms", "truth.json"]
    shape = ["--antennas", "28", "--channels", "64", "--dumps", "400"]
    subprocess.run([*simulate, *shape], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    size = sum(path.stat().st_size for path in (scratch / "big.ms").rglob("*"))
    edit = f"{python} {HERE}/edit_table.py"
    commands = [
        ["sh", "-c", f"for n in 0 1 2 3; do {edit} --ms obs.ms --n $n; done"],
        *([each / "ninja", "run", TARGET] for each in (ours, theirs)),
    ]
    variables = {"BENCHMARK": "edits:4", "BENCHMARK_EDIT": edit, "SHINOBI_CACHE__ENABLED": "true"}

    def trial(command, home):
        with tempfile.TemporaryDirectory(dir=home) as directory:
            shutil.copytree(scratch / "big.ms", f"{directory}/obs.ms")
            before = used_bytes(directory)
            seconds = measure(command, directory, **variables).seconds
            return seconds, (used_bytes(directory) - before) / size

    heading("reference")
    homes = {"copies": scratch, "reflinks": os.environ.get("TESTBED_REFLINK_DIR")}
    for kind, home in [(kind, home) for kind, home in homes.items() if home]:
        trials = [[trial(command, home) for command in commands] for _ in range(5)]
        bare, mine, peer = ([*map(statistics.median, zip(*own))] for own in zip(*trials))  # noqa: B905
        work = f"4 small edits of a {size / 1e6:.0f} MB MS, with {kind}"
        report(f"{work}: added time", mine[0] - bare[0], peer[0] - bare[0], 2)
        print(f"| the same: disk, in sizes of the MS | {mine[1]:.3f} | {peer[1]:.3f} | | |")


def cold_and_warm(command, **variables):
    """Two contestants: a run in an empty directory, and the same run again."""
    state = {}

    def cold():
        state["directory"] = tempfile.TemporaryDirectory()
        Path(state["directory"].name, "Snakefile").write_text(SNAKEFILE)
        return warm()

    def warm():
        return measure(command, state["directory"].name, **variables)

    return cold, warm


def cache(ours, scratch):
    snakemake = [environment("snakemake", "snakemake") / "snakemake", "--cores", "2", "--quiet"]
    ninja = [ours / "ninja", "run", TARGET, "--cache"]
    small, large = (cold_and_warm(ninja, BENCHMARK=f"independent:{n}") for n in (1000, 10000))
    timings = race(*small, *cold_and_warm(snakemake), *large, rounds=3)
    cold, warm, their_cold, their_warm, large_cold, large_warm = (t.seconds for t in timings)
    heading("Snakemake")
    report("1,000 cached steps, 2 workers: cold", cold, their_cold, 10)
    report("the same, with nothing to do", warm, their_warm, 2)
    growth = f"{large_cold / cold:.1f}x cold, {large_warm / warm:.1f}x with nothing to do"
    print(f"\n10,000 steps over 1,000: {growth} (goal: at most 12x)")


if __name__ == "__main__":
    bin_directory = environment("shinobi", HERE.parent / "shinobi-core", refresh=True)
    for part in (snapshots, cache):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as temporary:
                part(bin_directory, Path(temporary))
