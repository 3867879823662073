"""Comparing what a step did to its datasets with what it declared."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from shinobi.dataset_access import DatasetAccess, DatasetMode
from shinobi.exceptions import shortlist
from shinobi_msv2.access import DatasetFallback, ResolvedDatasetAccess
from shinobi_msv2.closure import MAIN
from shinobi_msv2.metadata import Manager
from shinobi_msv2.observations import DatasetFileObservation, DatasetObservation

#: By root. None, or no entry, stands for a dataset that isn't there.
Observations = Mapping[Path, DatasetObservation | None]


def leaf_postcondition_issues(
    accesses: Iterable[ResolvedDatasetAccess], pre: Observations, post: Observations
) -> list[str]:
    """Every way in which the change from `pre` to `post` goes beyond what `accesses` allow."""
    by_root = defaultdict(list)
    for access in accesses:
        if access.root is not None:
            by_root[access.root].append(access)
    # A table that two of the step's datasets share is held to the contract that writes it.
    written = {p for each in by_root.values() for a in each if a.writes for p in a.resources}
    issues = []
    for root, own in by_root.items():
        shown = os.path.relpath(root) if root.is_relative_to(os.getcwd()) else root
        found = _issues(own, pre.get(root), post.get(root), written)
        issues += [f"{shown}: {issue}" for issue in dict.fromkeys(found)]
    return issues


def _issues(
    accesses: Sequence[ResolvedDatasetAccess],
    before: DatasetObservation | None,
    after: DatasetObservation | None,
    written: set[Path],
) -> Iterator[str]:
    creates = any(access.mode is DatasetMode.CREATE for access in accesses)
    if after is None:
        yield "it was not created" if creates else "it is gone"
    elif not after.closure.valid:
        yield f"it is {'not' if creates else 'no longer'} valid: {after.closure.message}"
    elif creates:
        for declared in (access.declaration for access in accesses):
            wanted = {*declared.columns.create, *declared.columns.write} if declared.columns else ()
            if absent := sorted(
                set(wanted).difference(after.table_columns.get(declared.table, ()))
            ):
                yield f"it was created without {_columns(absent, declared.table)}"
    elif before is None:
        yield "it was not there before the step"
    elif any(access.writes for access in accesses):
        yield from _Writer(accesses, Change(before, after)).issues()
    else:
        change = Change(before, after)
        names = {*change.old.keys() ^ change.new.keys(), *filter(change.touches, change.kept)}
        if names := {n for n in names if (change.old | change.new)[n].path not in written}:
            yield f"the step may only read it, but {shortlist(sorted(names))} changed"


def table_of(member: str) -> str:
    """The table that a declaration names to cover `member`: FIELD for "MAIN[0]/FIELD/EPHEM0"."""
    names = [name for name in re.sub(r"\[\d+\]", "", member).split("/") if name != MAIN]
    return names[0] if names else MAIN


def _columns(names: Iterable[str], table: str) -> str:
    listed = sorted(names)
    text = f"the column{'s' * (len(listed) > 1)} {shortlist(listed, 6)}"
    return text if table == MAIN else f"{text} of {table}"


def _by_table(observation: DatasetObservation) -> dict[Path, dict[str, DatasetFileObservation]]:
    found: dict[Path, dict[str, DatasetFileObservation]] = defaultdict(dict)
    for file in observation.files:
        found[file.path.parent][file.path.name] = file
    return found


class Change:
    """The difference between two observations of one dataset, table by table."""

    def __init__(self, before: DatasetObservation, after: DatasetObservation) -> None:
        self.before, self.after = before, after
        self.old, self.new = before.tables(), after.tables()
        #: The tables that are still where they were.
        self.kept = [n for n, t in self.old.items() if n in self.new and self.new[n].path == t.path]
        old, new = _by_table(before), _by_table(after)
        #: For each of those, the files that differ.
        self.files: dict[str, list[str]] = {}
        for name in self.kept:
            was, now = old[self.old[name].path], new[self.old[name].path]
            same = {file for file in was.keys() & now.keys() if was[file].is_same(now[file])}
            self.files[name] = sorted((was.keys() | now.keys()) - same)
            if before.table_extras.get(name) != after.table_extras.get(name):
                self.files[name].append("(its other directories)")

    def rows(self, name: str) -> tuple[int | None, int | None]:
        """Before and after."""
        if name == MAIN:
            return self.before.descriptor.nrows, self.after.descriptor.nrows
        return self.before.table_rows.get(name), self.after.table_rows.get(name)

    def columns(self, name: str) -> tuple[set[str], set[str]]:
        """Those added, and those removed."""
        was, now = (
            set(each.descriptor.columns if name == MAIN else each.table_columns.get(name, ()))
            for each in (self.before, self.after)
        )
        return now - was, was - now

    def touches(self, name: str) -> bool:
        """Whether that table differs at all."""
        return bool(self.files[name]) or len(set(self.rows(name))) > 1

    def alters(self, name: str) -> bool:
        """Likewise, but for the stale row count that any opening for writing mends in table.dat."""
        was, now = (each.table_definitions.get(name) for each in (self.before, self.after))
        if self.files[name] == ["table.dat"] and was and was == now:
            return len(set(self.rows(name))) > 1
        return self.touches(name)

    def managers(self, name: str) -> list[Manager]:
        """Those whose data differs, each with the columns that it had or has."""
        found: dict[int, Manager] = {}
        for each in (self.before, self.after):
            for manager in each.table_managers.get(name, ()):
                if any(map(manager.holds, self.files[name])):
                    had = found.get(manager.number, manager).columns
                    found[manager.number] = manager._replace(columns=[*{*had, *manager.columns}])
        return list(found.values())

    def replaced(self, name: str) -> set[str]:
        """The columns whose name now stands for other cells, as after a renaming."""
        was, now = (
            {column: m.number for m in each.table_managers.get(name, ()) for column in m.columns}
            for each in (self.before, self.after)
        )
        return {column for column in was.keys() & now.keys() if was[column] != now[column]}

    def virtual(self, name: str) -> set[str]:
        """The columns whose cells are kept in other columns."""
        managers = self.after.table_managers.get(name, ())
        return {column for each in managers if each.is_virtual for column in each.columns}


def _writable(declarations: Sequence[DatasetAccess]) -> set[str] | None:
    """The columns that they may change; None for any."""
    lists = [access.columns for access in declarations if access.columns]
    if not lists or len(lists) < len(declarations):
        return None
    return {name for each in lists for name in (*each.write, *each.create, *each.remove)}


class _Writer:
    def __init__(self, accesses: Sequence[ResolvedDatasetAccess], change: Change) -> None:
        self._change = change
        self._all = [access.declaration for access in accesses if access.writes]
        self._main = [access for access in self._all if access.table == MAIN]
        #: Subtables that may come, go and change in any way.
        self._free = {name for access in self._all for name in access.allow_subtable_change}
        self._may_rewrite = any(a.allow_present_subtable_rewrite for a in self._main) or any(
            access.writes and access.fallback is DatasetFallback.UNDECLARED for access in accesses
        )

    def _own(self, name: str) -> list[DatasetAccess]:
        tables = self._tables(name)
        return [access for access in self._all if access.table in tables]

    def _tables(self, name: str) -> set[str]:
        """The main table is also what a view such as SORTED_TABLE is of, which is no leave."""
        members = (self._change.old | self._change.new)[name].members
        return {MAIN} if name == MAIN else set(map(table_of, members))

    def issues(self) -> Iterator[str]:
        change = self._change
        for name in change.old | change.new:
            if self._tables(name).isdisjoint(self._free) or name == MAIN:
                yield from self._of_table(name) if name in change.files else self._of_link(name)
        was, now = (
            set(each.descriptor.keywords).difference(each.descriptor.subtables)
            for each in (change.before, change.after)
        )
        if was != now and not any(access.allow_keyword_change for access in self._main):
            names = shortlist(sorted(was ^ now))
            yield f"the keywords {names} were added or removed (see allow_keyword_change)"

    def _of_link(self, name: str) -> Iterator[str]:
        is_new = name not in self._change.old
        if not any(a.allow_schema_change for a in self._own(name) + self._main * is_new):
            what = "added" if is_new else "moved" if name in self._change.new else "removed"
            yield f"the subtable {name} was {what} (see allow_subtable_change)"

    def _of_table(self, name: str) -> Iterator[str]:
        change, own = self._change, self._own(name)
        was, now = change.rows(name)
        if own or (name != MAIN and self._may_rewrite):
            yield from self._of_columns(name, own)
            if own and was != now and not any(access.allow_row_count_change for access in own):
                yield f"{name} went from {was} to {now} rows (see allow_row_count_change)"
            elif was == now:
                yield from self._of_cells(name, own)
        elif change.alters(name) and not self._only_links_changed(name):
            yield f"its table {name} changed, which the step doesn't declare that it writes"

    def _only_links_changed(self, name: str) -> bool:
        change = self._change
        is_same = len(set(change.rows(name))) == 1 and not any(change.columns(name))
        has_links = name == MAIN and change.old.keys() != change.new.keys()
        return is_same and has_links and not change.managers(name)

    def _of_columns(self, name: str, own: Sequence[DatasetAccess]) -> Iterator[str]:
        added, removed = self._change.columns(name)
        for access in (access for access in own if access.allow_schema_change):
            columns = access.columns
            added = added.difference(columns.create, columns.write) if columns else set()
            removed = removed.difference(columns.remove) if columns else set()
        for names, what, key in ((added, "added", "create"), (removed, "removed", "remove")):
            if names:
                yield f"it {what} {_columns(names, name)} (see columns.{key}, allow_schema_change)"

    def _of_cells(self, name: str, own: Sequence[DatasetAccess]) -> Iterator[str]:
        """Columns that share a storage manager can't be told apart, so one of them covers all."""
        change, declared = self._change, _writable(own)
        if declared is None or not declared.isdisjoint(change.virtual(name)):
            return
        if replaced := change.replaced(name) - declared:
            yield f"it replaced {_columns(replaced, name)} (see columns.write)"
        for manager in change.managers(name):
            if declared.union(*change.columns(name)).isdisjoint(manager.columns):
                some = "one of " * (len(manager.columns) > 1)
                yield f"it wrote {some}{_columns(manager.columns, name)} (see columns.write)"


def changed_columns(accesses: Iterable[ResolvedDatasetAccess], change: Change) -> list[str]:
    """For `ninja history`: "+NEW", "-GONE", "FLAG", "FIELD/" for a subtable.

    Of the columns that share a changed file, the declared ones are named, or else "one of" them.
    """
    own = [a.declaration for a in accesses if a.writes and a.declaration.table == MAIN]
    declared, found = _writable(own), []
    for name in change.new:
        if table_of(name) != MAIN:
            is_changed = name not in change.files or change.alters(name)
            found += [f"{table_of(name)}/"] * is_changed
        elif name in change.files:
            added, removed = change.columns(name)
            found += [*(f"+{each}" for each in added), *(f"-{each}" for each in removed)]
            found += change.replaced(name)
            for manager in change.managers(name):
                columns = set(manager.columns) - added - removed
                if declared is not None and len(set(change.rows(name))) == 1:
                    found += columns & declared
                elif columns:
                    some = "any of " * (len(columns) > 1)
                    found.append(some + shortlist(sorted(columns), 3).replace(",", ""))
    return sorted(set(found), key=lambda name: (name.endswith("/"), name))
