"""The hooks, which import nothing heavy."""

import os
from typing import Any

from shinobi.hooks import LazyCommand, hookimpl


@hookimpl
def shinobi_commands() -> dict[str, LazyCommand]:
    """Looking into a Measurement Set, and keeping its states."""
    return {
        "ms": LazyCommand("shinobi_msv2.info:ms", "Look into a Measurement Set."),
        "state": LazyCommand("shinobi_msv2.state.cli:state", "Keep and bring back dataset states."),
    }


@hookimpl
def shinobi_dataset_lifecycle(path: str) -> Any:
    """Which files of a table hold which columns."""
    if not os.path.exists(f"{path}/table.dat"):
        return None
    from shinobi_msv2.lifecycle import TABLE

    return TABLE


@hookimpl
def shinobi_dataset_contracts(profile: str) -> Any:
    """For `MSv2` and `CasaTab`."""
    if profile not in ("msv2-structural/v1", "casa-table/v1"):
        return None
    from shinobi_msv2.metadata import prepare

    prepare()
    from shinobi_msv2.contracts import CONTRACTS

    return CONTRACTS
