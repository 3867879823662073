"""Unusual work and every quick command. Run: python benchmarks/corners.py"""

import re
import shutil
import tempfile

import workloads
from harness import HERE, LIMIT, measure, race, seconds
from workloads import cold

SHAPES = {
    "parameters": ("a cab with {} parameters", 500),
    "input_files": ("a step with {} input files", 10_000),
    "family": ("a family of {} images", 10_000),
    "loop": ("a loop of {} rounds", 200),
    "nesting": ("recipes nested {} deep", 200),
    "pysteps": ("a scatter of {} pysteps", 10_000),
    "calls_within_a_step": ("{} calls of a pystep within a step", 10_000),
    "calls": ("{} calls of a pystep, each a run", 1000),
    "chatty_steps": ("{} steps that print 200 kB each", 1000),
}
# Those that the reference can run.
SHARED = {"parameters", "input_files", "nesting", "pysteps", "calls_within_a_step", "calls"}
FROM_PYTHON = (
    f"import runpy; assert runpy.run_path('{HERE}/shapes.py')['target'](cache=True).success"
)
COMMANDS = ["runs", "show", "logs", "diff", "why 7.txt", "status", "report", "cache check"]
COMMANDS += ["clean --dry-run", "config show", "doctor", "plugins", "workspace inspect"]


def shapes(ours):
    columns = "work | `ninja run` | reference | `--cache` | again | from Python | memory | growth"
    print(f"| {columns} |\n{'| --- ' * 8}|")

    def ninja(programs, work, *options):
        command = [programs / "ninja", "run", f"{HERE}/shapes.py:target", *options]
        return cold((command, {}, {"BENCHMARK": work}), LIMIT)

    for shape, (text, size) in SHAPES.items():
        large, small = (ninja(ours, f"{shape}:{n}", "--cache") for n in (size, size // 10))
        plain = f"{ninja(ours, f'{shape}:{size}')().seconds:.2f} s | "
        if shape in SHARED:
            plain += seconds(ninja(workloads.reference(), f"{shape}:{size}")().seconds)
        api = cold(([ours / "python", "-c", FROM_PYTHON], {}, {"BENCHMARK": f"{shape}:{size}"}))
        first, *others, tenth = race(large, large.warm, api, small, rounds=1)
        times = " | ".join(f"{each.seconds:.2f} s" for each in (first, *others))
        more = f"{first.megabytes:.0f} MB | {first.seconds / tenth.seconds:.1f}x"
        print(f"| {text.format(f'{size:,}')} | {plain} | {times} | {more} |", flush=True)


def commands(ours):
    run = cold(workloads.ninja(ours, "independent:1000", "--cache"))
    run(), run.warm()
    times = (
        f"`{each}` {measure([ours / 'ninja', *each.split()], run.directory).seconds:.2f}"
        for each in COMMANDS
    )
    print(f"\nSeconds, after two runs of 1,000 steps: {', '.join(times)}.")


def file_system_calls(ours):
    """Those of shinobi's own process that name a path, or write to or close one of its files."""

    def count(shape):
        command, _, variables = workloads.ninja(ours, shape, "-j", "1")
        traced = cold((["strace", "-y", "-o", "trace", *command], {}, variables))
        traced()
        lines = (traced.directory / "trace").read_text().splitlines()
        here = re.compile(rf'^(?!getcwd)\w+\((AT_FDCWD<[^>]*>, "(?!/)|.*[<"]{traced.directory}/)')
        return sum(bool(here.match(line)) for line in lines)

    for kind in ("chain", "independent") if shutil.which("strace") else ():
        calls = (count(f"{kind}:110") - count(f"{kind}:10")) / 100
        print(f"File-system calls for each step, {kind}: {calls:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        programs = workloads.ours()
        for part in (shapes, commands, file_system_calls):
            part(programs)
