"""Copies of files that a step may write over, but that can't be moved out of its way."""

import os
import shutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from shinobi.store import aside
from shinobi.store.fingerprints import SMALL_TOTAL, Tree, digest, listing, scan, size_of

if TYPE_CHECKING:
    from shinobi.rerun.observer import Observer
    from shinobi.rerun.session import Session


def kept_notice(path: str, place: str) -> str:
    """Tells the user where an earlier file that wasn't ours to delete has gone."""
    return (
        f"the earlier {os.path.relpath(path)} was not as shinobi left it, so it is kept"
        f" as {os.path.relpath(place)}"
    )


class _Copy(NamedTuple):
    place: str
    before: Tree
    is_as_left: bool


class Guards:
    """An edited product is always copied. Others are, until they come to `SMALL_TOTAL` bytes."""

    def __init__(self, session: "Session", observer: "Observer") -> None:
        self._run, self._observer = session.run, observer
        self._copies: dict[str, _Copy] = {}

    def copy(self, paths: Iterable[str]) -> list[str]:
        """Before the step starts. Returns the rest of those that no step could make again."""
        total, exposed = 0, []
        for path in filter(os.path.exists, paths):
            was_made, is_directory = self._observer.was_made(path), os.path.isdir(path)
            if os.path.islink(path) or not (was_made if is_directory else os.path.isfile(path)):
                continue
            is_as_left = self._observer.as_left(path) is not None
            total += size_of(listing(path))
            if total <= SMALL_TOTAL or (was_made and not is_as_left):
                place = aside.place_for(path, self._run.workspace, aside.KEPT, self._run.id)
                aside.make_room_for(place)
                before = scan(path, settle=True)
                (shutil.copytree if is_directory else shutil.copy2)(path, place)
                self._copies[path] = _Copy(place, before, is_as_left)
            elif not was_made:
                exposed.append(path)
        return exposed

    def commit(self) -> None:
        """Keep only those of files that weren't ours, and that the step has written over."""
        for path, copy in self._copies.items():
            if copy.is_as_left or not _has_changed(path, copy):
                aside.discard(copy.place)
            else:
                self._run.warn(kept_notice(path, copy.place))

    def roll_back(self) -> list[str]:
        """Put back those that the step has written over. Returns where its own files went."""
        changed = {p: copy.place for p, copy in self._copies.items() if _has_changed(p, copy)}
        for path in self._copies.keys() - changed.keys():
            aside.discard(self._copies[path].place)
        return aside.undo([], changed, self._run.workspace, self._run.id)


def _has_changed(path: str, copy: _Copy) -> bool:
    return digest(scan(path, copy.before)) != digest(copy.before)
