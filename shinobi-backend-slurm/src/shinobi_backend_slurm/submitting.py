"""Calling sbatch, whose answer may be lost or be "not now"."""

import re

from shinobi.clusters import CommandError, Links
from shinobi.exceptions import BackendError
from shinobi_backend_slurm.cluster import NO_ANSWER, SlurmSite, slurm

_FULL = re.compile(r"(?i)MaxSubmit|GrpSubmit")


class FullError(BackendError):
    """The user has as many jobs in the queue as the site allows."""


class Submitter:
    """Submits no script twice, though it is asked to."""

    def __init__(self, site: SlurmSite) -> None:
        self._site = site
        self._unsure: set[str] = set()

    def submit(self, name: str, script: str, arguments: list[str]) -> str:
        """The id of the job called `name`. After a CommandError it may exist: ask again."""
        if name in self._unsure:
            for row in self._site.rows().values():
                if row.name == name:
                    return row.id.partition("_")[0]
        try:
            answer = slurm("sbatch", "--parsable", *arguments, text=script)
        except CommandError as error:
            if NO_ANSWER.search(str(error)):
                self._unsure.add(name)
                raise
            is_full = _FULL.search(str(error))
            kind, setting = (
                (FullError, "slurm.max_jobs") if is_full else (BackendError, "the slurm settings")
            )
            problem = str(error).replace("sbatch: error: ", "").replace("sbatch: ", "")
            raise kind(f"Slurm refused the job: {problem}; see {setting}") from None
        # A site's own wrapper may print more before it.
        return answer.split()[-1].partition(";")[0]


def dependency_options(links: Links) -> list[str]:
    """For sbatch."""
    kinds = zip(("afterok", "aftercorr", "afterany"), links, strict=True)
    parts = [f"{kind}:{':'.join(jobs)}" for kind, jobs in kinds if jobs]
    return [f"--dependency={','.join(parts)}"] if parts else []
