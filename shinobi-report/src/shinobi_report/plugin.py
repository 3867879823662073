"""The hooks, which import nothing heavy."""

from shinobi.hooks import LazyCommand, hookimpl


@hookimpl
def shinobi_commands() -> dict[str, LazyCommand]:
    """`ninja report`."""
    return {"report": LazyCommand("shinobi_report.command:report", "Write a run as one web page.")}
