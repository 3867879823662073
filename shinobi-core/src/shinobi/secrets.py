"""Telling by its name or its type that a value should not be shown."""

import re

#: A pattern for the words that mark one.
WORDS = r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|private)[-_]?key)"
#: As pydantic shows a secret.
MASK = "*" * 10


def is_masked(value: object) -> bool:
    """Whether it is a `SecretStr` or the like, or is such a type."""
    return hasattr(value, "get_secret_value")


def is_secret(name: str, *, is_variable: bool = True) -> bool:
    """Of a variable, more endings count than of a tool's parameter, such as `sort_key`."""
    endings = "|_(key|pass|pwd|auth)$" * is_variable
    return bool(re.search(f"(?i){WORDS}(?![a-z]){endings}", name))
