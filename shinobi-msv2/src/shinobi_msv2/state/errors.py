"""The error of every operation on states."""

from collections.abc import Mapping
from typing import Any

from shinobi.exceptions import ShinobiError


class StateError(ShinobiError):
    """A refusal. Its `code` is for programs, and `details` may name a file, table or column."""

    def __init__(self, code: str, message: str, *, details: Mapping[str, Any] | None = None):
        super().__init__(code, message)
        self.code, self.message, self.details = code, message, dict(details or {})

    def __str__(self) -> str:
        return self.message
