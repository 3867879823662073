"""Containers that may outlive their client: how to stop each, should its run be killed."""

import os
import subprocess
import time
from contextlib import suppress

from shinobi.backends.watchdog import watchdog
from shinobi.exceptions import BackendError
from shinobi.store import STORE, durable
from shinobi.store.journal import FORMAT, line_of, records_in
from shinobi.store.owner import Owner

JOBS = f"{STORE}/jobs"
_TRIES = 600


def note(name: str, stop: list[str] | None, scratch: str) -> None:
    """Tell the watchdog and, for the case that it is killed too, the next command."""
    if stop:
        watchdog.run_on_death(stop, wanted=True)
    record = {"format": FORMAT, "owner": Owner.this_process(), "stop": stop, "scratch": scratch}
    with suppress(OSError):
        os.makedirs(JOBS, exist_ok=True)
        durable.replace(f"{JOBS}/{name}.json", line_of(record), durable=False)


def forget(name: str, stop: list[str] | None, scratch: str, workspace: str = "") -> None:
    """The container has gone."""
    if stop and not workspace:
        watchdog.run_on_death(stop, wanted=False)
    for path in (scratch, os.path.join(workspace, JOBS, f"{name}.json")):
        with suppress(OSError):
            durable.remove(path)


def stop_now(stop: list[str]) -> None:
    """Raises BackendError unless the container is sure to be gone."""
    # Without the marker, or it would be killed with the rest of an interrupted run.
    env = {name: value for name, value in os.environ.items() if name != watchdog.marker}
    for _ in range(_TRIES):
        done = subprocess.run(stop, capture_output=True, env=env, start_new_session=True)
        problem = done.stderr.decode(errors="replace").strip()
        if not done.returncode or "no such container" in problem.lower():
            return
        if "already in progress" not in problem:
            break
        time.sleep(0.1)
    raise BackendError(
        f"a container may still be writing, and can't be stopped: {problem};"
        f" see that this works: {' '.join(stop)}"
    )


def sweep(workspace: str) -> None:
    """Remove what dead runs of this workspace have left."""
    for name in durable.names_in(folder := os.path.join(workspace, JOBS)):
        with suppress(FileNotFoundError), open(f"{folder}/{name}", "rb") as file:
            # A record holds a command to run, so only our own are believed.
            is_ours = os.fstat(file.fileno()).st_uid == os.getuid() and name.endswith(".json")
            for record in records_in(file) if is_ours else ():
                if Owner(*record["owner"]).is_dead():
                    if record["stop"]:
                        stop_now(record["stop"])
                    forget(name.removesuffix(".json"), None, record["scratch"], workspace)
