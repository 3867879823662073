"""The registry of backends.

A runtime's name stands for that runtime on this machine, a launcher's for native jobs there,
and "launcher+runtime" for any other pair.
"""

from collections.abc import Collection
from functools import cache
from typing import Any, TypeVar

from shinobi.backends.jobs import Backend, Exit, Job, Launcher, Mount, Runtime, Sink
from shinobi.backends.pairing import PairedBackend
from shinobi.exceptions import UnknownBackendError
from shinobi.plugins import located, not_offered, offers

__all__ = [
    "Backend",
    "Exit",
    "Job",
    "Launcher",
    "Mount",
    "PairedBackend",
    "Runtime",
    "Sink",
    "get_backend",
    "register",
    "registered_backend_classes",
    "registered_backend_names",
]

_Part = TypeVar("_Part", bound=type[Backend | Runtime | Launcher])
_HERE, _AS_IS = "local", "native"
_registered: dict[str, Any] = {}


def register(backend_cls: _Part) -> _Part:
    """A class decorator that offers a backend, runtime or launcher under its `name`."""
    _registered[backend_cls.name] = backend_cls
    return backend_cls


def get_backend(name: str, **opts: Any) -> Backend:
    """A new backend of that name. `opts` go to its constructor, or to its runtime's."""
    name = name.removesuffix(f"+{_AS_IS}")
    classes = _classes({*name.split("+"), name, _HERE, _AS_IS})
    if name not in classes:
        raise UnknownBackendError(not_offered("backend", name, registered_backend_names()))
    return classes[name](**opts)


def variants_of(name: str) -> tuple[str, str]:
    """What `name` stands for in a step that has an image, and in a function that has none."""
    launcher, _, runtime = name.partition("+")
    parts = _parts((name, runtime))
    if not runtime:
        runtime = getattr(parts.get(name), "image_runtime", None) or ""
        return f"{name}+{runtime}" if runtime else name, name
    return name, launcher if "images" in getattr(parts.get(runtime), "capabilities", ()) else name


def registered_backend_names() -> list[str]:
    """Every name that `get_backend` knows, sorted."""
    return sorted(_classes())


def registered_backend_classes() -> list[type[Backend]]:
    """The class behind each of those names."""
    return list(_classes().values())


def _parts(only: Collection[str] | None) -> dict[str, Any]:
    """One that is offered as "module:Class" is imported only if it is wanted."""
    return {
        name: located(part) if isinstance(part, str) else part
        for name, part in (offers("shinobi_backends") | _registered).items()
        if only is None or name in only
    }


def _classes(only: Collection[str] | None = None) -> dict[str, type[Backend]]:
    parts = _parts(only)
    runtimes = [part for part in parts.values() if issubclass(part, Runtime)]
    launchers = [part for part in parts.values() if issubclass(part, Launcher)]
    pairs = (
        _pair(launcher, runtime)
        for launcher in launchers
        for runtime in ([launcher.only_runtime] if launcher.only_runtime else runtimes)
    )
    whole = {name: part for name, part in parts.items() if not issubclass(part, Runtime | Launcher)}
    return {pair.name: pair for pair in pairs} | whole


@cache
def _pair(launcher: type[Launcher], runtime: type[Runtime]) -> type[Backend]:
    name = f"{launcher.name}+{runtime.name}".removeprefix(f"{_HERE}+").removesuffix(f"+{_AS_IS}")
    name = launcher.name if launcher.only_runtime else name
    members = {"name": name, "runtime_class": runtime, "launcher_class": launcher}
    return type(f"{name.title().replace('+', '')}Backend", (PairedBackend,), members)
