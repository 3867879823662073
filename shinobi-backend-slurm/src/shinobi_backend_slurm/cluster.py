"""Slurm's programs, and what their answers mean."""

import os
import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from shinobi.backends import Exit
from shinobi.backends.jobs import Mishap
from shinobi.clusters import CommandError, Site, ask
from shinobi.exceptions import BackendError
from shinobi.resources import parse_size

# An allocation that we are in, and the user's own filters and defaults, must not reach our calls.
_HIDDEN = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_")
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# The states in which a job is over. In any other, it may be running or may run again.
_ENDS: dict[str, tuple[str | None, Mishap | None]] = {
    "COMPLETED": (None, None),
    "FAILED": (None, None),
    "CANCELLED": ("it was cancelled", None),
    "TIMEOUT": ("it reached its time limit; raise slurm.time", None),
    "DEADLINE": ("it could not end before its deadline", None),
    "OUT_OF_MEMORY": ("it ran out of memory; ask for more", "out_of_memory"),
    "NODE_FAIL": ("its node failed", "node_failure"),
    "BOOT_FAIL": ("its node didn't start", "node_failure"),
    "PREEMPTED": ("it had to make way for another job", "preemption"),
}
_FIELDS = ("JobArrayID", "State", "Reason", "RestartCnt", "tres-alloc", "NodeList", "exit_code")
#: What its programs say of a controller that is busy or down.
NO_ANSWER = re.compile(r"(?i)timed out|unable to contact|temporarily|connect|try again|zero bytes")
# Ids in one call, to stay within the length of a command line.
_CHUNK = 5000


class Row(NamedTuple):
    """What Slurm says of one job."""

    id: str
    state: str
    reason: str = ""
    restarts: int = 0
    #: As in "cpu=4,mem=2G". Its other fields may give the memory of one CPU, and not say so.
    resources: str = ""
    host: str = ""
    returncode: int = 0
    name: str = ""

    @property
    def is_over(self) -> bool:
        """Whether none of its processes is left, and it won't start again."""
        return self.state in _ENDS

    @property
    def purpose(self) -> tuple[str, str]:
        """Its name and index, which a script that is submitted twice gives to two jobs."""
        return self.name, self.id.partition("_")[2]

    def exit(self) -> Exit:
        """For a job that is over."""
        text, mishap = _ENDS[self.state]
        size = re.search(r"(?:^|,)mem=([\d.]+)([KMGT]?)", self.resources)
        return Exit(
            self.returncode or int(self.state != "COMPLETED"),
            text and f"Slurm job {self.id} ended as {self.state}: {text}",
            job=self.id,
            host=None if self.host in ("", "None assigned") else self.host,
            state=self.state,
            mishap=mishap,
            memory=parse_size(f"{size[1]}{size[2] or 'M'}iB") if size else None,
        )


def slurm(*argv: str, text: str = "", timeout: float = 300) -> str:
    """Call one of Slurm's programs."""
    env = {n: v for n, v in os.environ.items() if n in _KEPT or not n.startswith(_HIDDEN)}
    # For a job that submits more.
    env |= {f"_{name}": value for name, value in os.environ.items() if name.startswith("SBATCH_")}
    return ask(argv, text=text, env=env, timeout=timeout)


@cache
def configuration() -> dict[str, str]:
    """The cluster's own settings."""
    return dict(re.findall(r"(?m)^(\w+) *= (.*)$", slurm("scontrol", "show", "config")))


def accounted(jobs: Collection[str]) -> dict[str, Row]:
    """What sacct knows of these. It may lag, be down or be absent, so that may be nothing."""
    rows, parents = {}, sorted({job.partition("_")[0] for job in jobs})
    columns = "--format=JobID,State,ExitCode,NodeList,ReqTRES"
    try:
        for start in range(0, len(parents), _CHUNK):
            chosen = f"--jobs={','.join(parents[start : start + _CHUNK])}"
            for line in slurm("sacct", "-nPX", columns, chosen, timeout=20).splitlines():
                job, state, codes, host, tres = line.split("|")
                code, signal = map(int, codes.split(":"))
                rows[job] = Row(job, state.split()[0], "", 0, tres, host, code or -signal)
    except BackendError:
        return rows
    return rows


def cancel(jobs: Sequence[str]) -> None:
    """One that has ended already is no error."""
    for start in range(0, len(jobs), _CHUNK):
        slurm("scancel", "--quiet", *jobs[start : start + _CHUNK])


class SlurmSite(Site):
    """The jobs of a run are those whose names end in `@TOKEN.NUMBER`."""

    name = "slurm"

    @classmethod
    def here(cls, token: str) -> "SlurmSite":
        """For the jobs that this process will submit."""
        try:
            cluster = configuration()["ClusterName"]
        except CommandError as error:
            kind = CommandError if NO_ANSWER.search(str(error)) else BackendError
            raise kind(f"Slurm can't be reached: {error}") from None
        return cls({"site": cls.name, "cluster": cluster, "user": os.getuid(), "token": token})

    def rows(self) -> dict[str, Row]:
        """In one query. Slurm remembers a job for some minutes after its end."""
        cluster, user = self.address["cluster"], self.address["user"]
        if configuration()["ClusterName"] != cluster:
            raise BackendError(f"its jobs are on the cluster {cluster!r}; ask there")
        if os.getuid() not in (user, 0) and "jobs" in configuration().get("PrivateData", ""):
            raise BackendError(f"its jobs are those of user {user}, which Slurm hides from you")
        columns = f"--Format={':|,'.join(_FIELDS)}:|,Name:"
        options = ("--noheader", "--all", "--array", "--states=all", f"--user={user}", columns)
        rows, mark = {}, f"@{self.address['token']}."
        for line in slurm("squeue", *options).splitlines():
            if mark in line:
                job, state, *reason, restarts, tres, host, status, name = line.split("|")
                # It is a status as wait() gives it.
                code = int(status) >> 8 & 0xFF or -(int(status) & 0x7F)
                rows[job] = Row(job, state, "|".join(reason), int(restarts), tres, host, code, name)
        return rows

    def live(self) -> dict[str, str]:
        return {
            job: row.state + f" ({row.reason})" * (row.reason not in ("None", ""))
            for job, row in self.rows().items()
            if not row.is_over
        }

    def cancel(self) -> None:
        cancel(sorted({job.partition("_")[0] for job in self.live()}))
