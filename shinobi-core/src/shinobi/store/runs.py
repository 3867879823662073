"""The record of each run: its journal, and a log for each step."""

import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from shinobi.exceptions import BackendError, shortlist, unknown
from shinobi.store import STORE
from shinobi.store.journal import Record, StoreError, line_of, records_in
from shinobi.store.owner import Owner, site_of

_JOURNALS = f"{STORE}/journal"
_UNSAFE = re.compile(r"[^A-Za-z0-9_.\[\]#+-]|^\.")
_MAX_NAME = 200
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


def new_run_id() -> str:
    """A name that sorts by time (UTC) and that no other process will choose."""
    now = time.time()
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    return f"{stamp}-{int(now % 1 * 0x10000):04x}{os.urandom(2).hex()}"


def journal_path(run: str, part: str | None = None) -> str:
    """Relative to the workspace. Each process but the run's first writes a `part`."""
    return f"{_JOURNALS}/{run}.d/{part}.jsonl" if part else f"{_JOURNALS}/{run}.jsonl"


def journal_paths(run: str, workspace: str = ".") -> list[str]:
    """The first file of the run's journal, and then its parts."""
    parts = os.path.join(workspace, f"{_JOURNALS}/{run}.d")
    names = sorted(os.listdir(parts)) if os.path.isdir(parts) else []
    first = os.path.join(workspace, journal_path(run))
    return [first, *(f"{parts}/{name}" for name in names if name.endswith(".jsonl"))]


def log_directory(run: str) -> str:
    """Relative to the workspace."""
    return f"{STORE}/logs/{run}"


def file_name(name: str) -> str:
    """A safe name for a file, different for each `name`."""
    safe = _UNSAFE.sub("_", name)[:_MAX_NAME]
    return safe if safe == name else f"{safe}~{zlib.crc32(name.encode(errors='replace')):08x}"


def log_path(run: str, step: str) -> str:
    """Relative to the workspace."""
    return f"{log_directory(run)}/{file_name(step)}.log"


class RunRecord(NamedTuple):
    """A recorded run. `status` is ok, failed, interrupted, running or killed."""

    id: str
    target: str
    started: float
    status: str
    seconds: float | None

    @classmethod
    def read(cls, run: str, *, asks: bool = True) -> "RunRecord":
        """From the two ends of its journal. Unless it `asks`, jobs elsewhere count as running."""
        first, last, started = _ends(run)
        is_alive = False
        if first and not last:
            owner = Owner(*first["owner"])
            if owner.address and asks:
                with suppress(BackendError):
                    site_of(owner.address).fetch()
            is_alive = bool(owner.address and not asks) or not owner.is_dead()
            if not is_alive or (owner.address and asks):
                # Its end may have been written, or fetched, just now.
                last = _ends(run)[1]
        status = last.get("status", "running" if is_alive else "killed")
        return cls(run, first.get("target", ""), started, status, last.get("seconds"))


def _ends(run: str) -> tuple[Record, Record, float]:
    """The first record, any that ends the run, and when the run began."""
    with open(journal_path(run), "rb") as file:
        first: Record = next(records_in([file.readline()]), {})
        started = first.get("time") or os.fstat(file.fileno()).st_mtime
        file.seek(max(file.seek(0, os.SEEK_END) - 4096, 0))
        # Whoever cleans up after a step that was cut off writes after the end.
        ends = (line for line in reversed(file.readlines()) if b'"type":"run-end"' in line)
        return first, next(records_in(ends), {}), started


def owner_of(run: str) -> Owner | None:
    """What the run lives as long as."""
    return Owner(*first["owner"]) if (first := _ends(run)[0]) else None


def submission_directory(run: str) -> str:
    """That of a detached run, relative to the workspace."""
    return f"{STORE}/submissions/{run}"


def end_run(run: str, status: str, seconds: float | None = None) -> None:
    """End a run that another process began. Nothing else may be writing its first file."""
    now = time.time()
    seconds = seconds or round(max(now - _ends(run)[2], 0), 3)
    end = {"type": "run-end", "status": status, "seconds": seconds, "time": now}
    with open(journal_path(run), "ab") as file:
        file.write(b"\n" + line_of(end))


def run_ids() -> list[str]:
    """The runs recorded in this directory, newest first."""
    names = os.listdir(_JOURNALS) if os.path.isdir(_JOURNALS) else []
    return sorted((n.removesuffix(".jsonl") for n in names if n.endswith(".jsonl")), reverse=True)


def earlier_runs(run: RunRecord, limit: int | None = None) -> Iterator[RunRecord]:
    """Those of the same target, newest first, among the `limit` runs before it."""
    others = (
        RunRecord.read(each, asks=False) for each in [e for e in run_ids() if e < run.id][:limit]
    )
    return (other for other in others if other.target == run.target)


def find_run(name: str | None) -> RunRecord:
    """The run whose id begins or ends with `name`; the newest if that is None."""
    ids = run_ids()
    if not ids:
        raise StoreError(f"no run is recorded in {os.getcwd()}; go to where it was started")
    found = [i for i in ids if i.startswith(name) or i.endswith(name)] if name else ids[:1]
    if len(found) > 1:
        raise StoreError(f"{name!r} could be any of the runs {shortlist(found)}")
    if not found:
        raise StoreError(unknown("run", name, ids))
    return RunRecord.read(found[0])
