"""From a Measurement Set to the files of a representation, and back."""

import heapq
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shinobi.store.blocks import Meter
from shinobi_msv2.state.cells import Column, Digests, canonical, columns_of
from shinobi_msv2.state.codecs import LosslessProfile
from shinobi_msv2.state.grid import IN_ORDER, Batch, parts_of, plain_batches
from shinobi_msv2.state.pack import Piece, announcement, frame_of, frames_in, in_threads, pieces_in
from shinobi_msv2.state.records import Inventory, LogicalState, StateError
from shinobi_msv2.state.shelf import MSV4, id_of
from shinobi_msv2.state.shell import copy_shell, filling, open_table, outline_of, pack, unpack

if TYPE_CHECKING:
    from shinobi_msv2.state.msv4 import Variable

SHELL, PACK = "shell.tar.gz", "rows.pack"
_CHUNK_BYTES, _BLOCK_ROWS = 8 << 20, 1 << 16


class Content(NamedTuple):
    """All that a state's id is the hash of."""

    shell: dict[str, Any]
    rows: int
    views: dict[str, str]
    cells: dict[str, str]

    def state_id(self) -> str:
        """That hash."""
        return id_of(canonical(["shinobi-logical-hash/v1", *self]).encode())

    def difference(self, other: "Content") -> str:
        """Where the two first differ, for a message."""
        path: list[str] = []
        ours: Any = self.shell | self.cells
        theirs: Any = other.shell | other.cells
        while isinstance(ours, dict) and isinstance(theirs, dict):
            keys = sorted(ours.keys() | theirs.keys())
            odd = [key for key in keys if canonical(ours.get(key)) != canonical(theirs.get(key))]
            path += odd[:1]
            ours, theirs = (each.get(odd[0]) if odd else None for each in (ours, theirs))
        return "/".join(key for key in path if key not in ("keywords", "columns"))


class Tally:
    """Hashes the pieces of a main table as they go by. `meter` is told of `size` bytes in all."""

    def __init__(self, rows: int, meter: Meter, size: int) -> None:
        self.digests, self.meter, self._row_bytes = Digests(), meter, size / max(rows, 1)

    def add(self, piece: Piece) -> None:
        """The next piece."""
        self.digests[piece.column, piece.batch.part].add(piece.spans)
        self.count(piece)

    def count(self, piece: Piece) -> None:
        """The same, for the meter only."""
        counts = not piece.column and piece.batch.part != IN_ORDER
        self.meter(int(len(piece.batch.rows) * self._row_bytes) if counts else 0)


def _read(main: Any, columns: dict[str, Column], batch: Batch) -> Iterator[Piece]:
    """Scalars go in the order of the table, and arrays in that of the grids."""
    yield announcement(batch)
    names = [name for name, each in columns.items() if each.is_array == (batch.part != IN_ORDER)]
    yield from _read_columns(main, columns, batch, names)


def _read_columns(
    main: Any, columns: dict[str, Column], batch: Batch, names: Iterable[str]
) -> Iterator[Piece]:
    if not len(batch.rows):
        yield from (Piece(batch, name, []) for name in names)
        return
    within = (main, int(batch.rows[0])) if (np.diff(batch.rows) == 1).all() else None
    with main.selectrows(batch.rows) as rows:
        for name in names:
            yield Piece(batch, name, columns[name].read(rows, within))


class Capture:
    """Reads `main` once, and writes its representation in `folder`."""

    def __init__(self, main: Any, folder: Path, scratch: Path, tally: Tally) -> None:
        self._main, self._folder, self._tally = main, folder, tally
        self._shell, self._columns = scratch / "shell.ms", columns_of(main)
        self._variables: dict[int, list[Variable]] = {}
        #: For the user; and what only needs recording.
        self.warnings: list[str] = []
        self.remarks: list[str] = []

    def run(self, profile: LosslessProfile, block_rows: int | None) -> Content:
        """Returns what was read."""
        main, block_rows = self._main, block_rows or _BLOCK_ROWS
        outline = outline_of(main, self._tally.meter)
        self.warnings += copy_shell(main, outline, self._shell)
        pack(self._shell, self._folder / SHELL)
        in_order = plain_batches(IN_ORDER, range(main.nrows()), block_rows)
        # By their first rows, so that parts which take turns in the table are read in one sweep.
        batches = heapq.merge(
            in_order, *self._plan(profile, block_rows), key=lambda batch: batch.rows[:1].tolist()
        )
        frames: Any = in_threads(job for batch in batches for job in self._jobs(batch))
        with (self._folder / PACK).open("xb") as file, closing(frames):
            file.writelines(frame for frame in frames if frame)
        return Content(outline.content, main.nrows(), outline.views, self._tally.digests.results())

    def inventory(self) -> Inventory:
        """Of the chunks, which were hashed as they were written."""
        arrays = (each.array for variables in self._variables.values() for each in variables)
        files = (file for array in arrays for file in array.written.items())
        return {str(path.relative_to(self._folder)): entry for path, entry in files}

    def _plan(self, profile: LosslessProfile, block_rows: int) -> list[Iterator[Batch]]:
        from shinobi_msv2.state.msv4 import NoPartitionError, Writer

        writer = Writer(self._folder / MSV4, self._main, self._shell, profile)
        arrays = {name: column for name, column in self._columns.items() if column.is_array}
        plans, left_out = [], dict[str, int]()
        for part in parts_of(self._main):
            self._tally.meter(0)
            shapes = {n: c.first_shape(self._main, int(part.rows[0])) for n, c in arrays.items()}
            largest = max(arrays[name].cell_bytes(shape) for name, shape in shapes.items())
            fit = min(max(_CHUNK_BYTES // largest, 1), _BLOCK_ROWS)
            try:
                cells = profile.chunk_rows or fit
                self._variables[part.number] = writer.add(part, self._columns, shapes, cells)
                plans.append(part.batches(cells))
            except NoPartitionError as error:
                left_out[str(error)] = left_out.get(str(error), 0) + len(part.rows)
                plans.append(plain_batches(part.number, part.rows, min(fit, block_rows)))
        writer.finish()
        self.remarks += writer.remarks
        self.warnings += [
            f"{rows} rows are in the state, but not in its MSv4: {why}"
            for why, rows in left_out.items()
        ]
        return plans

    def _jobs(self, batch: Batch) -> Iterator[Callable[[], bytes | None]]:
        """casacore is used in this thread only; the jobs compress and write."""
        variables = {each.column: each for each in self._variables.get(batch.part, ())}
        for piece in _read(self._main, self._columns, batch):
            self._tally.add(piece)
            if piece.column and self._columns[piece.column].dtype is None:
                self._refuse_unwritable(piece)
            if variable := variables.pop(piece.column, None):
                yield partial(variable.put, batch, piece.spans)
            yield partial(
                frame_of, piece, variable.array if variable and variable.is_exact else None
            )
        for piece in _read_columns(self._main, self._columns, batch, variables):
            yield partial(variables[piece.column].put, batch, piece.spans)

    def _refuse_unwritable(self, piece: Piece) -> None:
        try:
            for span in piece.spans:
                "".join(span.values or ()).encode()
        except (TypeError, UnicodeEncodeError) as error:
            what = "records" if isinstance(error, TypeError) else "text that isn't UTF-8"
            raise StateError(
                "unsupported",
                f"the column {piece.column} of the main table holds {what}, which python-casacore"
                " can't write back exactly; remove that column from a copy, and export the copy",
                details={"table": "MAIN", "column": piece.column},
            ) from None


def stored_content(folder: Path, state: LogicalState, scratch: Path, tally: Tally) -> Content:
    """What the files in `folder` decode to."""
    unpack(folder / SHELL, shell := scratch / "check.ms")
    with open_table(shell) as main:
        outline, columns = outline_of(main, tally.meter), columns_of(main)
    shutil.rmtree(shell)
    with pieces_in(folder / PACK, folder / MSV4, columns) as pieces:
        for piece in pieces:
            tally.add(piece)
    return Content(outline.content, state.rows, state.views, tally.digests.results())


def rebuild(folder: Path, state: LogicalState, path: Path, tally: Tally) -> None:
    """Make the Measurement Set at `path`."""
    unpack(folder / SHELL, path)
    with filling(path) as main:
        columns = columns_of(main)
        main.addrows(state.rows)
        with pieces_in(folder / PACK, folder / MSV4, columns) as pieces:
            for piece in pieces:
                tally.count(piece)
                if piece.column and piece.spans:
                    with main.selectrows(piece.batch.rows) as rows:
                        columns[piece.column].write(rows, piece.spans)
        main.flush()
        for keyword, name in state.views.items():
            main.putkeyword(keyword, f"Table: {path / name}")


def content_of(path: Path, folder: Path, tally: Tally) -> Content:
    """What the Measurement Set at `path` holds. Only the order of its rows comes from `folder`."""
    with open_table(path) as main:
        outline, columns = outline_of(main, tally.meter), columns_of(main)
        for batch, header, _ in frames_in(folder / PACK):
            for piece in _read(main, columns, batch) if "part" in header else ():
                tally.add(piece)
        return Content(outline.content, main.nrows(), outline.views, tally.digests.results())
