"""Where each row of the main table goes on the (time, baseline) grids of an MSv4.

The parts, and the order of rows in each, enter the id of a state: to change these rules is to
make a new version of the hash. How a part is cut into batches is free.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shinobi_msv2.state.cells import Array, Column
from shinobi_msv2.state.shell import open_table

#: The part that has all rows in their own order, for the columns of scalars.
IN_ORDER = -1
_ALWAYS_APART = ("OBSERVATION_ID", "PROCESSOR_ID", "DATA_DESC_ID", "FEED1", "FEED2")
# An MSv4 has one of each for a time, so these divide a part only where they differ within a time.
_ONE_PER_TIME = ("FIELD_ID", "SCAN_NUMBER")
# Further rows of one time and baseline share a last part, or each blank row would get its own.
_MOST_REPEATS = 4


class Batch(NamedTuple):
    """Rows that are handled together: those of one chunk of a part's grid."""

    part: int
    rows: Array
    #: The place of each in the flattened chunk.
    slots: Array
    #: The first time and the one past the last, and the same for baselines.
    bounds: tuple[int, ...] = ()

    @property
    def window(self) -> tuple[slice, slice]:
        """The chunk, as an index."""
        return slice(*self.bounds[:2]), slice(*self.bounds[2:])


class Part(NamedTuple):
    """Rows that fit one grid, which is a partition of the MSv4."""

    number: int
    rows: Array
    #: The place of each in the flattened grid, ascending.
    slots: Array
    times: int
    #: The two antennas of each baseline, in the order that the rows have them.
    baselines: Array

    def first_rows(self) -> Array:
        """One for each time."""
        return self.rows[np.searchsorted(self.slots, np.arange(self.times) * len(self.baselines))]

    def chunk(self, cells: int) -> tuple[int, int]:
        """The times and baselines of a chunk of at most that many cells."""
        baselines = len(self.baselines)
        return min(max(cells // baselines, 1), self.times), min(cells, baselines)

    def batches(self, cells: int) -> Iterator[Batch]:
        """One for each chunk, even if it has no rows."""
        (times, baselines), width = self.chunk(cells), len(self.baselines)
        for time in range(0, self.times, times):
            for baseline in range(0, width, baselines):
                ends = min(time + times, self.times), min(baseline + baselines, width)
                first, last = time * width + baseline, (ends[0] - 1) * width + ends[1]
                own = slice(*np.searchsorted(self.slots, (first, last)))
                bounds = time, ends[0], baseline, ends[1]
                yield Batch(self.number, self.rows[own], self.slots[own] - first, bounds)


def plain_batches(part: int, rows: Array | range, size: int) -> Iterator[Batch]:
    """For rows that are on no grid."""
    for start in range(0, len(rows), size):
        some = np.asarray(rows[start : start + size], "<i8")
        yield Batch(part, some, np.arange(len(some)))


def _ranks(values: Array) -> tuple[Array, Array]:
    """The distinct values, and which of those each is."""
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def _groups(rows: Array, keys: Array) -> list[Array]:
    if (keys == keys[0]).all():
        return [rows]
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _modes(main: Any) -> Array:
    """A number for each row's observing mode."""
    with open_table(main.getkeyword("STATE").removeprefix("Table: ")) as state:
        modes = Column(state, "OBS_MODE").read(state)
    ranks = _ranks(np.array(modes[0].values if modes else [], str))[1]
    states = main.getcol("STATE_ID")
    return np.append(ranks, -1)[np.where((states >= 0) & (states < len(ranks)), states, -1)]


def parts_of(main: Any) -> list[Part]:
    """Every row is in just one."""
    if not main.nrows():
        return []
    groups = [np.arange(main.nrows(), dtype="<i8")]
    for name in (*_ALWAYS_APART, None):
        keys = main.getcol(name) if name else _modes(main)
        groups = [each for rows in groups for each in _groups(rows, keys[rows])]
    times = _ranks(main.getcol("TIME"))[1]
    for name in _ONE_PER_TIME:
        keys = main.getcol(name)
        groups = [each for rows in groups for each in _apart_in_time(rows, times[rows], keys[rows])]
    pairs = main.getcol("ANTENNA1").astype("i8") << 32 | main.getcol("ANTENNA2").view("u4")
    parts: list[Part] = []
    for rows in (each for group in groups for each in _without_repeats(group, times, pairs)):
        slots, count, distinct = _slots(rows, times, pairs)
        order = np.argsort(slots, kind="stable")
        baselines = np.stack([distinct >> 32, distinct.astype("i4")], axis=1)
        parts.append(Part(len(parts), rows[order], slots[order], count, baselines))
    return parts


def _apart_in_time(rows: Array, times: Array, keys: Array) -> list[Array]:
    distinct, ranks = _ranks(times)
    of_time = np.empty(len(distinct), keys.dtype)
    of_time[ranks] = keys
    return [rows] if (of_time[ranks] == keys).all() else _groups(rows, keys)


def _slots(rows: Array, times: Array, pairs: Array) -> tuple[Array, int, Array]:
    (own_times, slots), (own_pairs, across) = _ranks(times[rows]), _ranks(pairs[rows])
    return slots * len(own_pairs) + across, len(own_times), own_pairs


def _without_repeats(rows: Array, times: Array, pairs: Array) -> list[Array]:
    """The second row of any one time and baseline goes to a second part, and so on."""
    slots = _slots(rows, times, pairs)[0]
    order = np.argsort(slots, kind="stable")
    slots = slots[order]
    repeats = np.arange(len(rows)) - np.searchsorted(slots, slots)
    return _groups(rows[order], np.minimum(repeats, _MOST_REPEATS))
