"""Which products get a picture: those that matter most, while there is room."""

import os
from base64 import b64encode
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from shinobi.store.fingerprints import digest, scan
from shinobi.store.history import Step

_FITS, _PNG = (".fits", ".fit", ".fts", ".fits.gz", ".fits.fz"), (".png",)
_PNG_START = b"\x89PNG\r\n\x1a\n"
_AS_IT_IS = 500_000
# Reading images is what takes the time.
_MOST = 200
_NO_ROOM = f"some previews are left out; a report has {_MOST} at most, in a third of --max-size"
_INSTALL = "install astropy and pillow, which are shinobi-report's extra 'previews'"


class _NoPreviewError(Exception):
    """Its text says why."""


def has_preview(path: Any) -> bool:
    """Whether it is a path with a name of that kind."""
    return isinstance(path, str) and path.lower().endswith(_FITS + _PNG)


class Previews:
    """For each step and path in `found`, a `picture` with its `facts`, or the reason for none."""

    def __init__(self, room: int, remote: str | None) -> None:
        self.room, self._remote = room, remote
        self.found: dict[tuple[str, str], dict[str, Any]] = {}
        self.remarks: dict[str, None] = {}
        self._read = 0

    def add(self, products: Iterable[tuple[Step, str]]) -> None:
        """The FITS images among these get one colour scale."""
        planes = {}
        for step, path in products:
            if (key := (step.name, path)) in self.found:
                continue
            try:
                self._check(step, path)
                if path.lower().endswith(_PNG):
                    self._keep(key, self._png(path), [])
                else:
                    planes[key] = self._pictures().read_plane(path)
            except _NoPreviewError as error:
                self.found[key] = {"why": str(error)}
            # Libraries raise all kinds of error for a file that is cut short or malformed.
            except Exception as error:
                self.found[key] = {"why": f"it can't be shown: {error}"}
        pictures = self._pictures().pictures([*planes.values()]) if planes else []
        for (key, plane), picture in zip(planes.items(), pictures, strict=True):
            self._keep(key, picture, plane.describe())

    def _check(self, step: Step, path: str) -> None:
        if self.room <= 0 or self._read >= _MOST:
            raise _NoPreviewError(self._no_room())
        if self._remote and not os.path.isfile(path):
            self.remarks[f"for previews, run ninja report on {self._remote}"] = None
            raise _NoPreviewError(f"it is on {self._remote}")
        if not os.path.isfile(path):
            raise _NoPreviewError("it is no longer there")
        if not (version := step.changed.get(path) or step.made[path]):
            raise _NoPreviewError("this run's record can't tell whether it has changed since")
        if not any(digest(scan(path, sample=each)) == version for each in (False, True)):
            raise _NoPreviewError("it has been changed or replaced since this step")
        self._read += 1

    def _no_room(self) -> str:
        self.remarks[_NO_ROOM] = None
        return "the report had no room for it"

    def _pictures(self) -> Any:
        try:
            return import_module("shinobi_report.pictures")
        except ImportError:
            self.remarks[f"for previews of FITS images and large PNG files, {_INSTALL}"] = None
            raise _NoPreviewError(f"for a preview, {_INSTALL}") from None

    def _png(self, path: str) -> bytes:
        if os.path.getsize(path) > _AS_IT_IS:
            return bytes(self._pictures().shrunk(path))
        if not (data := Path(path).read_bytes()).startswith(_PNG_START):
            raise _NoPreviewError("it is not a PNG file")
        return data

    def _keep(self, key: tuple[str, str], picture: bytes, facts: Sequence[str]) -> None:
        kind = "png" if picture.startswith(_PNG_START) else "jpeg"
        address = f"data:image/{kind};base64,{b64encode(picture).decode()}"
        self.room -= len(address)
        fits = self.room >= 0
        self.found[key] = {"picture": address, "facts": facts} if fits else {"why": self._no_room()}
