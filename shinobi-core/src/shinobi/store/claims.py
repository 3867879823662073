"""Claims on paths, between runs on any hosts that share the file system.

A run publishes one file in each store, and then reads the others. Of two rivals, at least one
must see the other, and withdraws. So there is no lock that a crash could leave held.
"""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from shinobi.backends import reaper
from shinobi.backends.watchdog import watchdog
from shinobi.store import STORE, durable
from shinobi.store.journal import FORMAT, StoreError, line_of, records_in
from shinobi.store.owner import Owner

#: By directory, the paths relative to it, and whether each will be written.
Wanted = Mapping[str, Mapping[str, bool]]
# Claimed by whoever cleans up after a dead run.
_RECOVERY = STORE
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENOENT)


class Claim(NamedTuple):
    """What one run holds in one store."""

    file: str
    run: str
    target: str
    workspace: str
    owner: Owner
    marker: str
    paths: dict[str, bool]
    released: bool = False

    def is_dead(self) -> bool:
        """Whether the run, and all that it started, has surely ended."""
        return self.released or (self.owner.is_dead() and not reaper.survivors(self.marker, ()))

    def describe(self) -> str:
        """For a message."""
        return f"run {self.run} of {self.target!r} ({self.owner.describe()})"

    def publish(self) -> None:
        """Write it, in place of any earlier one of its run."""
        record = {"format": FORMAT, **self._asdict(), "file": None}
        durable.replace(self.file, line_of(record), durable=False)


def claims_in(directory: str) -> Iterator[Claim]:
    """Those in the store of `directory`."""
    folder = os.path.join(directory, STORE, "claims")
    for name in durable.names_in(folder):
        with suppress(FileNotFoundError), open(file := f"{folder}/{name}", "rb") as lines:
            for record in records_in(lines) if name.endswith(".json") else ():
                fields = {name: record[name] for name in Claim._fields}
                yield Claim(**fields)._replace(file=file, owner=Owner(*record["owner"]))


def _file(directory: str, name: str) -> str:
    return os.path.join(directory, STORE, "claims", f"{name}.json")


def withdraw(run: str, directories: Iterable[str]) -> None:
    """Give up what any process of that run has claimed in these."""
    for directory in directories:
        for claim in claims_in(directory):
            if claim.run == run:
                durable.remove(claim.file)


class Rival(NamedTuple):
    """A live run that holds `path`."""

    path: str
    claim: Claim

    def describe(self) -> str:
        """For a message."""
        hint = f" (if it has ended, run: ninja workspace release {self.claim.run})"
        text = f"{os.path.relpath(self.path)} is held by {self.claim.describe()}"
        return text if self.claim.owner.is_visible() else text + hint


class Claims:
    """Those of one run."""

    def __init__(self, run: str, target: str, workspace: str, owner: Owner | None = None) -> None:
        owner = owner or Owner.this_process()
        self._blank = Claim("", run, target, workspace, owner, watchdog.marker, {})
        self._name = run
        self.held: dict[str, dict[str, bool]] = {}
        #: Directories in which we can keep nothing.
        self.read_only: set[str] = set()
        #: Claims of dead runs, which it is now our turn to clean up after.
        self.dead: list[Claim] = []

    def inherit(self, held: Wanted, read_only: Iterable[str]) -> None:
        """Be one of the run's many processes. What it adds is published in a file of its own."""
        self.held = {directory: dict(paths) for directory, paths in held.items()}
        self.read_only.update(read_only)
        self._name += f".{os.urandom(4).hex()}"

    def is_published(self, directory: str) -> bool:
        """Whether this host sees the claim that the run's first process has made there."""
        return os.path.exists(_file(directory, self._blank.run))

    def take(self, wanted: Wanted) -> Rival | None:
        """Add all of `wanted`, or else none and say who is in the way."""
        before = dict(self.held)
        self.dead = []
        for directory in sorted(wanted):
            held = self.held.get(directory, {})
            paths = held | {
                path: writes or held.get(path, False) for path, writes in wanted[directory].items()
            }
            if (paths != held or directory not in self.held) and (
                rival := self._try(directory, paths)
            ):
                for each in [each for each in self.held if self.held[each] != before.get(each)]:
                    self._publish(each, before.get(each))
                self.dead = []
                return rival
        return None

    def _try(self, directory: str, paths: dict[str, bool]) -> Rival | None:
        self._publish(directory, paths)
        dead = []
        for claim in claims_in(directory):
            if claim.run == self._blank.run:
                continue
            if claim.owner.is_dead():
                # Its watchdog is doing the same, unless that was killed too.
                reaper.kill(claim.marker, ())
            if claim.is_dead():
                dead.append(claim)
            elif shared := [p for p in paths if p in claim.paths and (paths[p] or claim.paths[p])]:
                if claim.marker != watchdog.marker and claim.marker in os.environ:
                    raise StoreError(
                        f"{shared[0]} is held by {claim.describe()}, which started this one and so"
                        " would wait for ever; call the recipe from Python, or make it a step"
                    )
                return Rival(os.path.join(directory, shared[0]), claim)
        if dead and directory not in self.read_only:
            if _RECOVERY not in paths:
                return self._try(directory, paths | {_RECOVERY: True})
            self.dead += dead
        return None

    def recovered(self) -> None:
        """The dead runs have been cleaned up after."""
        for claim in self.dead:
            with suppress(PermissionError):
                durable.remove(claim.file)
        self.dead = []
        for directory, paths in list(self.held.items()):
            if _RECOVERY in paths:
                self._publish(directory, {p: w for p, w in paths.items() if p != _RECOVERY})

    def _publish(self, directory: str, paths: dict[str, bool] | None) -> None:
        file = _file(directory, self._name)
        if paths is None:
            del self.held[directory]
            with suppress(OSError):
                os.unlink(file)
            return
        self.held[directory] = paths
        try:
            if os.path.isdir(directory) and directory not in self.read_only:
                durable.make_directory(os.path.dirname(file))
                self._blank._replace(file=file, paths=paths).publish()
        except OSError as error:
            if error.errno not in _READ_ONLY:
                raise StoreError(
                    f"can't write to {directory}/{STORE}: {error.strerror}; make room there"
                ) from None
            self.read_only.add(directory)

    def release(self) -> None:
        """Give up all."""
        for directory in list(self.held):
            self._publish(directory, None)
