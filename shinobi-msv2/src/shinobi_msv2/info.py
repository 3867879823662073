"""`ninja ms info`: what a Measurement Set holds, and what is wrong with it."""

import json
import math
import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from shinobi.cli.records import print_table
from shinobi.cli.upkeep import as_recorded
from shinobi.exceptions import ShinobiError
from shinobi.resources import format_size
from shinobi.store.claims import claims_in
from shinobi.store.fingerprints import listing
from shinobi_msv2.closure import resolve_dataset_closure
from shinobi_msv2.inspection import inspect_dataset

# casacore's Stokes types, from 1.
_CORRELATIONS = "I Q U V RR RL LR LL XX XY YX YY RX RY LX LY XR XL YR YL PP PQ QP QQ"
_INDEXES = {
    "ANTENNA1": "ANTENNA",
    "ANTENNA2": "ANTENNA",
    "FIELD_ID": "FIELD",
    "DATA_DESC_ID": "DATA_DESCRIPTION",
    "OBSERVATION_ID": "OBSERVATION",
}
_SPECTRA = ("DATA", "FLOAT_DATA", "CORRECTED_DATA", "MODEL_DATA", "FLAG", "WEIGHT_SPECTRUM")
_LISTS = ("antennas", "fields", "spectral_windows", "columns")
_BLOCK_ROWS = 1 << 20


class _Survey:
    """Reads the indexes and times of every row, but only a few cells of each other column."""

    def __init__(self, main: Any) -> None:
        self._main = main
        self.found: dict[str, Any] = {"problems": []}
        self._counts: dict[str, Counter[int]] = {name: Counter() for name in _INDEXES}
        #: For each data description, its first row and the shape of its spectra.
        self._first: dict[int, int] = {}
        self._spectra: dict[int, tuple[int, int]] = {}

    def run(self) -> None:
        parts = (self._rows, self._antennas, self._fields, self._windows, self._columns)
        for part in parts:
            try:
                part()
            except (RuntimeError, ValueError, OverflowError) as error:
                self._complain(f"its {part.__name__[1:]} can't be read", error)

    def _complain(self, problem: str, cause: Exception | None = None) -> None:
        self.found["problems"].append(" ".join(f"{problem}: {cause}".split()) if cause else problem)

    def _subtable(self, name: str, *columns: str) -> list[tuple[Any, ...]]:
        from shinobi_msv2.state.shell import open_table

        with open_table(self._main.getkeyword(name).removeprefix("Table: ")) as table:
            return [tuple(_cell(table, each, row) for each in columns) for row in range(len(table))]

    def _rows(self) -> None:
        import numpy as np

        main, times = self._main, []
        for start in range(0, main.nrows(), _BLOCK_ROWS):
            block = main.getcol("TIME", start, _BLOCK_ROWS)
            times += [block.min(), block.max()]
            for name, counts in self._counts.items():
                ids, firsts, sizes = np.unique(
                    main.getcol(name, start, _BLOCK_ROWS), True, False, True
                )
                counts.update(dict(zip(ids.tolist(), sizes.tolist(), strict=True)))
                for each, first in zip(ids, firsts, strict=True) if name == "DATA_DESC_ID" else ():
                    self._first.setdefault(int(each), start + int(first))
        for name, subtable in _INDEXES.items():
            size = len(self._subtable(subtable))
            if stray := sorted(each for each in self._counts[name] if not 0 <= each < size):
                rows = sum(self._counts[name][each] for each in stray)
                self._complain(
                    f"{rows} rows have {name} out of range, such as {stray[0]}: {subtable} has"
                    f" {size} rows"
                )
        observations = self._subtable("OBSERVATION", "TELESCOPE_NAME")
        self.found["telescopes"] = sorted({name for (name,) in observations if name})
        if times:
            self.found["start"], self.found["end"] = _date(np.min(times)), _date(np.max(times))
        else:
            self._complain("it has no rows")

    def _antennas(self) -> None:
        used = self._counts["ANTENNA1"] + self._counts["ANTENNA2"]
        rows = self._subtable("ANTENNA", "NAME", "STATION", "DISH_DIAMETER", "POSITION")
        keys = ("name", "station", "diameter_m", "position_m")
        self.found["antennas"] = [
            {"id": n, **dict(zip(keys, row, strict=True)), "has_data": n in used}
            for n, row in enumerate(rows)
        ]

    def _fields(self) -> None:
        self.found["fields"] = [
            {
                "id": n,
                "name": name,
                "ra_deg": math.degrees(centre[0][0]) % 360 if centre else None,
                "dec_deg": math.degrees(centre[0][1]) if centre else None,
                "rows": self._counts["FIELD_ID"][n],
            }
            for n, (name, centre) in enumerate(self._subtable("FIELD", "NAME", "PHASE_DIR"))
        ]

    def _windows(self) -> None:
        rows = self._subtable("SPECTRAL_WINDOW", "NAME", "NUM_CHAN", "CHAN_FREQ", "TOTAL_BANDWIDTH")
        windows = self.found["spectral_windows"] = []
        for n, (name, channels, centres, bandwidth) in enumerate(rows):
            if len(centres or ()) != channels:
                listed = len(centres or ())
                self._complain(f"spectral window {n} has {channels} channels, but lists {listed}")
            first, last = (centres[0], centres[-1]) if centres else (None, None)
            windows.append(
                {"id": n, "name": name, "channels": channels, "first_hz": first, "last_hz": last}
                | {"bandwidth_hz": bandwidth, "correlations": [], "rows": 0}
            )
        setups = [kinds or [] for (kinds,) in self._subtable("POLARIZATION", "CORR_TYPE")]
        pairs = self._subtable("DATA_DESCRIPTION", "SPECTRAL_WINDOW_ID", "POLARIZATION_ID")
        names = dict(enumerate(_CORRELATIONS.split(), 1))
        for n, (window, setup) in enumerate(pairs):
            if not (0 <= window < len(windows) and 0 <= setup < len(setups)):
                what = f"spectral window {window} and polarization {setup}"
                self._complain(f"data description {n} has {what}, and not both exist")
                continue
            own = windows[window]
            self._spectra[n] = own["channels"], len(setups[setup])
            own["rows"] += self._counts["DATA_DESC_ID"][n]
            kinds = (names.get(kind, str(kind)) for kind in setups[setup])
            own["correlations"] = list(dict.fromkeys([*own["correlations"], *kinds]))

    def _columns(self) -> None:
        from shinobi_msv2.state.cells import columns_of

        managers = self._main.getdminfo().values()
        kinds = {name: each["TYPE"] for each in managers for name in each["COLUMNS"]}
        self.found["columns"] = []
        for name, column in columns_of(self._main).items():
            entry: Any = {"name": name, "type": column.kind, "shapes": [], "bytes": None}
            self.found["columns"].append(entry | {"storage_manager": kinds.get(name)})
            try:
                self.found["columns"][-1] |= self._sample(column)
            except RuntimeError as error:
                self._complain(f"its column {name} can't be read", error)

    def _sample(self, column: Any) -> dict[str, Any]:
        """The first row of each data description stands for all of its rows."""
        main, name, shapes, size = self._main, column.name, [], 0
        for each, row in self._first.items():
            shape = column.first_shape(main, row) if column.is_array else ()
            if shape is not None:
                shapes += [shape] if shape not in shapes else []
                size += column.cell_bytes(shape) * self._counts["DATA_DESC_ID"][each]
            expected = self._spectra.get(each, shape) if name in _SPECTRA else shape
            if shape != expected and (shape or name in ("DATA", "FLAG")):
                self._complain(
                    f"{name} is {_shape(shape)} in row {row}, and its data description {each} needs"
                    f" {_shape(expected)}"
                )
        # A file that was cut short shows at its end.
        for row in (*self._first.values(), len(main) - 1) if self._first else ():
            _cell(main, name, row)
        size = size // 8 if column.kind == "boolean" else size
        return {"shapes": shapes, "bytes": None if column.dtype is None else size}


def _cell(table: Any, column: str, row: int) -> Any:
    """As JSON can have it."""
    try:
        value = table.getcell(column, row) if table.iscelldefined(column, row) else None
    except UnicodeDecodeError as error:
        return error.object.decode(errors="backslashreplace")
    return getattr(value, "tolist", lambda: value)()


def _date(seconds: float) -> str:
    return (datetime(1858, 11, 17, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat()


def _shape(shape: Any) -> str:
    return "undefined" if shape is None else "x".join(map(str, shape)) or "scalar"


def _survey(path: str) -> dict[str, Any]:
    from shinobi_msv2.state.shell import open_table

    # casacore prints to standard output too.
    os.dup2(2, 1)
    with open_table(path) as main:
        (survey := _Survey(main)).run()
    return survey.found


def _troubles_with_runs(root: str) -> list[str]:
    directory, name = os.path.split(root)
    for claim in claims_in(directory):
        if claim.paths.get(name) and not claim.is_dead():
            return [f"it may be changing: it is held by {claim.describe()}"]
    dataset = as_recorded(root)
    if dataset.state.get("intent"):
        return [
            f"a killed run left it half-written; in {directory}, run: ninja workspace reconcile"
        ]
    if dataset.state.get("damaged"):
        dataset.sync()
    return [f"it is marked as damaged: {why}"] if (why := dataset.state.get("damaged")) else []


def describe(path: str) -> dict[str, Any]:
    """What `--json` prints."""
    root, descriptor = os.path.realpath(path), inspect_dataset(path)
    if not os.path.lexists(path):
        raise ShinobiError(f"{path} doesn't exist")
    closure = resolve_dataset_closure(path, storage_namespace="/", max_resources=100_000)
    tops = [root, *(str(each.path) for each in closure.resources if each.external_to_root)]
    files = {top + n: e.size for top in tops for n, e in listing(top).items() if n[:1] in ("", "/")}
    problems = [each.message for each in (descriptor, closure) if not each.valid][:1]
    found: dict[str, Any] = {"path": root, "status": descriptor.status, "rows": descriptor.nrows}
    found |= {"bytes": sum(files.values()), "telescopes": [], "start": None, "end": None}
    found |= {name: [] for name in (*_LISTS, "problems")}
    if "MS_VERSION" in descriptor.keywords:
        # In another process, since casacore can crash on a corrupt table.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            try:
                found |= pool.submit(_survey, root).result()
            except BrokenProcessPool:
                problems.append("casacore crashed on reading its cells")
    return found | {"problems": [*problems, *found["problems"], *_troubles_with_runs(root)]}


def _number(value: float | None, unit: float = 1, places: int = 6) -> str:
    return "" if value is None else f"{value / unit:.{places}f}"


def _print(shown: str, found: dict[str, Any]) -> None:
    when = found["start"] and f"{found['start'][:19]} to {found['end'][:19]}".replace("T", " ")
    rows = "" if found["rows"] is None else f"{found['rows']:,} rows"
    facts = [*found["telescopes"], rows, format_size(found["bytes"]), when]
    click.echo(f"{shown}: {', '.join(filter(None, facts))}")
    layouts: dict[str, Any] = {
        "ANTENNA,NAME,STATION,DISH (m),": lambda a: (
            *(a["id"], a["name"], a["station"], _number(a["diameter_m"], places=1)),
            "" if a["has_data"] else "no data",
        ),
        "FIELD,NAME,RA (deg),DEC (deg),ROWS": lambda f: (
            *(f["id"], f["name"], _number(f["ra_deg"]), _number(f["dec_deg"]), f"{f['rows']:,}"),
        ),
        "WINDOW,NAME,CHANNELS,FIRST (MHz),LAST (MHz),WIDTH (MHz),CORRELATIONS,ROWS": lambda w: (
            *(w["id"], w["name"], w["channels"]),
            *(_number(w[key], 1e6, 3) for key in ("first_hz", "last_hz", "bandwidth_hz")),
            *(" ".join(w["correlations"]), f"{w['rows']:,}"),
        ),
        "COLUMN,TYPE,SHAPE,SIZE,STORAGE": lambda c: (
            *(c["name"], c["type"], ", ".join(map(_shape, c["shapes"])) or "empty"),
            *("" if c["bytes"] is None else format_size(c["bytes"]), c["storage_manager"] or ""),
        ),
    }
    for name, (heading, row) in zip(_LISTS, layouts.items(), strict=True):
        if found[name]:
            click.echo()
            print_table([heading.split(","), *([*map(str, row(each))] for each in found[name])])
    problems = "".join(f"\nProblem: {problem}" for problem in found["problems"])
    click.echo(problems or "\nNo problems found.")


@click.group()
def ms() -> None:
    """Look into a Measurement Set."""


@ms.command()
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
def info(path: str, as_json: bool) -> int:
    """Show antennas, fields, spectral windows and columns. Exits with 1 if anything is wrong."""
    found = describe(path)
    if as_json:
        # JSON has no NaN.
        click.echo(
            json.dumps(json.loads(json.dumps(found), parse_constant=lambda _: None), indent=2)
        )
    else:
        _print(path, found)
    return 1 if found["problems"] else 0
