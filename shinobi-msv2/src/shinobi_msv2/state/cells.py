"""Reading, writing and hashing the cells of a column, whatever their shapes."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3
from casacore import tables

Shape = tuple[int, ...]
Array = np.ndarray[Any, Any]
DTYPES = {
    "boolean": "?",
    "uchar": "u1",
    "short": "<i2",
    "ushort": "<u2",
    "int": "<i4",
    "uint": "<u4",
    "int64": "<i8",
    "float": "<f4",
    "double": "<f8",
    "complex": "<c8",
    "dcomplex": "<c16",
}
# Those that casacore can read straight into an array of ours.
_UNCONVERTED = ("boolean", "int", "float", "double", "complex", "dcomplex")


class Span(NamedTuple):
    """Consecutive cells of one shape, which is None if they are undefined.

    The `values` of numbers are an array with a row for each cell; others are a flat list.
    """

    rows: int
    shape: Shape | None
    values: Any = None

    def data(self) -> Any:
        """As bytes, which for two spans in turn are those of the two joined."""
        if isinstance(self.values, np.ndarray):
            return self.values.reshape(-1).view("u1")
        return f"{canonical(self.values)[1:-1]},".encode() if self.values else b""


def canonical(value: Any) -> str:
    """One text for each value that casacore can return."""

    def plain(other: Any) -> Any:
        array = np.asarray(other)
        return [array.dtype.str, array.shape, array.tobytes().hex()]

    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=plain)


class Column:
    """How to treat one column of a table, or of any selection of its rows."""

    def __init__(self, table: Any, name: str) -> None:
        self.name, self.description = name, table.getcoldesc(name)
        self.kind: str = self.description["valueType"]
        self.dtype = np.dtype(DTYPES[self.kind]) if self.kind in DTYPES else None
        self.is_array = not table.isscalarcol(name)
        self._fixed = tuple(map(int, self.description.get("shape", ())))

    def _shapes(self, table: Any) -> Iterator[tuple[int, Shape | None]]:
        if self._fixed or not self.is_array:
            yield table.nrows(), self._fixed
            return
        name = re.sub(r"^.|\W", r"\\\g<0>", self.name)
        query, start = f"calc isdefined({name}) from $1", 0
        # Where it takes the shape for fixed, TaQL gives one answer for all rows.
        answer = tables.taql(query, tables=[table], globals={}, locals={})
        is_defined = np.broadcast_to(answer, table.nrows())
        for same in np.split(is_defined, np.flatnonzero(np.diff(is_defined)) + 1):
            if same[0]:
                for text, alike in groupby(self._shape_texts(table, start, len(same))):
                    yield len(list(alike)), tuple(json.loads(text))
            else:
                yield len(same), None
            start += len(same)

    def _shape_texts(self, table: Any, start: int, rows: int) -> list[str]:
        texts: list[str] = table.getcolshapestring(self.name, start, rows)
        if len(texts) > 1 or self.dtype is None:
            return texts * (rows // len(texts))
        # casacore gives one shape for all of a multi-MS if its first part has a fixed shape.
        cells = (table.getcell(self.name, row) for row in range(start, start + rows))
        return [str(list(cell.shape)) for cell in cells]

    def read(self, table: Any, within: tuple[Any, int] | None = None) -> list[Span]:
        """All its rows. If they follow each other `within` a table, from a row, that is faster."""
        (source, first), spans, start = within or (table, 0), [], 0
        for length, shape in self._shapes(table) if table.nrows() else ():
            values = None if shape is None else self._values(source, first + start, length, shape)
            spans.append(Span(length, shape, values))
            start += length
        if start != table.nrows():
            raise RuntimeError(f"casacore gave {start} of {table.nrows()} cells of {self.name}")
        return spans

    def _values(self, table: Any, start: int, rows: int, shape: Shape) -> Any:
        if self.dtype is not None:
            values = np.empty((rows, *shape), self.dtype)
            if values.size and self.kind in _UNCONVERTED:
                table.getcolnp(self.name, values, start, rows)
            elif values.size:
                values[...] = table.getcol(self.name, start, rows)
            return values
        if self.kind == "record":
            return [table.getcell(self.name, row) for row in range(start, start + rows)]
        try:
            texts = table.getcol(self.name, start, rows)
            return texts["array"] if shape else texts
        except UnicodeDecodeError:
            return [self._text(table, start + row, at) for row, *at in np.ndindex(rows, *shape)]

    def _text(self, table: Any, row: int, at: list[int]) -> str:
        """python-casacore gives bytes that aren't UTF-8 only inside its complaint of them."""
        try:
            text = (
                table.getcellslice(self.name, row, at, at) if at else table.getcell(self.name, row)
            )
        except UnicodeDecodeError as error:
            return error.object.decode(errors="surrogateescape")
        return str((text["array"] if len(at) > 1 else text)[0] if at else text)

    def write(self, table: Any, spans: Iterable[Span]) -> None:
        """From the first row on."""
        start = 0
        for rows, shape, values in spans:
            if shape and self.dtype is None:
                table.putcol(self.name, {"shape": [rows, *shape], "array": values}, start, rows)
            elif shape is not None:
                table.putcol(self.name, values, start, rows)
            start += rows

    def parse(self, data: memoryview, rows: int, shape: Shape) -> Any:
        """The values of a span, from its `data`."""
        if self.dtype is None:
            return json.loads(b"[%b]" % bytes(data[:-1]))
        return np.frombuffer(data, self.dtype).reshape(rows, *shape)

    def cell_bytes(self, shape: Shape | None) -> int:
        """About how much memory a cell takes."""
        return math.prod(shape or ()) * (64 if self.dtype is None else self.dtype.itemsize)

    def first_shape(self, table: Any, row: int) -> Shape | None:
        """That of one cell."""
        if not table.iscelldefined(self.name, row):
            return None
        return tuple(json.loads(self._shape_texts(table, row, 1)[0]))


def columns_of(table: Any) -> dict[str, Column]:
    """By name."""
    return {name: Column(table, name) for name in sorted(table.colnames())}


class Digest:
    """The hash of a sequence of cells, which doesn't depend on how that is cut into spans."""

    def __init__(self) -> None:
        self._values, self._shapes = blake3(), blake3()
        self._rows, self._shape = 0, ""

    def add(self, spans: Iterable[Span]) -> None:
        """The next cells."""
        for span in spans:
            if (shape := canonical(span.shape)) != self._shape:
                self._shapes.update(f"{self._rows}:{shape};".encode())
            self._values.update(span.data())
            self._rows, self._shape = self._rows + span.rows, shape

    def result(self) -> str:
        """Of all so far."""
        return f"{self._rows}:{self._shapes.hexdigest()}:{self._values.hexdigest()}"


class Digests(defaultdict[tuple[str, int], Digest]):
    """One for each column, in each part of a table's rows."""

    def __init__(self) -> None:
        super().__init__(Digest)

    def results(self) -> dict[str, str]:
        """For each column."""
        hashers: dict[str, Any] = defaultdict(blake3)
        for (column, part), digest in sorted(self.items()):
            hashers[column].update(f"{part}:{digest.result()};".encode())
        return {column: hasher.hexdigest() for column, hasher in hashers.items()}
