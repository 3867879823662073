"""What casacore says of a table. It is asked in another process, where a crash does no harm."""

import atexit
import json
import os
import re
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from shinobi.exceptions import ShinobiError
from shinobi.store import STORE, clock, durable

_PATIENCE_SECONDS = 300
_REMEMBERED = 20_000
_SEEN, _FORMAT = f"{STORE}/tables.json", "tables/v1"
# What follows these bytes of table.lock says how many rows there are. They list who waits for it.
_LOCK_REQUESTS = 260


class TableError(ShinobiError):
    """casacore can't open a table."""


class NoCasacoreError(TableError):
    """python-casacore can't be imported."""


class Manager(NamedTuple):
    """A storage manager, or an engine that keeps its data in other columns."""

    number: int
    kind: str
    columns: list[str]

    @property
    def is_tiled(self) -> bool:
        """Whether its data is in table.fN_TSM files."""
        return self.kind.startswith("Tiled")

    @property
    def is_virtual(self) -> bool:
        """Whether it is such an engine."""
        return "StMan" not in self.kind

    def holds(self, file: str) -> bool:
        """Whether that file of the table has cells of these columns."""
        # A tiled manager's table.fN is metadata, which is written again at every flush.
        ending = r"_TSM\d+" if self.is_tiled else r"(?:\D.*)?"
        return re.fullmatch(rf"table\.f{self.number}{ending}", file) is not None


class Table(NamedTuple):
    """The metadata of one table."""

    rows: int
    columns: list[str]
    keywords: list[str]
    #: The keywords that name tables, with their paths.
    links: dict[str, str]
    #: For a reference table or a multi-MS, the tables that hold its rows.
    parts: list[str]
    #: Only those whose files are the table's own.
    managers: list[Manager]
    version: str | None
    #: A hash of the descriptions of its columns, and of all keywords with their values.
    definition: str


class _Probe:
    """One process for all questions, since importing casacore takes longer than many answers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def warm_up(self) -> None:
        with self._lock:
            self._start()

    def _start(self) -> "subprocess.Popen[bytes]":
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "probe.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                cwd="/",
                start_new_session=True,
            )
        return self._process

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError), process:
                pass

    def ask(self, path: str) -> dict[str, Any]:
        with self._lock:
            # Twice, since a process that has died may have been stopped along with a run.
            for _ in range(2):
                try:
                    with suppress(BrokenPipeError, json.JSONDecodeError):
                        answer: dict[str, Any] = json.loads(self._exchange(path))
                        if "rows" not in answer:
                            # A table that failed to open may stay in casacore's cache.
                            self.stop()
                        return answer
                except BaseException:
                    self.stop()
                    raise
                self.stop()
        return {"error": "casacore crashed on it"}

    def _exchange(self, path: str) -> bytes:
        process = self._start()
        assert process.stdin and process.stdout
        process.stdin.write(f"{json.dumps(path)}\n".encode())
        process.stdin.flush()
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        if not waiting.poll(_PATIENCE_SECONDS * 1000):
            raise TableError(f"casacore didn't open it within {_PATIENCE_SECONDS} seconds")
        return process.stdout.readline()


_probes: dict[int, _Probe] = {}


def _probe() -> _Probe:
    """A forked child must not share its parent's."""
    return _probes.setdefault(os.getpid(), _Probe())


atexit.register(lambda: _probe().stop())


def warm_up() -> None:
    """Let casacore load while this process does other things."""
    _probe().warm_up()


def prepare() -> None:
    """Take up what the last run here saw. With nothing to go by, casacore is sure to be needed."""
    if not _known:
        with suppress(OSError, ValueError, TypeError, KeyError), open(_SEEN, "rb") as file:
            for path, (stamp, fields) in json.load(file)[_FORMAT].items():
                _known[path] = stamp, _table(fields)
    if not _known:
        warm_up()


def keep(workspace: str, paths: Iterable[str]) -> None:
    """So that the next run there needs no casacore for these datasets, unless they change."""
    if workspace not in _to_keep:
        atexit.register(_write_seen, workspace)
    _to_keep.setdefault(workspace, set()).update(paths)


def _write_seen(workspace: str) -> None:
    seen = {
        path: (stamp, table._asdict())
        for path, (stamp, table) in list(_known.items())
        if not _to_keep[workspace].isdisjoint((path, *map(str, PurePath(path).parents)))
    }
    with suppress(OSError):
        durable.replace(f"{workspace}/{_SEEN}", json.dumps({_FORMAT: seen}).encode(), durable=False)


def _table(fields: dict[str, Any]) -> Table:
    managers = [] if fields["parts"] else [Manager(*each) for each in fields["managers"]]
    return Table(**fields)._replace(managers=managers)


_to_keep: dict[str, set[str]] = {}
_known: dict[str, tuple[object, Table]] = {}
#: A failure costs a new process, and every task of a plan may ask. Its cause may lie elsewhere, so
#: it is kept only for a moment.
_failed: dict[str, tuple[object, float, str]] = {}


def _stamp(path: str) -> object:
    """What changes when the table does; None if it was written too lately for times to tell."""
    stamp: dict[str, object] = {}
    try:
        with os.scandir(path) as entries:
            for entry in (entry for entry in entries if entry.is_file()):
                if entry.name == "table.lock":
                    with open(entry.path, "rb") as lock:
                        stamp[entry.name] = lock.read()[_LOCK_REQUESTS:].hex()
                elif clock.unsettled((status := entry.stat()).st_ctime_ns):
                    return None
                else:
                    stamp[entry.name] = [status.st_ino, status.st_size, status.st_ctime_ns]
    except OSError:
        return None
    return stamp


def read_table(path: str | os.PathLike[str]) -> Table:
    """Raises TableError, with the cause, if `path` is no table that can be opened."""
    real = os.path.realpath(path)
    if not os.path.isfile(f"{real}/table.dat"):
        raise TableError("it has no table.dat")
    stamp, known = _stamp(real), _known.get(real)
    if known and known[0] == stamp:
        return known[1]
    if (failure := _failed.get(real)) and failure[0] == stamp and time.monotonic() < failure[1]:
        raise TableError(failure[2])
    answer = _probe().ask(real)
    if "unavailable" in answer:
        raise NoCasacoreError(f"{answer['unavailable']}; install python-casacore")
    if "error" in answer:
        if stamp:
            _failed[real] = stamp, time.monotonic() + 1, answer["error"]
        raise TableError(answer["error"])
    table = _table(answer)
    if len(_known) > _REMEMBERED:
        _known.clear()
    if stamp and not table.parts:
        _known[real] = stamp, table
    return table


class Tables(dict[str, Table | TableError]):
    """The tables read so far, so that one look at a dataset opens each of them once."""

    def read(self, path: str | os.PathLike[str]) -> Table:
        """As `read_table`."""
        if (name := os.fspath(path)) not in self:
            try:
                self[name] = read_table(name)
            except TableError as error:
                self[name] = error
        if isinstance(found := self[name], TableError):
            raise found
        return found
