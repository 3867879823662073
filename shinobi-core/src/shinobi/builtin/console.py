"""The terminal: tools' output, warnings and, for `ninja run`, progress and a summary."""

from collections import Counter
from contextlib import suppress

from shinobi import events
from shinobi.echo import echo, end_line, say
from shinobi.exceptions import shortlist
from shinobi.hooks import hookimpl


def format_duration(seconds: float) -> str:
    """Such as "0.3 s", "2 min 05 s" or "3 h 20 min"."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes} min {rest:02d} s"
        if minutes < 60
        else f"{minutes // 60} h {minutes % 60:02d} min"
    )


class _Console:
    def __init__(self, start: events.RunStarted) -> None:
        self.target, self.narrate = start.target, start.narrate
        self.stream = start.settings.log.stream
        self.finished: list[events.StepFinished] = []

    def take(self, event: events.Event) -> None:
        progress = self.narrate and self.stream
        if type(event) is events.StepOutput:
            if self.stream and event.text and not event.shown:
                echo(event.step, event.stream, event.text)
        elif type(event) is events.StepStarted:
            if self.narrate and event.reason:
                say(f"[{event.step}] runs: {event.reason}")
            if progress:
                say(f"[{event.step}] $ {event.command}".replace("$ # ", "", 1))
        elif type(event) is events.StepFinished:
            self.finished.append(event)
            if self.narrate and event.status == "failed":
                say(f"[{event.step}] failed after {format_duration(event.seconds)}")
            elif progress and event.status == "cached":
                say(f"[{event.step}] cached")
            elif progress and event.status == "ok" and event.seconds >= 1:
                say(f"[{event.step}] done in {format_duration(event.seconds)}")
        elif type(event) is events.Notice:
            if event.warning or self.narrate:
                say(f"warning: {event.text}" if event.warning else event.text)
        elif type(event) is events.RunFinished:
            end_line()
            if self.narrate:
                say("\n".join(self._summary(event)))

    def _summary(self, end: events.RunFinished) -> list[str]:
        counts = Counter(step.status for step in self.finished)
        ran = counts.pop("ok", 0)
        tally = [f"{ran} step{'s' * (ran != 1)} ran", *(f"{n} {s}" for s, n in counts.items())]
        verdict = "finished in" if end.status == "ok" else f"{end.status} after"
        lines = [f"{self.target} {verdict} {format_duration(end.seconds)}: {', '.join(tally)}"]
        slowest = sorted(self.finished, key=lambda step: -step.seconds)[:3]
        made = dict.fromkeys(path for step in self.finished for path in step.made)
        changed = {p: None for step in self.finished for p in step.changed if p not in made}
        details = {
            "slowest": [
                f"{step.step} ({format_duration(step.seconds)})"
                for step in slowest
                if step.seconds >= 1 and len(self.finished) > 1
            ],
            "not run": list(end.not_run),
            "changed": list(changed),
            "made": list(made),
        }
        lines += [f"  {kind}: {shortlist(names, 8)}" for kind, names in details.items() if names]
        return lines + [f"  {n} = {_brief(v)}" for n, v in end.outputs.items() if v is not None]


def _brief(value: object) -> str:
    text = f"[{shortlist(map(str, value), 8)}]" if isinstance(value, list | tuple) else str(value)
    return text if len(text) <= 300 else f"{text[:300]}..."


_consoles: dict[str, _Console] = {}


@hookimpl
def shinobi_event(event: events.Event) -> None:
    """Show the event. If the reader of a pipe has gone, the run goes on without it."""
    if type(event) is events.RunStarted:
        _consoles[event.run] = _Console(event)
    console = (
        _consoles.pop(event.run) if type(event) is events.RunFinished else _consoles[event.run]
    )
    with suppress(BrokenPipeError):
        console.take(event)
