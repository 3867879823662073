"""Copies of files that store only the 64 KiB blocks which earlier copies don't have.

Blocks go into pack files. For each 256 MiB segment of a file, an index, also in a pack, lists
the hash and place of each block. Only the indexes of the same segment in earlier copies are
searched, so memory doesn't grow with the data.
"""

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import BinaryIO

from xxhash import xxh3_128_digest

from shinobi.store import durable
from shinobi.store.journal import StoreError

BLOCK = 1 << 16
_READ = 16 * BLOCK
_SEGMENT = _PACK = 4096 * BLOCK
_WRITE_BEHIND = 16 << 20
_PLACE = struct.Struct("<16s8sQ")

#: The pack, offset, length and hash of one segment's index.
Index = Sequence[str | int]
#: Is told of each lot of bytes that is done. It may raise, to stop the work.
Meter = Callable[[int], None]


class OverAllowanceError(Exception):
    """A copy would take more space than it may."""


class Packs:
    """Reads the packs in one directory."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def read(self, pack: str, offset: int, length: int, expected: bytes) -> bytes:
        """A block or an index, which must have the hash `expected`."""
        try:
            with open(f"{self.directory}/{pack}", "rb", buffering=0) as file:
                data = os.pread(file.fileno(), length, offset)
        except FileNotFoundError:
            data = b""
        if xxh3_128_digest(data) != expected:
            raise StoreError(f"the snapshot data in {self.directory}/{pack} is damaged")
        return data

    def places(self, index: Index) -> Iterator[tuple[bytes, bytes, int]]:
        """The hash, pack and offset of each block of a segment."""
        pack, offset, length, expected = index
        data = self.read(str(pack), int(offset), int(length), bytes.fromhex(str(expected)))
        return _PLACE.iter_unpack(data)

    def restore(
        self, indexes: Sequence[Index], size: int, file: BinaryIO | None, meter: Meter
    ) -> None:
        """Write the blocks in which `file` differs from a copy. With no file, only check them."""
        places = (place for index in indexes for place in self.places(index))
        for start, (expected, pack, offset) in zip(range(0, size, BLOCK), places, strict=True):
            length = min(BLOCK, size - start)
            if file is None or xxh3_128_digest(os.pread(file.fileno(), length, start)) != expected:
                block = self.read(pack.hex(), offset, length, expected)
                if file is not None:
                    file.seek(start)
                    file.write(block)
            meter(length)


class PackWriter(Packs):
    """Adds the copies of one snapshot, in at most `allowance` bytes."""

    def __init__(self, directory: str, allowance: float, meter: Meter) -> None:
        super().__init__(directory)
        self._allowance, self._meter = allowance, meter
        self._file: BinaryIO | None = None
        self._pack = b""
        self._offset = self._flushed = 0
        self._buffer = memoryview(bytearray(_READ))

    def copy(self, path: str, earlier: Iterable[Sequence[Index]]) -> tuple[list[Index], set[str]]:
        """Store a file. Returns its indexes, and the packs that it needs."""
        indexes: list[Index] = []
        packs: set[bytes] = set()
        with open(path, "rb") as file:
            for number in count():
                known = {
                    place[0]: place
                    for copy in earlier
                    if number < len(copy)
                    for place in self.places(copy[number])
                }
                if not (places := self._copy_segment(file, known)):
                    break
                index = b"".join(_PLACE.pack(*place) for place in places)
                pack, offset = self._append(index)
                indexes.append([pack.hex(), offset, len(index), xxh3_128_digest(index).hex()])
                packs.update({pack}, (place[1] for place in places))
        return indexes, {pack.hex() for pack in packs}

    def _copy_segment(
        self, file: BinaryIO, known: dict[bytes, tuple[bytes, bytes, int]]
    ) -> list[tuple[bytes, bytes, int]]:
        places = []
        for _ in range(_SEGMENT // _READ):
            if not (length := file.readinto(self._buffer)):  # type: ignore[attr-defined]
                break
            for start in range(0, length, BLOCK):
                block = self._buffer[start : min(start + BLOCK, length)]
                if (key := xxh3_128_digest(block)) not in known:
                    known[key] = (key, *self._append(block))
                places.append(known[key])
            self._meter(length)
        return places

    def _append(self, data: bytes | memoryview) -> tuple[bytes, int]:
        self._allowance -= len(data)
        if self._allowance < 0:
            raise OverAllowanceError
        if self._file is None or self._offset >= _PACK:
            self.close()
            self._pack, self._offset, self._flushed = os.urandom(8), 0, 0
            self._file = open(durable.create(f"{self.directory}/{self._pack.hex()}"), "wb")  # noqa: SIM115
        self._file.write(data)
        self._offset += len(data)
        if self._offset - self._flushed >= _WRITE_BEHIND and hasattr(os, "posix_fadvise"):
            # Starts the disk on these now, so that the fsync has little left to wait for.
            os.posix_fadvise(self._file.fileno(), self._flushed, 0, os.POSIX_FADV_DONTNEED)
            self._flushed = self._offset
        return self._pack, self._offset - len(data)

    def close(self) -> None:
        """Put the open pack on disk."""
        file, self._file = self._file, None
        if file:
            with file:
                file.flush()
                os.fsync(file.fileno())
