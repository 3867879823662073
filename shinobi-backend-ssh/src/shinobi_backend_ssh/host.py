"""A whole run on another host, with a copy of its records here."""

import os
import shutil
import tarfile
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from shinobi.backends.sites import Delivery, Host
from shinobi.config import Settings
from shinobi.exceptions import BackendError, shortlist
from shinobi.store import durable, runs
from shinobi.store.journal import line_of, records_in
from shinobi_backend_ssh.connection import asking
from shinobi_backend_ssh.parcel import Parcel
from shinobi_backend_ssh.settings import SshConfig


class SshHost(Host):
    """The run's one job is its process."""

    name = "ssh"

    @classmethod
    def start(cls, where: str, delivery: Delivery, settings: Settings) -> "SshHost":
        # An IPv6 address is in brackets.
        cut = where.find(":", where.find("]") if "[" in where.partition(":")[0] else 0)
        host, path = where[:cut].replace("[", "").replace("]", ""), where[cut + 1 :]
        if cut < 1 or not path:
            raise BackendError(f"--remote {where} needs a directory too, as in user@host:/data/run")
        with tempfile.TemporaryDirectory() as scratch:
            parcel = Parcel(delivery, settings.section(SshConfig), Path(scratch))
            request = {"do": "compare", "path": path, "files": parcel.digests}
            with asking(host, request) as (there, _):
                address = {"host": host, "path": there["path"], "run": delivery.run}
            site = cls({"site": cls.name, **address})
            if others := there["others"]:
                raise BackendError(
                    f"{where} has a different {shortlist(others)}, which would be overwritten;"
                    " move that away there, or choose another directory"
                )
            files = {name: parcel.files[name] for name in there["wanted"]}
            scripts = {"prepare": parcel.preparation(), "command": parcel.command()}
            with site._asking("start", files, files=parcel.digests, **scripts) as (answer, _):
                if answer["problem"]:
                    raise BackendError(f"on {host}: {answer['problem'].removeprefix('Error: ')}")
        return site

    def _asking(
        self, do: str, sent: dict[str, Path] | None = None, /, **request: Any
    ) -> AbstractContextManager[tuple[dict[str, Any], IO[bytes]]]:
        return asking(self.address["host"], {**self.address, "do": do, **request}, sent)

    def live(self) -> dict[str, str]:
        with self._asking("fetch") as (answer, _):
            return {str(answer["pid"]): "RUNNING"} if answer["pid"] else {}

    def cancel(self) -> None:
        with self._asking("stop"):
            pass

    def fetch(self) -> None:
        run = self.address["run"]
        logs, journal = Path(runs.log_directory(run)), Path(runs.journal_path(run, "remote"))
        copies = {"journal": journal} | {name: logs / name for name in durable.names_in(str(logs))}
        sizes = {name: path.stat().st_size for name, path in copies.items() if path.exists()}
        try:
            with (
                self._asking("fetch", sizes=sizes) as (answer, stream),
                tarfile.open(fileobj=stream, mode="r|") as archive,
            ):
                for member in archive:
                    path = copies.get(member.name, logs / os.path.basename(member.name))
                    _write_at(path, sizes.get(member.name, 0), archive.extractfile(member))
        except tarfile.TarError as error:
            raise BackendError(f"the connection to {self.address['host']} broke: {error}") from None
        if not answer["pid"]:
            _end(run, journal, answer["last_words"])


def _write_at(path: Path, offset: int, content: Any) -> None:
    """Not appended, since two commands may be fetching the same bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.seek(offset)
        shutil.copyfileobj(content, file)


def _end(run: str, journal: Path, last_words: str) -> None:
    if journal.exists():
        last = next(records_in(reversed(journal.read_bytes().splitlines())), {})
        end = last if last.get("type") == "run-end" else {}
        runs.end_run(run, end.get("status", "killed"), end.get("seconds"))
        return
    journal.parent.mkdir(parents=True, exist_ok=True)
    journal.write_bytes(line_of({"type": "outcome", "outputs": {}, "problem": last_words}))
    runs.end_run(run, "failed")
