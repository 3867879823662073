"""The directory through which the jobs of a detached run work together."""

import json
import os
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from shinobi import __version__
from shinobi.config import Settings
from shinobi.detached.sources import Sources
from shinobi.rerun.choices import Choices
from shinobi.store import durable
from shinobi.store.journal import FORMAT, Record, StoreError, line_of, records_in
from shinobi.store.ledger import Ledger
from shinobi.store.runs import file_name, submission_directory


class Order(NamedTuple):
    """What was asked for."""

    origin: str
    inputs: Mapping[str, Any]
    overrides: Mapping[str, Any]
    settings: Settings
    choices: Choices
    provenance: bool
    #: The name of the launcher.
    engine: str


class Submission:
    """Each file has one writer. Paths are relative to the workspace."""

    def __init__(self, run: str) -> None:
        self.run, self.directory = run, submission_directory(run)
        self.scripts, self.output = f"{self.directory}/scripts", f"{self.directory}/output"
        #: There once the submitting process has nothing more to do.
        self.handed_over = f"{self.directory}/handed-over"
        self.cancelled = f"{self.directory}/cancelled"

    def create(self) -> None:
        """Make the directories."""
        durable.make_directory(os.path.abspath(os.path.dirname(self.directory)))
        for name in ("scripts", "output", "jobs", "begun", "results", "verdicts"):
            os.makedirs(f"{self.directory}/{name}")

    def freeze(self, sources: Sources, order: Order) -> None:
        """Settings may hold secrets, so only the user can read this."""
        handle = os.open(f"{self.directory}/frozen", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(handle, "wb") as file:
            file.write(line_of({"format": FORMAT, "version": __version__}))
            # The order's values may be of the recipe's own types, so it is read after that loads.
            pickle.dump((sources, order.origin, pickle.dumps(order)), file)

    def is_open(self) -> bool:
        """Whether this host sees it, and its run has yet to end."""
        return os.path.exists(f"{self.directory}/frozen")

    def thaw(self) -> tuple[Sources, str, bytes]:
        """The sources, the target's name, and the pickled order."""
        with open(f"{self.directory}/frozen", "rb") as file:
            (header,) = records_in([file.readline()])
            if header["version"] != __version__:
                raise StoreError(
                    f"this run was submitted with shinobi {header['version']}, and the node has"
                    f" {__version__}; submit it again with --resume"
                )
            frozen: tuple[Sources, str, bytes] = pickle.load(file)
        return frozen

    def save(self, kind: str, name: str, record: Record) -> None:
        """One of "jobs", "begun" or "results"; with no `kind`, a file of the whole run."""
        durable.replace(
            self._path(kind, name), line_of({"format": FORMAT, **record}), durable=kind != "jobs"
        )

    def load(self, kind: str, name: str) -> Record:
        """Empty if there is none."""
        with suppress(FileNotFoundError), open(self._path(kind, name), "rb") as file:
            return next(records_in(file), {})
        return {}

    def drop(self, kind: str, name: str) -> None:
        """If it is there."""
        durable.remove(self._path(kind, name))

    def names(self, kind: str) -> set[str]:
        """Those of the files of that kind."""
        return set(durable.names_in(f"{self.directory}/{kind}"))

    def was_written_by_a_job(self, path: str) -> bool:
        """Whether it last changed while a step was running, by the file system's clock."""
        for name in self.names("begun"):
            with suppress(FileNotFoundError), open(f"{self.directory}/begun/{name}", "rb") as file:
                ended = os.stat(f"{self.directory}/results/{name}").st_mtime
                if any(b["time"] <= os.stat(path).st_ctime <= ended for b in records_in(file)):
                    return True
        return False

    def last_words(self, job: str | None = None) -> str:
        """For a message: the end of what that job has printed, or else the latest job."""
        files = [f"{self.output}/{name}" for name in durable.names_in(self.output)]
        if not (files := [path for path in files if not job or path.endswith(f"/{job}.out")]):
            return f"it was cancelled before it began, or its node doesn't see {os.getcwd()}"
        with open(path := max(files, key=os.path.getmtime), "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 1000, 0))
            lines = file.read().decode(errors="replace").splitlines()[-3:]
        return "\n  ".join([f"see {path}", *lines])

    def tidy(self) -> None:
        """Once the run is over, keep only what a person may want to read."""
        for name in ("frozen", "start", "shape", "jobs", "begun", "results", "verdicts", "turns"):
            durable.remove(f"{self.directory}/{name}")

    def _path(self, kind: str, name: str) -> str:
        return os.path.join(self.directory, kind, file_name(name))

    def ledger(self, *, writable: bool) -> Ledger:
        """What has been submitted. Only one process at a time links jobs."""
        return Ledger(f"{self.directory}/ledger", writable)

    def first_verdict(self, question: str, verdict: bool) -> bool | None:
        """Offer the answer to whether a loop is over. Returns any that another job gave before."""
        path = self._path("verdicts", question)
        with suppress(FileExistsError):
            # A link holds its text from the moment it exists.
            os.symlink(json.dumps(verdict), path)
            return None
        return bool(json.loads(os.readlink(path)))
