"""`.shinobi/RECIPE/handle.json`, which names a recipe's latest detached run."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from shinobi.store import STORE, durable
from shinobi.store.journal import FORMAT, StoreError
from shinobi.store.runs import file_name


def handle_path(recipe: str) -> str:
    """Relative to the workspace."""
    return f"{STORE}/{file_name(recipe)}/handle.json"


class Handle(NamedTuple):
    """All else that is known of the run is in its journal."""

    run: str
    recipe: str
    engine: str

    def write(self) -> str:
        """Returns its path."""
        path = handle_path(self.recipe)
        durable.make_directory(os.path.abspath(os.path.dirname(path)))
        text = json.dumps({"format": FORMAT, **self._asdict()}, indent=1)
        durable.replace(path, f"{text}\n".encode())
        return path

    @classmethod
    def read(cls, path: str) -> "Handle":
        """Raises StoreError if that is no handle."""
        try:
            fields = json.loads(Path(path).read_bytes())
            if fields["format"] > FORMAT:
                raise StoreError(f"a newer shinobi has written {path}; upgrade this one")
            return cls(*(fields[name] for name in cls._fields))
        except (ValueError, KeyError, TypeError):
            raise StoreError(f"{path} is not the handle of a run; see ninja runs") from None
