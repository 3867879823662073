"""The hooks, which import nothing heavy."""

from shinobi.hooks import LazyCommand, hookimpl


@hookimpl
def shinobi_commands() -> dict[str, LazyCommand]:
    """Looking into a Measurement Set, and keeping its states."""
    return {
        "ms": LazyCommand("shinobi_msv2.info:ms", "Look into a Measurement Set."),
        "state": LazyCommand("shinobi_msv2.state.cli:state", "Keep and bring back dataset states."),
    }
