"""Measurement Sets and other casacore tables, as the core's `Contracts`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shinobi.dataset_access import DatasetMode
from shinobi.datasets import DatasetType
from shinobi.exceptions import DatasetAccessError
from shinobi.lifecycle import Contracts, Occasion, Watch
from shinobi.plan import Access, Mode, Task
from shinobi.schema.scope import Scope
from shinobi_msv2.access import Use, reservation_of, resolve_scope_dataset_accesses, uses_of
from shinobi_msv2.backends import DatasetBackendPlan, plan_dataset_backend, require_capability
from shinobi_msv2.closure import Search
from shinobi_msv2.planning import Forecast, by_root
from shinobi_msv2.watch import StepWatch


class TableContracts(Contracts):
    """It keeps no state: a step may be planned in one process and run in another."""

    def accesses(self, scope: Scope, values: Mapping[str, Any]) -> list[Access]:
        uses, found = uses_of(scope, values), []
        for use in uses:
            if use.root is None and use.declaration.reservation:
                path, field = str(reservation_of(use)), use.address.field
                found.append(
                    Access(path, _mode([use]), field, path, certain=False, orders_only=True)
                )
        for root, own in by_root(uses).items():
            found += _of_dataset(root, own)
        return list(dict.fromkeys(found))

    def review(self, tasks: Sequence[Task], rewound: Mapping[str, Sequence[str] | None]) -> None:
        forecast = Forecast(rewound)
        for task in tasks:
            forecast.follow(task)

    def resources(self, scope: Scope, values: Mapping[str, Any]) -> set[Path]:
        roots = by_root(uses_of(scope, values))
        return set(roots).union(*(_tables(root, own[0].expected) for root, own in roots.items()))

    def require_backend(self, task: Task, backend: str) -> None:
        require_capability(backend, mutation=any(a.strict and a.writes() for a in task.accesses))

    def backend_plan(
        self, scope: Scope, values: Mapping[str, Any], backend: str
    ) -> DatasetBackendPlan:
        here = Path.cwd()
        own = resolve_scope_dataset_accesses(
            scope, values, workspace=here, allow_existing_create=True
        )
        return plan_dataset_backend(
            backend, own, workspace=here, mutation=any(access.writes for access in own)
        )

    def watch(self, task: Task, occasion: Occasion) -> Watch:
        return StepWatch(task, occasion)


def _mode(uses: Sequence[Use]) -> Mode:
    writes = any(use.declaration.mode != "read" or use.declaration.exclusive for use in uses)
    return Mode.CHANGE if writes else Mode.READ


def _of_dataset(root: Path, uses: Sequence[Use]) -> list[Access]:
    creators = {u.address.field for u in uses if u.declaration.mode is DatasetMode.CREATE}
    for use in uses if creators else ():
        if use.address.field not in creators and use.path == root:
            raise DatasetAccessError(
                f"{use.shown} is both what it creates as {min(creators)} and its input"
                f" {use.address.label}; give the new dataset another path"
            )
    mode = Mode.CREATE if creators else _mode(uses)
    found = []
    for use in uses:
        shown = use.shown if use.path == root else str(root)
        found.append(Access(str(root), mode, use.address.field, shown, not creators, strict=True))
        if use.path != root:
            found.append(
                Access(str(use.path), mode, use.address.field, use.shown, orders_only=True)
            )
    tables = [] if creators else _tables(root, uses[0].expected)
    outside = {table for table in tables if not table.is_relative_to(root)}
    # The store follows links, so a table that one leads to is saved with the dataset.
    links = {link for table in tables if outside for link in _links_in(table, root)}
    for table in (table for table in outside if outside.isdisjoint(table.parents)):
        path, is_linked = str(table), not links.isdisjoint((table, *table.parents))
        field = uses[0].address.field
        found.append(Access(path, mode, field, path, strict=True, orders_only=is_linked))
    return sorted(found, key=lambda access: (access.path != str(root), access.path))


def _links_in(table: Path, root: Path) -> list[Path]:
    if not table.is_relative_to(root) or not table.is_dir():
        return []
    with os.scandir(table) as entries:
        return [Path(os.path.realpath(entry)) for entry in entries if entry.is_symlink()]


def _tables(root: Path, expected: DatasetType) -> list[Path]:
    """None if it is not valid, which is refused when the dataset has been claimed."""
    try:
        stamps = [(s.st_ino, s.st_ctime_ns) for s in map(os.stat, (root, root / "table.dat"))]
    except OSError:
        return []
    known = _known.get((root, expected))
    # A failure is not kept: it may be that of a table elsewhere, which another run is writing.
    if not known or known[0] != stamps or not known[1]:
        resources = Search().closure(root, expected).resources
        known = _known[root, expected] = stamps, [resource.path for resource in resources]
    return known[1]


_known: dict[tuple[Path, DatasetType], tuple[object, list[Path]]] = {}
CONTRACTS = TableContracts()
