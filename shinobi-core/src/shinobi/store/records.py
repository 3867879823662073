"""The step cache: what each finished step was given, and what it left.

Each run appends to a segment of its own. Closed segments are merged, so that start-up doesn't
grow with history.
"""

import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from shinobi.store import durable
from shinobi.store.fingerprints import ABSENT, Tree, tree_from
from shinobi.store.journal import FORMAT, Journal, Record, line_of, records_in
from shinobi.store.owner import Owner
from shinobi.store.runs import file_name

#: How many results of one step are remembered, for other inputs or other datasets.
PER_STEP = 64
#: Kinds of product: the step's own; written by it but perhaps there before; made by a step that
#: its function called; and edited by someone, then adopted.
OWN, SEEN, CALLED, ADOPTED = "own", "seen", "called", "adopted"
#: The version of a product of which only its being there matters.
PRESENT = "*"
# Segments are merged when there are about this many records, or this many segments, to read.
_MAX_RECORDS, _MAX_SEGMENTS = 200, 20
_SUFFIX, _OPEN, _CLOSED = ".steps", ".open", ".jsonl"


def recipes_in(cache_dir: str) -> Iterator["Records"]:
    """The records of every recipe."""
    for name in durable.names_in(cache_dir):
        if name.endswith(_SUFFIX):
            yield Records(os.path.join(cache_dir, name), "")


def without_indexes(step: str) -> str:
    """The name that all the slices of a scatter share."""
    return re.sub(r"\[\d+\]", "[*]", step) if "[" in step else step


def made_in(record: Record) -> dict[str, str]:
    """The version of each product that a step has really left."""
    products = record["products"].items()
    return {path: version for path, (version, _) in products if version not in (ABSENT, PRESENT)}


def _slice_key(step: str, manifest: Any) -> str:
    return f"{without_indexes(step)} {manifest}"


class Records:
    """Those of one recipe. Paths in them are relative to the workspace, if they are inside it."""

    def __init__(self, directory: str, run: str) -> None:
        self.directory = directory
        self.recipe = os.path.basename(directory).removesuffix(_SUFFIX)
        self._segment = os.path.join(directory, run or os.urandom(8).hex())
        self._journal: Journal | None = None
        self._added = 0
        self._lock = threading.Lock()
        self._segments = durable.names_in(directory)
        self._is_loaded = not self._segments
        #: Those added since the last question. Most runs of plain steps never ask one.
        self._unapplied: list[Record] = []
        self._steps: dict[str, dict[str, Record]] = defaultdict(dict)
        self._trees: dict[str, Any] = {}
        self._left: dict[str, set[str]] = defaultdict(set)
        self._last: dict[str, Record] = {}
        self._slices: dict[str, list[Record]] = defaultdict(list)
        self._makers: dict[str, set[str]] = defaultdict(set)

    @classmethod
    def of(cls, cache_dir: str, recipe: str, run: str) -> "Records":
        """Those of the recipe of that name."""
        return cls(os.path.join(cache_dir, file_name(recipe) + _SUFFIX), run)

    def steps(self) -> list[str]:
        """The names of the steps that have any."""
        self._load()
        return [name for name, records in self._steps.items() if records]

    def of_step(self, step: str) -> list[Record]:
        """Newest first."""
        self._load()
        return list(reversed(self._steps[step].values()))

    def tree(self, path: str) -> Tree:
        """What was at `path` when it was last looked at."""
        self._load()
        return tree_from(self._trees.get(path, {}))

    def was_left(self, path: str, version: str) -> bool:
        """Whether some step left exactly this at `path`."""
        self._load()
        return version in self._left.get(path, ())

    def makers(self, path: str) -> Collection[str]:
        """The steps that have made `path` from nothing."""
        self._load()
        return self._makers.get(path, ())

    def last_to_write(self, path: str) -> Record:
        """The newest record that has `path` as a product; empty if there is none."""
        self._load()
        return self._last.get(path, {})

    def of_other_slices(self, step: str, manifest: Any) -> list[Record]:
        """Those with this manifest from other places in the step's scatter, newest first."""
        self._load()
        found = self._slices.get(_slice_key(step, manifest), ()) if "[" in step else ()
        return [record for record in reversed(found) if record["step"] != step]

    def products(self) -> Collection[str]:
        """Every path that a step has written."""
        self._load()
        return self._left.keys()

    def add(self, record: Record) -> None:
        """Store a step's result, `trees` that were seen, or the `invalid` names of steps."""
        record["time"] = time.time()
        with self._lock:
            if self._is_loaded:
                self._unapplied.append(record)
            if self._journal is None:
                self._journal = Journal(self._segment + _OPEN, {"owner": Owner.this_process()})
            self._journal.append(record)
            self._added += 1

    def close(self) -> None:
        """End this run's segment, and merge the closed ones if they are many."""
        if self._journal:
            self._journal.close()
            self._journal = None
            os.replace(self._segment + _OPEN, self._segment + _CLOSED)
            count = len(self._segments)
            if count >= _MAX_SEGMENTS or (count >= 4 and count * self._added >= _MAX_RECORDS):
                self._merge()

    def _load(self) -> None:
        if self._unapplied or not self._is_loaded:
            with self._lock:
                for record in self._unapplied:
                    self._apply(record)
                self._unapplied.clear()
                while not self._is_loaded:
                    # A segment that has gone was merged into one that a new listing will show.
                    with suppress(FileNotFoundError):
                        self._read(durable.names_in(self.directory))
                        self._is_loaded = True

    def _read(self, names: list[str]) -> None:
        records: list[Record] = []
        for name in names:
            if name.endswith((_OPEN, _CLOSED)):
                with open(os.path.join(self.directory, name), "rb") as file:
                    records += records_in(file)
        for record in sorted(records, key=lambda record: record.get("time", 0)):
            self._apply(record)

    def _apply(self, record: Record) -> None:
        self._trees.update(record.get("trees", ()))
        for step in record.get("invalid", ()):
            for each in self._steps[step].values():
                each["spoilt"] = "it was invalidated"
        if "step" in record:
            results = self._steps[record["step"]]
            results.pop(record["key"], None)
            results[record["key"]] = record
            if len(results) > PER_STEP:
                del results[next(iter(results))]
            if "[" in record["step"]:
                self._slices[_slice_key(record["step"], record["manifest"])].append(record)
            for path in record["after"].keys() - record["products"].keys():
                # It has found its own product there, and changed that in place.
                if self._last.get(path, {}).get("step") == record["step"]:
                    del self._last[path]
            for path, (version, kind) in record["products"].items():
                if version not in (ABSENT, PRESENT):
                    self._last[path] = record
                    self._left[path].update([version] * (kind != ADOPTED))
                    self._makers[path].update([record["step"]] * (kind != SEEN))

    def _merge(self) -> None:
        names = [name for name in durable.names_in(self.directory) if self._is_closed(name)]
        merged = Records(self.directory, "")
        with suppress(FileNotFoundError):
            merged._read(names)
            kept = [{**r, "trees": {}} for each in merged._steps.values() for r in each.values()]
            last = max((record["time"] for record in kept), default=0)
            lines = map(
                line_of, [{"format": FORMAT}, *kept, {"trees": merged._trees, "time": last}]
            )
            durable.replace(merged._segment + _CLOSED, b"".join(lines))
            for name in names:
                durable.remove(os.path.join(self.directory, name))

    def _is_closed(self, name: str) -> bool:
        if name.endswith(_OPEN):
            with (
                suppress(FileNotFoundError),
                open(os.path.join(self.directory, name), "rb") as file,
            ):
                return any(
                    Owner(*each["owner"]).is_dead() for each in records_in([file.readline()])
                )
        return name.endswith(_CLOSED)
