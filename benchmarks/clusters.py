"""Steps as Slurm jobs. It needs a Slurm, such as that of .ci/testbed, and takes some minutes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import HERE, REFERENCE, Timing, environment, heading, measure, race, report

RECIPE = """
import os
from pydantic import BaseModel
from shinobi import Cab, Recipe

class Nothing(BaseModel):
    pass

class Number(BaseModel):
    n: int

count = int(os.environ["COUNT"])
tool = Cab(name="tool", command="true", inputs_model=Number, outputs_model=Nothing)
wide = Recipe(name="wide", inputs_model=Nothing, outputs_model=Nothing, max_workers=count)
wide.add_step("each", tool, n=list(range(count)), scatter=["n"])
"""
# A scheduler that starts nothing until it has all the jobs and has been asked thrice, and then has
# them all succeed.
SIMULATED = {
    "scontrol": "printf 'ClusterName = simulated\\nSLURM_VERSION = 0\\nMaxArraySize = 1001\\n'",
    "sbatch": """
        script=$(cat) id=$(($(wc -l < jobs) + 1))
        name=$(echo "$script" | sed -n 's/.*--job-name=//p')
        last=$(echo "$script" | sed -n 's/.*--array=0-//p')
        if [ -n "$last" ]; then seq -f "${id}_%g $name" 0 "$last"; else echo "$id $name"; fi >> jobs
        echo "$id"
    """,
    "squeue": """
        [ "$(wc -l < jobs)" -lt "$COUNT" ] || echo >> polls
        state=PENDING && [ "$(wc -l < polls)" -lt 3 ] || state=COMPLETED
        sed "s/ /|$state|None|0|1G|node|0|/" jobs
    """,
}


def workspace(programs):
    """With these shell scripts first on PATH. Each call of one is noted in `calls`."""
    directory = Path(tempfile.mkdtemp())
    (directory / "r.py").write_text(RECIPE)
    for name in ("jobs", "polls", "calls"):
        (directory / name).touch()
    for name, script in programs.items():
        (directory / name).write_text(f"#!/bin/sh\necho {name} >> {directory}/calls\n{script}\n")
        (directory / name).chmod(0o755)
    return directory


def counted(command, count, programs=None, **variables):
    """The timing of a command, and its calls of Slurm's programs."""
    names = ("sbatch", "squeue", "sacct")
    directory = workspace(programs or {n: f'exec {shutil.which(n)} "$@"' for n in names})
    path = f"{directory}:{os.environ['PATH']}"
    timing = measure(command, directory, COUNT=str(count), PATH=path, **variables)
    calls = (directory / "calls").read_text().split()
    return timing, {name: calls.count(name) for name in names}, directory


def slurms_own(count):
    began = time.perf_counter()
    array = ["sbatch", "--parsable", f"--array=1-{count}", "--output=/dev/null", "--wrap=true"]
    job = subprocess.check_output(array, text=True).strip()
    while subprocess.check_output(["squeue", "-h", "-j", job]):
        time.sleep(0.1)
    return Timing(time.perf_counter() - began, 0)


def short_jobs(ours, theirs):
    calls = {}

    def contestant(place):
        def run():
            command = [place / "ninja", "--backend", "slurm", "run", "r.py:wide"]
            timing, calls[place], directory = counted(command, 100)
            shutil.rmtree(directory)
            return timing

        return run

    own, *times = race(lambda: slurms_own(100), contestant(ours), contestant(theirs), rounds=3)
    heading("reference")
    report("100 short jobs", *(each.seconds for each in times), None)
    over = [max(each.seconds - own.seconds, 0.001) for each in times]
    report(f"the same, over Slurm's own {own.seconds:.1f} s", *over, 2)
    print(f"\nCalls: ours {calls[ours]}, the reference's {calls[theirs]}")


def submissions(ours):
    held = {"SHINOBI_SLURM__OPTIONS": '{"hold": true}'}
    timing, calls, directory = counted(
        [ours / "ninja", "compile", "r.py:wide", "--submit"], 1000, **held
    )
    subprocess.run([ours / "ninja", "cancel"], cwd=directory, check=True, capture_output=True)
    shutil.rmtree(directory)
    print(
        f"Submitting a scatter of 1,000: {timing.seconds:.1f} s, {calls['sbatch']} calls of sbatch"
    )
    for count in (1000, 10_000):
        command = [ours / "ninja", "--backend", "slurm", "run", "r.py:wide"]
        timing, calls, directory = counted(
            command, count, SIMULATED, SHINOBI_SLURM__MAX_JOBS=str(count)
        )
        shutil.rmtree(directory)
        print(
            f"{count:,} in flight, simulated: {timing.seconds:.1f} s, {timing.megabytes:.0f} MB,",
            calls,
        )


if __name__ == "__main__":
    if not shutil.which("sbatch"):
        sys.exit("There is no sbatch on PATH. As root, .ci/testbed/slurm starts a Slurm.")
    packages = (HERE.parent / name for name in ("shinobi-core", "shinobi-backend-slurm"))
    shinobi = environment("shinobi-slurm", *packages, refresh=True)
    submissions(shinobi)
    short_jobs(shinobi, environment("reference", REFERENCE))
