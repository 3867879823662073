"""What a run says as it goes: tools' output, warnings and, if asked, progress and a summary."""

import sys
from collections import Counter

from shinobi import events
from shinobi.builtin.display.screen import Line, Screen, is_terminal
from shinobi.echo import echo, end_line, say, say_as_is, visible
from shinobi.exceptions import shortlist
from shinobi.store import words
from shinobi.store.words import format_duration


def narrator_for(start: events.RunStarted) -> "Narrator":
    """The live display if a person is watching, and else plain lines."""
    is_wanted = start.narrate and start.subscribe and not start.part
    is_wanted = is_wanted and start.settings.log.live
    is_live = is_wanted and is_terminal(sys.stdout) and is_terminal(sys.stderr)
    return LiveNarrator(start) if is_live else Narrator(start)


class Narrator:
    """Plain lines."""

    def __init__(self, start: events.RunStarted) -> None:
        self.target, self.narrate = start.target, start.narrate
        self.stream = start.settings.log.stream
        #: A step that is tried again counts once.
        self.finished: dict[str, events.StepFinished] = {}

    def take(self, event: events.Event) -> None:
        """Show what there is to show of it."""
        if type(event) is events.StepOutput:
            if self.stream and event.text and not event.shown:
                self._output(event)
        elif type(event) is events.StepStarted:
            if self.narrate:
                self._started(event)
        elif type(event) is events.StepFinished:
            if self.narrate:
                self.finished[event.step] = event
                self._finished(event)
        elif type(event) is events.Notice:
            if event.warning or self.narrate:
                self._notice(event)
        elif type(event) is events.RunFinished:
            self._close(event)

    def is_part_way(self, end: events.RunFinished) -> bool:
        """Whether a step stopped the run, and it has others."""
        is_stopped = any(step.status == "failed" for step in self.finished.values())
        is_stopped = (is_stopped and end.status == "failed") or end.status == "interrupted"
        return is_stopped and len(self.finished) + len(end.not_run) > 1

    def _output(self, event: events.StepOutput) -> None:
        echo(event.step, event.stream, event.text)

    def _started(self, event: events.StepStarted) -> None:
        if event.reason:
            say(f"[{visible(event.step)}] runs: {event.reason}")
        if self.stream:
            say(f"[{visible(event.step)}] $ {event.command}".replace("$ # ", "", 1))

    def _finished(self, event: events.StepFinished) -> None:
        if event.status == "failed":
            say(f"[{visible(event.step)}] failed after {format_duration(event.seconds)}")
        elif self.stream and event.status == "cached":
            say(f"[{visible(event.step)}] cached")
        elif self.stream and event.status == "ok" and event.seconds >= 1:
            cores = words.cores(event.used, event.seconds, {})[0]
            used = [cores and f"{cores} cores", words.memory(event.used, {})[0]]
            said = [f"done in {format_duration(event.seconds)}", *filter(None, used)]
            say(f"[{visible(event.step)}] {', '.join(said)}")

    def _notice(self, event: events.Notice) -> None:
        say(f"warning: {event.text}" if event.warning else event.text)

    def _close(self, end: events.RunFinished) -> None:
        end_line()
        if self.narrate:
            say("\n".join("".join(text for text, _ in line) for line in self._summary(end)))

    def _summary(self, end: events.RunFinished, width: int = sys.maxsize) -> list[Line]:
        counts = Counter(step.status for step in self.finished.values())
        ran = counts.pop("ok", 0)
        tally = [f"{ran} step{'s' * (ran != 1)} ran", *(f"{n} {s}" for s, n in counts.items())]
        verdict = "finished in" if end.status == "ok" else f"{end.status} after"
        headline = f"{self.target} {verdict} {format_duration(end.seconds)}"
        head, counted = (headline, f"bold {words.LOOKS[end.status][1]}"), ", ".join(tally)
        fits = len(headline + counted) + 2 < width
        lines: list[Line] = (
            [[head, (f": {counted}", "")]] if fits else [[head], [(f"  {counted}", "")]]
        )
        slowest = sorted(self.finished.values(), key=lambda step: -step.seconds)[:3]
        made = dict.fromkeys(path for step in self.finished.values() for path in step.made)
        changed = {
            p: None for step in self.finished.values() for p in step.changed if p not in made
        }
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
        for kind, names in details.items():
            label = f"  {kind}: "
            lists = (shortlist(names, limit) for limit in range(8, 1, -1))
            fitting = (text for text in lists if len(label + text) < width)
            lines += [[(label, "dim"), (next(fitting, shortlist(names, 1)), "")]] * bool(names)
        outputs = ((name, value) for name, value in end.outputs.items() if value is not None)
        return lines + [[(f"  {name} = ", "dim"), (_brief(v), "bold")] for name, v in outputs]


class LiveNarrator(Narrator):
    """Tools' output stays in the panel. What functions print scrolls, as does a lone tool's."""

    def __init__(self, start: events.RunStarted) -> None:
        from shinobi.builtin.display.live import Live

        super().__init__(start)
        self._screen = Screen(sys.stderr)
        self._live = Live(start.run, start.target, self._screen)
        #: The steps whose output scrolls, with what begins each line of it.
        self._scrolling: dict[str, str] = {}
        self._is_first = True
        if start.subscribe:
            start.subscribe(self._live.records.append)

    def _output(self, event: events.StepOutput) -> None:
        if event.step in self._scrolling:
            echo(event.step, event.stream, event.text, self._scrolling[event.step])
        else:
            self._live.note_output(event.step, event.text)

    def _started(self, event: events.StepStarted) -> None:
        if self._is_first and self._live.is_of_one_step():
            super()._started(event)
            self._scrolling[event.step] = ""
        elif event.command.startswith("# "):
            self._live.clear()
            self._scrolling[event.step] = self._screen.render([(f"  {event.step} │", "dim")]) + " "
        self._is_first = False

    def _finished(self, event: events.StepFinished) -> None:
        """The display has its record."""

    def _notice(self, event: events.Notice) -> None:
        lines = (f"warning: {event.text}" if event.warning else event.text).split("\n")
        self._say([[(line, "yellow" if event.warning else "")] for line in lines])

    def _close(self, end: events.RunFinished) -> None:
        self._live.close()
        self._say([[], *self._summary(end, self._screen.width)])

    def _say(self, lines: list[Line]) -> None:
        say_as_is("\n".join(map(self._screen.render, lines)))


def _brief(value: object) -> str:
    text = f"[{shortlist(map(str, value), 8)}]" if isinstance(value, list | tuple) else str(value)
    return text if len(text) <= 300 else f"{text[:300]}..."
