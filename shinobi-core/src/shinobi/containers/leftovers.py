"""Containers and cluster jobs that may outlive their run: how to stop them, should it be killed."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

from shinobi.backends.sites import Address, site_at
from shinobi.backends.watchdog import watchdog
from shinobi.exceptions import BackendError
from shinobi.store import STORE, durable
from shinobi.store.heartbeat import extend
from shinobi.store.journal import FORMAT, Record, line_of, records_in
from shinobi.store.owner import Owner

JOBS = f"{STORE}/jobs"
_TRIES = 600


def note(name: str, stop: list[str] | None, scratch: str) -> None:
    """Tell the watchdog and, for the case that it is killed too, the next command."""
    if stop:
        watchdog.run_on_death(stop, wanted=True)
    with suppress(OSError):
        beats = {"marker": watchdog.marker, "heartbeats": sorted(watchdog.stamped())}
        _write(f"{JOBS}/{name}.json", {"stop": stop, "scratch": scratch, **beats})


def _write(path: str, record: Record) -> None:
    durable.make_directory(os.path.dirname(os.path.abspath(path)))
    whole = {"format": FORMAT, "owner": Owner.this_process(), **record}
    durable.replace(path, line_of(whole), durable=False)


def forget(name: str, stop: list[str] | None, scratch: str, workspace: str = "") -> None:
    """The container has gone."""
    if stop and not workspace:
        watchdog.run_on_death(stop, wanted=False)
    for path in (scratch, os.path.join(workspace, JOBS, f"{name}.json")):
        with suppress(OSError):
            durable.remove(path)


class Note:
    """The same for all the jobs at `address`. Makes their `spool`."""

    def __init__(self, name: str, address: Address, spool: str) -> None:
        self._name, self._spool = name, spool
        self._path = os.path.abspath(f"{JOBS}/{name}.json")
        self._heartbeats: set[str] = set()
        self._record: Record = {"stop": None, "address": address, "marker": watchdog.marker}
        owner = Owner.this_process()
        self._stop = [sys.executable, "-Pm", __name__, os.getcwd(), json.dumps(owner)]
        try:
            durable.make_directory(os.path.dirname(spool))
            # Job files hold the steps' environment variables.
            os.makedirs(spool, mode=0o700, exist_ok=True)
            self._save()
        except OSError as error:
            raise BackendError(
                f"jobs keep their files in {spool}: {error.strerror}; run in a directory that"
                " you can write to, and that the cluster's nodes see"
            ) from None
        watchdog.run_on_death(self._stop, wanted=True)

    def add_heartbeats(self) -> None:
        """Note the datasets that are being written now, since new jobs may write them."""
        if not (beating := watchdog.stamped()) <= self._heartbeats:
            self._heartbeats |= beating
            self._save()

    def _save(self) -> None:
        more = {"scratch": self._spool, "heartbeats": sorted(self._heartbeats)}
        _write(self._path, self._record | more)

    def forget(self) -> None:
        """The jobs have ended."""
        forget(self._name, self._stop, self._spool)


def stop_now(stop: list[str]) -> bool:
    """Says whether it was there. Raises BackendError unless the container is sure to be gone."""
    # Without the marker, or it would be killed with the rest of an interrupted run.
    env = {name: value for name, value in os.environ.items() if name != watchdog.marker}
    for _ in range(_TRIES):
        done = subprocess.run(stop, capture_output=True, env=env, start_new_session=True)
        problem = done.stderr.decode(errors="replace").strip()
        if not done.returncode or "no such container" in problem.lower():
            # The engines print the name of what they remove.
            return bool(done.stdout.strip())
        if "already in progress" not in problem:
            break
        time.sleep(0.1)
    raise BackendError(
        f"a container may still be writing, and can't be stopped: {problem};"
        f" see that this works: {' '.join(stop)}"
    )


def _end_jobs(record: Record) -> None:
    """Wait until they have ended, and let their datasets know when that was."""
    try:
        were_live = site_at(record["address"]).end_all()
    except BackendError as error:
        raise BackendError(
            f"jobs of a killed run may still be writing, and can't be stopped: {error};"
            " try again when that is mended"
        ) from None
    spool, names = record["scratch"], durable.names_in(record["scratch"])
    ends = [name.replace(".stdout", ".exit") for name in names if name.endswith(".stdout")]
    last = None
    with suppress(FileNotFoundError):
        if ends and not were_live:
            last = max(os.stat(f"{spool}/{name}").st_mtime_ns for name in ends)
    for path in record["heartbeats"] if ends or were_live else ():
        extend(path, record["marker"], last)


def _sweep_file(path: str, dead: Owner | None) -> None:
    with suppress(FileNotFoundError, PermissionError), open(path, "rb") as file:
        # A record may hold a command to run and a directory to delete: only our own are believed.
        is_ours = os.fstat(file.fileno()).st_uid == os.getuid()
        for record in records_in(file):
            if (owner := Owner(*record["owner"])) == dead or owner.is_dead():
                if "address" in record:
                    _end_jobs(record)
                if is_ours and record["stop"] and stop_now(record["stop"]):
                    # Or what it wrote after the run's death would be taken for someone's edit.
                    for heartbeat in record.get("heartbeats", ()):
                        extend(heartbeat, record["marker"], None)
                if is_ours:
                    workspace, _, name = path.rpartition(f"{JOBS}/")
                    forget(name.removesuffix(".json"), None, record["scratch"], workspace or ".")


def sweep(workspace: str, dead: Owner | None = None) -> None:
    """Remove what dead runs of this workspace have left. `dead` is known to be one's owner."""
    for name in durable.names_in(folder := os.path.join(workspace, JOBS)):
        if name.endswith(".json"):
            _sweep_file(f"{folder}/{name}", dead)


if __name__ == "__main__":
    sweep(sys.argv[1], Owner(*json.loads(sys.argv[2])))
