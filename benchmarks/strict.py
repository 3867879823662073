"""What a strict contract adds to a step, beside the reference. Run: python benchmarks/strict.py"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import HERE, REFERENCE, environment, heading, measure, race, report

# The same file runs under both. A step that doesn't declare its MS has it in its command.
RECIPE = """
import os
from pathlib import Path
from pydantic import create_model
from shinobi import Cab, DatasetAccess, Mutability, Recipe
from shinobi.datasets import MSv2

kind, mode, steps = os.environ["BENCHMARK"].split()
fields = {"strict": {"ms": (MSv2, ...)}, "plain": {"ms": (Path, ...)}, "undeclared": {}}[kind]
access = DatasetAccess(field="ms", mode=mode, columns={mode: ["DATA"]})
tool = Cab(
    name="tool",
    command=os.environ["TOOL"] if mode == "write" else "true",
    inputs_model=create_model("Inputs", n=(int, ...), **fields),
    outputs_model=create_model("Outputs"),
    input_mutability={"ms": Mutability.MUTABLE} if fields and mode == "write" else {},
    dataset_accesses=[access] if kind == "strict" else [],
)
if not fields:
    tool = tool.model_copy(update={"command": f"{tool.command} --ms obs.ms"})
target = Recipe(name="r", inputs_model=create_model("In"), outputs_model=create_model("Out"))
for n in range(int(steps)):
    target.add_step(f"s{n}", tool, n=n, **dict.fromkeys(fields, Path("obs.ms")))
"""


def contestant(ninja, scratch, case, tool):
    def run():
        with tempfile.TemporaryDirectory(dir=scratch) as directory:
            shutil.copytree(scratch / "big.ms", f"{directory}/obs.ms")
            os.sync()
            command = [ninja, "run", f"{scratch}/recipe.py:target"]
            return measure(command, directory, BENCHMARK=case, TOOL=tool)

    return run


def main(scratch):
    packages = (HERE.parent / name for name in ("shinobi-core", "shinobi-msv2"))
    ours = environment("shinobi-strict", *packages, refresh=True)
    theirs = environment("reference-strict", REFERENCE, "python-casacore")
    simulate = [ours / "python", HERE.parent / "examples/selfcal/simulate.py", "big.ms", "t.json"]
    shape = ["--antennas", "28", "--channels", "64", "--dumps", "400"]
    subprocess.run([*simulate, *shape], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    size = sum(path.stat().st_size for path in (scratch / "big.ms").rglob("*"))
    (scratch / "recipe.py").write_text(RECIPE)
    tool = f"{ours}/python {HERE}/edit_table.py"
    print(f"Time added to each step, on a {size / 2**20:.0f} MiB MS")
    heading("reference")
    for mode, steps in (("read", 1), ("read", 4), ("write", 1), ("write", 4)):
        kinds = ("strict", "plain", "undeclared") if mode == "write" else ("strict", "undeclared")
        cases = [(each / "ninja", kind) for each in (ours, theirs) for kind in kinds]
        runs = [contestant(n, scratch, f"{kind} {mode} {steps}", tool) for n, kind in cases]
        seconds = [timing.seconds / steps for timing in race(*runs, rounds=3)]
        mine, peer = seconds[: len(kinds)], seconds[len(kinds) :]
        for place, kind in enumerate(kinds[1:], 1):
            work = f"{steps} that {mode}: strict, over {kind}"
            added = max(mine[0] - mine[place], 0.001), peer[0] - peer[place]
            report(work, *added, 4 if place == 1 else None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
