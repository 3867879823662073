"""What a casacore table consists of."""

import os
from collections.abc import Collection

from shinobi.lifecycle import Lifecycle


class TableLifecycle(Lifecycle):
    """`table.lock` holds the row count, so it is saved and restored, though never compared."""

    companions = (".flagversions",)
    volatile = frozenset({"table.lock"})

    def spared_files(self, path: str, columns: Collection[str]) -> Collection[str]:
        """The data of the storage managers of other columns, also in the parts of a multi-MS."""
        from shinobi_msv2.metadata import TableError, read_table

        try:
            table = read_table(path)
        except TableError:
            return ()
        if any(each.is_virtual and set(columns) & set(each.columns) for each in table.managers):
            return ()
        # A new column may join any manager that isn't tiled.
        adds = not set(columns).issubset(table.columns)
        others = [
            each
            for each in table.managers
            if set(columns).isdisjoint(each.columns) and (each.is_tiled or not adds)
        ]
        spared = {f"/{n}" for n in os.listdir(path) if any(each.holds(n) for each in others)}
        for part in (part for part in table.parts if part.startswith(f"{path}/")):
            spared |= {part.removeprefix(path) + n for n in self.spared_files(part, columns)}
        return spared


TABLE = TableLifecycle()
