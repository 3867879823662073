"""Snapshots beside the reference. Run: python benchmarks/snapshots.py

Set TESTBED_REFLINK_DIR to a directory on a file system with reflinks to measure there too.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import HERE, REFERENCE, environment, heading, measure, report

TARGET = f"{HERE}/recipes.py:target"


def used_bytes(directory):
    os.sync()
    return shutil.disk_usage(directory).used


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*"))


def simulate(ms, dumps):
    """Returns its size, and the command that edits it."""
    python = environment("casacore", "numpy", "python-casacore") / "python"
    command = [python, HERE.parent / "examples/selfcal/simulate.py", ms, "truth.json"]
    shape = ["--antennas", "28", "--channels", "64", "--dumps", str(dumps)]
    subprocess.run([*command, *shape], cwd=ms.parent, check=True, stdout=subprocess.DEVNULL)
    return size_of(ms), f"{python} {HERE}/edit_table.py"


def large_dataset(ours, scratch):
    """Seconds, which include getting the data on to the disk, and bytes."""
    (work := scratch / "large").mkdir()
    size, edit = simulate(ms := work / "obs.ms", 4000)

    def timed(script, edits=1, tool=edit):
        os.sync()
        # What a process has read is counted to its shell, once that has waited for it.
        command = ["sh", "-c", f"{script} && sync && grep rchar /proc/$$/io > read"]
        return measure(command, work, BENCHMARK=f"edits:{edits}", BENCHMARK_EDIT=tool).seconds

    def copy_and_snapshot():
        seconds = timed("cp -r obs.ms copy")
        shutil.rmtree(work / "copy")
        return seconds, timed(run, tool="true")

    run = f"{ours}/ninja run {TARGET}"
    times = map(statistics.median, zip(*(copy_and_snapshot() for _ in range(3)), strict=True))
    found = dict(zip(("cp", "first snapshot"), times, strict=True), size=size)
    timed(f"{run} --cache")
    before, began = size_of(work / ".shinobi"), time.time()
    timed(f"{run} --cache", edits=2)
    changed = (path.stat() for path in ms.rglob("*"))
    return found | {
        "changed": sum(status.st_size for status in changed if status.st_mtime > began),
        "stored": size_of(work / ".shinobi") - before,
        "read": int((work / "read").read_text().split()[1]),
        "restore": timed(f"{ours}/ninja restore obs.ms --to start"),
    }


def snapshots(ours, scratch):
    theirs = environment("reference", REFERENCE)
    size, edit = simulate(scratch / "big.ms", 400)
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        snapshots(
            environment("shinobi", HERE.parent / "shinobi-core", refresh=True), Path(temporary)
        )
