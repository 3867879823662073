"""Moving products out of a step's way, and back."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress

from shinobi.lifecycle import lifecycle_of
from shinobi.plan.access import holds_table
from shinobi.store import STORE, durable
from shinobi.store.journal import Record, line_of, records_in
from shinobi.store.runs import file_name, journal_paths

#: Earlier products, while their step runs again. Those that someone edited stay there.
KEPT = "kept"
#: What failed steps had written.
FAILED = "failed"


def place_for(path: str, workspace: str, kind: str, run: str) -> str:
    """An unused name for `path` in a store on its own file system, so that a move is a rename."""
    parent = os.path.dirname(path)
    is_near = (
        path.startswith(f"{workspace}/") and os.stat(parent).st_dev == os.stat(workspace).st_dev
    )
    home = workspace if is_near else parent
    place = first = os.path.join(home, STORE, kind, run, os.path.relpath(path, home))
    number = 1
    while os.path.lexists(place):
        place = f"{first}.{(number := number + 1)}"
    return place


def parts_of(path: str) -> list[str]:
    """The endings of all that belongs to the product `path`; "" for itself."""
    return ["", *(lifecycle_of(path).companions if os.path.isdir(path) else ())]


def make_room_for(place: str) -> None:
    """Make its directory. In a store that is private, as the product's own may have been."""
    home, store, inside = place.rpartition(f"/{STORE}/")
    if store:
        os.makedirs(home + store + "/".join(inside.split("/")[:2]), mode=0o700, exist_ok=True)
    os.makedirs(os.path.dirname(place), exist_ok=True)


def move(source: str, target: str) -> None:
    """Move a product with its companions, itself last."""
    make_room_for(target)
    for ending in reversed(parts_of(source)):
        if os.path.lexists(source + ending):
            durable.remove(target + ending)
            shutil.move(source + ending, target + ending)


def discard(place: str) -> None:
    """Delete a product that was set aside, and the directories that this leaves empty."""
    for ending in parts_of(place):
        durable.remove(place + ending)
    prune(place)


def prune(place: str) -> None:
    """Remove the empty directories above `place`, within its run's."""
    with suppress(OSError):
        while os.path.basename(os.path.dirname(place := os.path.dirname(place))) != STORE:
            os.rmdir(place)


def tables_added(reserved: Mapping[str, Iterable[str]]) -> list[str]:
    """`reserved` has the names that each of some directories held when a step began."""
    return [
        f"{place}/{name}"
        for place, before in reserved.items()
        for name in sorted(set(durable.names_in(place)).difference(before))
        if holds_table(f"{place}/{name}")
    ]


def undo(
    new: Iterable[str], moved: Mapping[str, str], workspace: str, run: str, kind: str = FAILED
) -> list[str]:
    """Take away what a step made, and put back what was there. Returns where the first went."""
    places = []
    for path in [*new, *(path for path, place in moved.items() if os.path.lexists(place))]:
        if os.path.lexists(path):
            places.append(place_for(path, workspace, kind, run))
            move(path, places[-1])
        if path in moved:
            move(moved[path], path)
            prune(moved[path])
    return places


def undo_dead_run(workspace: str, run: str, part: str | None = None) -> list[str]:
    """Undo the steps that a killed run, or that part of it, left open. Returns what to tell."""
    journals = journal_paths(run, workspace)
    if part:
        journals = [
            path for path in journals if path.rsplit(".", 2)[0].endswith(f"/{file_name(part)}")
        ]
    return [notice for journal in journals for notice in _undo_journal(journal, workspace, run)]


def _undo_journal(journal: str, workspace: str, run: str) -> list[str]:
    notices = []
    unfinished: dict[str, list[Record]] = {}
    with suppress(FileNotFoundError, PermissionError), open(journal, "r+b") as file:
        for record in records_in(file):
            if record.get("type") == "step-end":
                unfinished.pop(record["step"], None)
            elif record.get("type") == "products":
                unfinished.setdefault(record["step"], []).append(record)
        for step, records in unfinished.items():
            # Someone may have worked on these since, so they are kept like edited products.
            places = [
                place
                for record in reversed(records)
                for new in [record["new"] + tables_added(record.get("reserved", {}))]
                for place in undo(new, record["moved"], workspace, run + "-killed", KEPT)
            ]
            file.write(b"\n" + line_of({"type": "step-end", "step": step, "status": "killed"}))
            file.flush()
            if places:
                where = os.path.dirname(places[0])
                notices.append(f"step {step!r} was killed; what it had made is now in {where}")
    return notices
