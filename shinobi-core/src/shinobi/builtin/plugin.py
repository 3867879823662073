"""The native backend, the wranglers and the file-tree lifecycle, each imported on demand."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> dict[str, str]:
    """Programs as they are installed, or from a virtualenv, run on this machine."""
    return {
        "native": "shinobi.builtin.native:NativeRuntime",
        "venv": "shinobi.builtin.venv:VenvRuntime",
        "local": "shinobi.builtin.local:LocalLauncher",
    }


@hookimpl
def shinobi_wranglers() -> dict[str, Any]:
    """Outputs and failures, from what a tool prints."""
    from shinobi.builtin.actions import ACTIONS

    return ACTIONS


@hookimpl(trylast=True)
def shinobi_dataset_lifecycle(path: str) -> Any:
    """Any tree of files."""
    from shinobi.builtin.filetree import FILE_TREE

    return FILE_TREE
