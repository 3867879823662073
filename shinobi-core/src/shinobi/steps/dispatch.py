"""Choosing the backend object that runs a step."""

from typing import Any

from shinobi.backends import get_backend

#: Under "*" is an object that stands in for every other backend.
step_backends: dict[str, Any] = {}


def register_step_backend(name: str, backend: Any) -> None:
    """Run every step whose backend is `name` on this very object. Meant for tests."""
    step_backends[name] = backend


def get_step_backend(name: str) -> Any:
    """The object registered with `register_step_backend`, or else a new backend of that name."""
    found = step_backends.get(name, step_backends.get("*"))
    return get_backend(name) if found is None else found
