"""Start-up, steps and output, beside the reference. Run: python benchmarks/core.py"""

import tempfile
from pathlib import Path

from harness import HERE, REFERENCE, environment, heading, in_empty_directory, race, report

TARGET = f"{HERE}/recipes.py:target"
BARE_LOOP = """
import subprocess, pydantic
pydantic.create_model("Number", n=(int, 0))
for _ in range(1000): subprocess.run(["/bin/true"])
"""
FROM_PYTHON = "import runpy; assert runpy.run_path(%r)['target']().success"


def write_lines(path, count):
    with open(path, "w") as file:
        file.writelines(f"iteration {n}, scale 0 px: 1.2 mJy at 12,34\n" for n in range(count))
        file.write(f"converged after {count} iterations\n")
    return str(path)


def main(scratch):
    ours = environment("shinobi", HERE.parent / "shinobi-core", refresh=True)
    theirs = environment("reference", REFERENCE)
    lines = write_lines(scratch / "2M", 2_000_000)
    cli, api = ["ninja", "run", TARGET], ["python", "-c", FROM_PYTHON % f"{HERE}/recipes.py"]

    def contestant(bin_directory, command, shape, lines=lines):
        command = [bin_directory / command[0], *command[1:]]
        return in_empty_directory(command, BENCHMARK=shape, BENCHMARK_LINES=lines)

    heading("reference")
    for work, command, shape, rounds, goal in [
        ("`--help`", ["ninja", "--help"], "", 21, 4),
        ("one no-op cab", cli, "no_op", 21, 2),
        ("chain of 1,000 no-op steps", cli, "chain:1000", 7, 2.5),
        (
            "1,000 independent steps that each make a file, 2 workers",
            cli,
            "independent:1000",
            5,
            10,
        ),
        ("1,000 independent no-op steps, 2 workers", cli, "independent_no_ops:1000", 5, None),
        ("2 million lines through a wrangler", cli, "lines", 3, 10),
        ("one no-op cab, from Python", api, "no_op", 21, None),
        ("chain of 300, from Python", api, "chain:300", 7, None),
    ]:
        pair = race(*(contestant(each, command, shape) for each in (ours, theirs)), rounds=rounds)
        report(work, *(timing.seconds for timing in pair), goal)

    bare = contestant(ours, ["python", "-c", BARE_LOOP], "")
    pair = race(bare, contestant(theirs, cli, "chain:1000"), rounds=5)
    report("that chain's floor: pydantic, and a bare loop", *(each.seconds for each in pair), None)

    print()
    for shape in ("chain", "independent"):
        sizes = (contestant(ours, [*cli, "--dryrun"], f"{shape}:{n}") for n in (1000, 10000))
        small, large = (timing.seconds for timing in race(*sizes, rounds=5))
        ratio = f"{large / small:.1f}x (goal: at most 12x)"
        print(f"Dry run, {shape}: 1,000 steps {small:.2f} s, 10,000 steps {large:.2f} s, {ratio}")
    files = (lines, write_lines(scratch / "20M", 20_000_000))
    small, large = race(*(contestant(ours, cli, "lines", file) for file in files), rounds=1)
    print(f"Peak memory: {small.megabytes:.0f} MB for 2M lines, {large.megabytes:.0f} MB for 20M")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
