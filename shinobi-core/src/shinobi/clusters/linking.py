"""Launchers that can leave a whole graph of jobs with their scheduler."""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from shinobi.backends import Exit, Job
from shinobi.clusters.launcher import ClusterLauncher


class Script(NamedTuple):
    """One job, or an array of them that ask for the same. Each adds its index to `argv`."""

    #: No other script of the run has it.
    number: int
    name: str
    #: The step of each job. A script that only links or ends the run has none.
    jobs: Sequence[Job]
    argv: Sequence[str]
    #: Lines for whoever reads it.
    remarks: Sequence[str]
    #: Where the scheduler keeps what the jobs print, relative to the workspace.
    output: str


class Links(NamedTuple):
    """The ids of what a script's jobs wait for. An array's id stands for all its jobs."""

    #: To succeed. If one doesn't, the waiting jobs are cancelled.
    succeeded: Sequence[str] = ()
    #: Arrays of the same length, where each job waits for the one at its own index to succeed.
    pairwise: Sequence[str] = ()
    #: To end, in whatever way.
    ended: Sequence[str] = ()


class LinkingLauncher(ClusterLauncher):
    """Set its `token` before any of this."""

    @abstractmethod
    def request(self, job: Job) -> Hashable:
        """What the job asks of the scheduler. Jobs that ask the same may share an array."""

    @abstractmethod
    def longest_array(self) -> int:
        """How many jobs one may have."""

    @abstractmethod
    def write(self, script: Script, directory: str) -> str:
        """Write the script there, and return its path."""

    @abstractmethod
    def link(self, script: Script, path: str, links: Links) -> str:
        """Submit it. Returns its id; that of an array's job is `job_id` of this."""

    @abstractmethod
    def job_id(self, array: str, index: int) -> str:
        """The id of one job of an array."""

    @abstractmethod
    def own_job(self) -> str | None:
        """The id of the job that this process is in."""

    @abstractmethod
    def endings(self, jobs: Collection[str]) -> Mapping[str, Exit]:
        """How these jobs, which are over, ended; without those of which no record is left."""
