"""The test bed's Slurm, with ways to make its programs misbehave."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from kit import wait_until

TESTBED = Path(__file__).parents[1] / ".ci/testbed"
SUBMIT = ["compile", "r.py:r", "--submit"]


class Slurm:
    def __init__(self, directory):
        self.bin = directory
        (directory / "calls").touch()
        self.real = {name: shutil.which(name) for name in ("sbatch", "squeue", "sacct", "scancel")}
        for name in self.real:
            self.wrap(name, 'exec "$real" "$@"')

    def wrap(self, name, script):
        """Put a shell script in front of a program, which it knows as $real."""
        head = f"#!/bin/sh\nreal={self.real[name]}\necho {name} >> {self.bin}/calls\n"
        (self.bin / "draft").write_text(f"{head}{script}\n")
        (self.bin / "draft").chmod(0o755)
        (self.bin / "draft").rename(self.bin / name)

    def relabel(self, state, new):
        """What the test bed can't provoke: jobs that end in `state` seem to end in another."""
        self.wrap("squeue", f'"$real" "$@" | sed "s/|{state}|/|{new}|/"')

    def calls(self, name):
        return (self.bin / "calls").read_text().split().count(name)

    def jobs(self, states="pending,running,completing"):
        """The names of the jobs in this test's workspace, by id."""
        listing = [self.real["squeue"], "-hr", f"--states={states}", "-o", "%i %j %Z"]
        rows = (
            line.split(" ", 2) for line in subprocess.check_output(listing, text=True).splitlines()
        )
        return {
            row[0]: row[1] for row in rows if row[2:] and row[2].startswith(str(self.bin.parent))
        }

    def job_of(self, step):
        (job,) = (job for job, name in self.jobs("running").items() if name.startswith(f"{step}@"))
        return job

    def control(self, *arguments):
        subprocess.run(["scontrol", *arguments], check=True)

    @contextmanager
    def without_accounting(self):
        """slurmdbd is ended, not suspended: then any other test's requeue would hang slurmctld."""
        state = Path(os.environ["TESTBED_SLURM"])
        daemon = int((state / "slurmdbd.proc").read_text().split()[0])
        os.kill(daemon, signal.SIGKILL)
        try:
            wait_until(lambda: subprocess.run(self.real["sacct"], capture_output=True).returncode)
            yield
        finally:
            subprocess.run([TESTBED / "slurm", "up"], check=True)


def until_paused(seconds=120):
    """A tool of `reduction` has written, and sleeps."""
    wait_until(Path("paused").exists, seconds)
    Path("paused").unlink()


def kill_with_children(pid):
    """Its watchdog is one of them."""
    os.kill(pid, signal.SIGSTOP)
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        os.kill(int(child), signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)


def status(ninja, *handle, code=0):
    """Wait for the end of a detached run."""
    output = ninja("status", *handle, "--watch", "--json", code=code)
    found = json.loads(output[output.index("{\n") :])
    return found | {"steps": {step["name"]: step for step in found["steps"]}}


def statuses(found):
    return {name: step["status"] for name, step in found["steps"].items()}


def claims():
    """By os.walk, which unlike a glob passes over what a last job removes meanwhile."""
    places = ((top, names) for top, _, names in os.walk(".") if top.endswith(".shinobi/claims"))
    return [Path(top, name) for top, names in places for name in names]
