"""Choosing the backend object that runs a step."""

from typing import Any

from shinobi.backends import get_backend

_STEP_BACKENDS: dict[str, Any] = {}


def register_step_backend(name: str, backend: Any) -> None:
    """Run every step whose backend is `name` on this very object. Meant for tests."""
    _STEP_BACKENDS[name] = backend


def get_step_backend(name: str) -> Any:
    """The object registered with `register_step_backend`, or else a new backend of that name."""
    return _STEP_BACKENDS[name] if name in _STEP_BACKENDS else get_backend(name)
