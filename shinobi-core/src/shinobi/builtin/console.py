"""The listener that shows runs. Every command loads it, so what it needs is imported late."""

from contextlib import suppress
from typing import TYPE_CHECKING

from shinobi import events
from shinobi.hooks import hookimpl

if TYPE_CHECKING:
    from shinobi.builtin.display.narrator import Narrator

#: The narrated runs of this process that stopped part-way, and so can be continued.
stopped: list[str] = []
_narrators: dict[str, "Narrator"] = {}


@hookimpl
def shinobi_event(event: events.Event) -> None:
    """Show the event. If the reader of a pipe has gone, the run goes on without it."""
    if type(event) is events.RunStarted:
        from shinobi.builtin.display.narrator import narrator_for

        _narrators[event.run] = narrator_for(event)
    narrator = _narrators[event.run]
    if type(event) is events.RunFinished:
        del _narrators[event.run]
        if narrator.narrate and narrator.is_part_way(event):
            stopped.append(event.run)
    with suppress(BrokenPipeError):
        narrator.take(event)
