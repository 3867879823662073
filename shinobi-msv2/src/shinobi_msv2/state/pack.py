"""The pack: the order of a main table's rows, and those of its cells that aren't in the MSv4.

It is a series of frames, each a line of JSON and then `size` bytes of Zstandard. The frame of a
batch has its rows and their slots. Those of the batch's columns follow it.
"""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numcodecs import Zstd

from shinobi_msv2.state.cells import Column, Span
from shinobi_msv2.state.chunks import Chunks
from shinobi_msv2.state.grid import Batch

_ZSTD = Zstd(3)
_THREADS, _AHEAD = 4, 8
_T = TypeVar("_T")


class Piece(NamedTuple):
    """The cells of one column in one batch. With no column, it announces the batch."""

    batch: Batch
    column: str
    spans: list[Span]


def announcement(batch: Batch) -> Piece:
    """Its one span is the numbers of the rows."""
    return Piece(batch, "", [Span(len(batch.rows), (), batch.rows)] if len(batch.rows) else [])


def in_threads(jobs: Iterable[Callable[[], _T]]) -> Iterator[_T]:
    """Their results, in order. Only a few are ever in memory."""
    pending: deque[Future[_T]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) >= _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def frame_of(piece: Piece, array: Chunks | None = None) -> bytes:
    """Cells that have the shape of those of `array`, in the MSv4, are left to that."""
    header: dict[str, Any]
    if piece.column:
        data = [b"" if array and each.shape == array.cell else each.data() for each in piece.spans]
        spans = [(*span[:2], len(own)) for span, own in zip(piece.spans, data, strict=True)]
        header = {"column": piece.column, "array": array and array.name, "spans": spans}
    else:
        batch = piece.batch
        header = {"part": batch.part, "bounds": batch.bounds}
        data = [np.diff([batch.rows, batch.slots], prepend=0).astype("<i8").tobytes()]
    payload = _ZSTD.encode(joined) if (joined := b"".join(data)) else b""
    return b"%b\n%b" % (json.dumps(header | {"size": len(payload)}).encode(), payload)


def _inflate(payload: bytes) -> memoryview:
    return memoryview(_ZSTD.decode(payload) if payload else b"")


def frames_in(pack: Path) -> Iterator[tuple[Batch, dict[str, Any], bytes]]:
    """Each frame's batch, header and payload."""
    with pack.open("rb") as file:
        while line := file.readline():
            header = json.loads(line)
            payload = file.read(header["size"])
            if "part" in header:
                steps = np.frombuffer(_inflate(payload), "<i8").reshape(2, -1)
                rows, slots = steps.cumsum(axis=1)
                batch = Batch(header["part"], rows, slots, tuple(header["bounds"]))
            yield batch, header, payload


def pieces_in(pack: Path, msv4: Path, columns: dict[str, Column]) -> "closing[Any]":
    """All that was written, in the same order."""
    array_at = lru_cache(4096)(partial(Chunks, msv4))

    def decode(batch: Batch, header: dict[str, Any], payload: bytes) -> Piece:
        if "part" in header:
            return announcement(batch)
        column, data, spans, start = columns[header["column"]], _inflate(payload), [], 0
        chunk = array_at(header["array"]).read(batch.window) if header["array"] else None
        for rows, listed, size in header["spans"]:
            shape, values = None if listed is None else tuple(listed), None
            if chunk is not None and shape == chunk.shape[2:]:
                cells = chunk.reshape(-1, *chunk.shape[2:])
                values = cells if rows == len(cells) else cells[batch.slots[start : start + rows]]
            elif shape is not None:
                values = column.parse(data[:size], rows, shape)
            spans.append(Span(rows, shape, values))
            data, start = data[size:], start + rows
        return Piece(batch, column.name, spans)

    pieces: Any = in_threads(partial(decode, *frame) for frame in frames_in(pack))
    return closing(pieces)
