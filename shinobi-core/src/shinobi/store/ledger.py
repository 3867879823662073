"""A small key-value store that one process at a time may change, a whole update at a time."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import Any

from shinobi.store import durable
from shinobi.store.journal import FORMAT, line_of, records_in

Changes = dict[str, dict[str, Any]]
_COMPACT_AFTER = 64


class Ledger:
    """Sections of keys, as a journal of updates. If not `writable`, updates stay in memory."""

    def __init__(self, path: str, writable: bool) -> None:
        self.path, self.writable = path, writable
        self.sections: Changes = defaultdict(dict)
        self._updates = 0
        with suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
            for record in records_in(file):
                self._apply(record["set"])

    def update(self, **changes: dict[str, Any]) -> None:
        """Set keys, on disk before this returns. None deletes a key."""
        if self.writable:
            # The newline ends any line that a crash has left torn.
            line = b"\n" + line_of({"format": FORMAT, "set": changes})
            if self._updates:
                with open(self.path, "ab") as file:
                    file.write(line)
                    file.flush()
                    os.fsync(file.fileno())
            else:
                durable.replace(self.path, line)
        self._apply(changes)

    def compact(self) -> None:
        """Rewrite a long journal as one update."""
        if self.writable and self._updates > _COMPACT_AFTER:
            durable.replace(self.path, line_of({"format": FORMAT, "set": self.sections}))
            self._updates = 1

    def _apply(self, changes: Changes) -> None:
        self._updates += 1
        for section, values in changes.items():
            for key, value in values.items():
                if value is None:
                    self.sections[section].pop(key, None)
                else:
                    self.sections[section][key] = value
