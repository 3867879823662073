"""Append-only files of checksummed JSON lines."""

import errno
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from shinobi.exceptions import ShinobiError

FORMAT = 1
Record = dict[str, Any]
_encode = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False).encode


class StoreError(ShinobiError):
    """Something in `.shinobi/` can't be read or written."""


def line_of(record: Record) -> bytes:
    """`record` as it is stored."""
    body = _encode(record).encode()
    return b"%08x %s\n" % (zlib.crc32(body), body)


def records_in(lines: Iterable[bytes]) -> Iterator[Record]:
    """The whole records among `lines`. One that was torn by a crash is passed over."""
    for line in lines:
        checksum, _, body = line.rstrip(b"\n").partition(b" ")
        if body and checksum == b"%08x" % zlib.crc32(body):
            record = json.loads(body)
            if record.get("format", FORMAT) > FORMAT:
                raise StoreError("a newer shinobi has written to .shinobi/ here; upgrade this one")
            yield record


class Journal:
    """A new journal, which only this process writes. Raises OSError if it can't."""

    def __init__(self, path: str, header: Record) -> None:
        self.path = path
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._torn = False
        self.append({"format": FORMAT, **header})

    def append(self, record: Record, *, durable: bool = False) -> None:
        """Add one record, with one write. A `durable` one is on disk when this returns."""
        line = b"\n" * self._torn + line_of(record)
        self._torn = os.write(self._file, line) < len(line)
        if self._torn:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if durable:
            os.fsync(self._file)

    def close(self) -> None:
        """Stop writing."""
        os.close(self._file)
