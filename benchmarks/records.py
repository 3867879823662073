"""What the display and the record cost, and looking back. Run: python benchmarks/records.py"""

import os
import pty
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import HERE, Timing, environment, measure, race

TARGET = f"{HERE}/recipes.py:target"
MANY_RUNS = f"""
import runpy
target = runpy.run_path("{HERE}/recipes.py")["target"]
for _ in range(1000): target()
"""


def on_a_terminal(command, **variables):
    """A contestant that starts in an empty directory, and whose output is read as it comes."""

    def contestant():
        master, slave = pty.openpty()
        with tempfile.TemporaryDirectory() as directory:
            env = os.environ | {"HOME": directory, "TERM": "xterm"} | variables
            began, shown = time.perf_counter(), b""
            process = subprocess.Popen(command, cwd=directory, env=env, stdout=slave, stderr=slave)
            os.close(slave)
            try:
                while block := os.read(master, 1 << 16):
                    shown += block
            except OSError:
                pass
            assert process.wait() == 0, shown
            seconds = time.perf_counter() - began
        os.close(master)
        assert (b" waiting" in shown) == (env["TERM"] != "dumb"), "the wrong display was timed"
        return Timing(seconds, 0)

    return contestant


def paired_ratio(first, second, rounds):
    """The median of ratios of neighbouring runs, which a machine's drift doesn't move."""
    pairs = [(first().seconds, second().seconds) for _ in range(rounds)]
    ratio = statistics.median(a / b for a, b in pairs)
    return *map(statistics.median, zip(*pairs, strict=True)), ratio


def row(work, ours, base, ratio, limit):
    verdict = f"under {limit}x, {'met' if ratio < limit else 'MISSED'}"
    print(f"| {work} | {ours:.3f} s | {base:.3f} s | {ratio:.2f}x | {verdict} |", flush=True)


def main(scratch):
    programs = environment("shinobi", HERE.parent / "shinobi-core", refresh=True)
    ninja = programs / "ninja"
    run = [ninja, "run", TARGET]
    print("| work | time | beside | ratio | goal |\n| --- | --- | --- | --- | --- |")
    live = on_a_terminal(run, BENCHMARK="chain:1000")
    for beside, options in (("plain lines", []), ("no output", ["--quiet"])):
        plain = on_a_terminal([*run, *options], BENCHMARK="chain:1000", TERM="dumb")
        row(f"1,000 steps with the display, beside {beside}", *paired_ratio(live, plain, 21), 1.05)

    measure([programs / "python", "-c", MANY_RUNS], scratch, BENCHMARK="chain:5")
    assert len(os.listdir(scratch / ".shinobi/journal")) == 1000
    empty = Path(tempfile.mkdtemp())

    def no_op():
        shutil.rmtree(empty / ".shinobi", ignore_errors=True)
        return measure(run, empty, BENCHMARK="no_op")

    # The newest two, which the commands read in full, are large.
    for _ in range(2):
        measure(run, scratch, BENCHMARK="chain:1000")
    for command in ("runs", "runs -n 1000", "show", "logs", "logs s7", "diff"):
        work = f"`ninja {command}`, beside a no-op run"
        ours, base = race(lambda c=command: measure([ninja, *c.split()], scratch), no_op, rounds=7)
        row(work, ours.seconds, base.seconds, ours.seconds / base.seconds, 2)
    shutil.rmtree(empty)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
