"""The native backend and the wranglers. Each hook imports its part only when it is asked."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> list[Any]:
    """Programs as they are installed, run on this machine."""
    from shinobi.builtin.local import LocalLauncher
    from shinobi.builtin.native import NativeRuntime

    return [NativeRuntime, LocalLauncher]


@hookimpl
def shinobi_wranglers() -> dict[str, Any]:
    """Outputs and failures, from what a tool prints."""
    from shinobi.builtin.actions import ACTIONS

    return ACTIONS
