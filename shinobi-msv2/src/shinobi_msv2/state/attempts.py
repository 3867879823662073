"""Operations that end in one rename, and settling those whose process died."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from shinobi.store import durable
from shinobi.store.owner import Owner
from shinobi_msv2.state.records import Phase, StateAttempt, StateError, damaged, stored

_RESULT = "result"


def read_state_attempt(path: str | Path) -> StateAttempt:
    """The record in that file. Raises StateError unless it is whole and of a known format."""
    path = Path(path)
    try:
        record = stored(StateAttempt, path.read_bytes(), path)
    except OSError as error:
        raise StateError("not-found", f"{path}: {error.strerror}") from None
    # Recovery deletes the stage, so no record may name anything else as that.
    if record.stage.name != _stage_name(record.attempt_id):
        raise damaged(path, f"{record.stage} is not its stage")
    return record


def _stage_name(attempt: UUID) -> str:
    return f".shinobi-stage-{attempt.hex}"


def refuse_existing(path: Path) -> None:
    """Raises StateError if anything is there, even an empty directory or a dangling link."""
    if os.path.lexists(path):
        problem = f"{path} already exists, and is never overwritten; choose another name"
        raise StateError("destination-exists", problem)


class Attempt:
    """An operation, and the `file` of its `record`. It builds `result`, inside its stage."""

    def __init__(self, file: Path, record: StateAttempt) -> None:
        self.file, self.record, self.result = file, record, record.stage / _RESULT

    def advance(self, phase: Phase, **changes: Any) -> None:
        """Record it, durably."""
        if phase != self.record.phase:
            changes.update(phase=phase, events=(*self.record.events, self.record.phase))
        record = self.record.model_copy(update=changes)
        durable.replace(str(self.file), record.model_dump_json(indent=1).encode())
        self.record = record

    def publish(self, destination: Path, **changes: Any) -> None:
        """Put the result on disk, and then give it its name."""
        for folder, _, names in os.walk(self.result):
            for name in (*names, ""):
                durable.sync(os.path.join(folder, name))
        self.advance("ready", destination=destination, **changes)
        refuse_existing(destination)
        try:
            # All that this could replace is a directory that is empty, and was made just now.
            os.rename(self.result, destination)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                refuse_existing(destination)
            raise
        durable.sync(str(destination.parent))

    def settle(self, otherwise: Phase, error: str | None = None) -> StateAttempt:
        """Remove the stage, and finish as committed if the result has left it."""
        record, phase = self.record, otherwise
        if record.phase == "ready":
            if not self.result.exists() and os.path.lexists(record.destination or ""):
                phase, error = "committed", None
            # The stage is the evidence, so the verdict is recorded before that goes.
            self.advance(phase, error=error)
        elif record.phase in ("committed", "failed", "interrupted"):
            phase, error = record.phase, record.error
        durable.remove(str(record.stage))
        for draft in self.file.parent.glob(f"{self.file.name}.*.tmp"):
            draft.unlink()
        self.advance(phase, error=error, finished=True)
        return self.record


@contextmanager
def attempting(records: Path, beside: Path, **fields: Any) -> Iterator[Attempt]:
    """A new attempt, staged in the directory `beside`. However it ends, no stage is left."""
    name = uuid4()
    stage, owner = beside / _stage_name(name), Owner.this_process()
    record = StateAttempt(attempt_id=name, owner=owner, stage=stage, **fields)
    attempt = Attempt(records / f"{name.hex}.json", record)
    durable.make_directory(str(records))
    attempt.advance("planned")
    try:
        durable.make_directory(str(beside))
        stage.mkdir(0o700)
        attempt.advance("writing")
        yield attempt
    except BaseException as error:
        # If even this fails, `recover` does it.
        with suppress(OSError):
            attempt.settle("failed" if isinstance(error, Exception) else "interrupted", str(error))
        raise
    attempt.settle("committed")


def unfinished(records: Path, destination: Path | None) -> Iterator[Attempt]:
    """Those recorded there; with a `destination`, only those that were to make it."""
    for draft in sorted(records.glob("*.json.*.tmp")):
        # Killed before its first record had a name.
        if not (file := records / f"{draft.name.partition('.')[0]}.json").exists():
            with suppress(StateError):
                if destination in (None, (first := read_state_attempt(draft)).destination):
                    yield Attempt(file, first)
    for file in sorted(records.glob("*.json")):
        try:
            record = read_state_attempt(file)
        except StateError as error:
            if destination:
                continue
            advice = "Nothing was recovered; move that file away, or name a destination"
            raise StateError(error.code, f"{error}. {advice}", details=error.details) from None
        if not record.finished and destination in (None, record.destination):
            yield Attempt(file, record)


def require_dead(attempt: Attempt) -> None:
    """Raises StateError unless its process has surely ended."""
    record, owner = attempt.record, attempt.record.owner
    if not owner.is_dead():
        what = f"the {record.operation} of {record.source or record.destination or record.state_id}"
        advice = (
            "is still running; wait for it"
            if owner.is_visible()
            else f"may still be running; recover there, or delete {record.stage} and {attempt.file}"
        )
        problem = f"nothing was recovered: {what} (process {owner.pid} on {owner.host}) {advice}"
        raise StateError("busy", problem)
