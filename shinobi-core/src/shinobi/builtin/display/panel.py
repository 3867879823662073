"""What the live display says: a line for each finished step, and the panel under them."""

import time
from collections.abc import Callable

from shinobi.builtin.display.forecast import Forecast
from shinobi.builtin.display.screen import Line, Screen
from shinobi.echo import visible
from shinobi.store import words
from shinobi.store.history import TROUBLE, UNFINISHED, History, Step
from shinobi.store.words import Span

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧"
_DOT: Span = (" · ", "dim")
# The seconds after which earlier runs are read. A shorter run isn't slowed by that.
_FORECAST_AFTER = 2.0
_MOST_ROWS, _MOST_LINES, _MOST_PLACES = 12, 3, 4


class Panel:
    """Lays out `history` for `screen`. `output` gives the end of what a step has printed."""

    def __init__(self, history: History, screen: Screen, output: Callable[[Step], str]) -> None:
        self.history, self._screen, self._output = history, screen, output
        self._forecast: Forecast | None = None
        self._measured, self._widest, self._any_declared = 0, 0, False

    def _name(self, step: Step, style: str = "") -> Span:
        if self._measured != len(nodes := self.history.nodes):
            self._measured = len(nodes)
            self._widest = max(map(self._screen.length, map(visible, nodes)))
            self._any_declared = any(node.declared for node in nodes.values())
        width = max(min(self._widest, self._screen.width // 2 - 3, 48), 4)
        return f" {self._screen.fit(step.name, width, keep_end=True)} ", style

    def finished(self, step: Step) -> Line:
        """With its time, what it used and its figures."""
        if step.status == "cached":
            note = words.numbers(step.outputs)
            return [
                words.LOOKS["cached"],
                self._name(step),
                (f"{'cached':>10}  ", "cyan"),
                (note, ""),
            ]
        line = [words.LOOKS[step.status], self._name(step, "bold" * (step.status in TROUBLE))]
        line.append((f"{words.format_duration(step.seconds):>10}  ", ""))
        if step.status in TROUBLE:
            return [*line, words.state(step.status)]
        used = words.cores(step.used, step.seconds, step.declared)
        peak = words.memory(step.used, step.declared)
        busy = used[0] and f"{used[0].rstrip('!')} cores" + "!" * bool(used[1])
        widths = (15, 20) if self._any_declared else (9, 8)
        if self._screen.width >= 44 + sum(widths):
            line.append((f"{busy:>{widths[0]}}  ", used[1] or "dim"))
            line.append((f"{peak[0]:>{widths[1]}}  ", peak[1] or "dim"))
        if figures := words.numbers(step.outputs):
            line.append((f"{figures}  ", "magenta"))
        return [*line, (words.reason(step.reason), "dim")]

    def lines(self) -> list[Line]:
        """The running steps, how far the run is, and its counts."""
        now, steps = time.time(), self.history.steps()
        if not steps:
            return []
        if self._forecast is None and now - self.history.run.started > _FORECAST_AFTER:
            self._forecast = Forecast(self.history.run)
        running = [step for step in steps if step.status == "running"]
        is_counted = steps[1:] or steps[0].status == "queued"
        foot = [self._progress(steps, now), *self._counts(steps, running)] if is_counted else []
        room = max(min(self._screen.height - len(foot) - 3, _MOST_ROWS), 1)
        below = min(room // max(len(running), 1) - 1, _MOST_LINES)
        shown = running if len(running) <= room else running[: room - 1]
        lines = [line for step in shown for line in self._running(step, now, below)]
        if more := len(running) - len(shown):
            lines.append([(f"  and {more} more running", "dim")])
        return [*lines, *[[]] * bool(lines and foot), *foot]

    def brief(self, step: Step) -> Line:
        """All in half a line, about one step."""
        now, steps, screen = time.time(), self.history.steps(), self._screen
        others = sum(each.status == "running" for each in steps) - 1
        rest = f" {_clock(now - (step.started or now))}" + f" +{others}" * (others > 0)
        count = f" · {_count_over(steps)}/{len(steps)}"
        room = max(screen.width // 2 - len(rest + count) - 2, 4)
        name = screen.fit(step.name, room, keep_end=True).rstrip()
        return [_spinner(now), (f" {name}", "bold"), (rest, "bold blue"), (count, "dim")]

    def _running(self, step: Step, now: float, below: int) -> list[Line]:
        elapsed = words.format_duration(max(now - (step.started or now), 0))
        line = [_spinner(now), self._name(step, "bold")]
        line.append((f"{elapsed:>10}  ", "bold blue"))
        latest = words.last_lines(self._output(step), max(below, 1))
        if latest and below < 1:
            return [[*line, (latest[0], "dim")]]
        usual = self._forecast and self._forecast.usual(step)
        notes = [
            usual and f"{words.format_duration(usual)} last time",
            step.host,
            words.reason(step.reason),
        ]
        line.append((" · ".join(note for note in notes if note), "dim"))
        return [line, *([("  │ ", "blue"), (text, "dim")] for text in latest)]

    def _progress(self, steps: list[Step], now: float) -> Line:
        run, over = self.history.run, _count_over(steps)
        figures = [(f" {over}/{len(steps)}", "bold"), _DOT, (_clock(now - run.started), "")]
        if self._forecast and (left := self._forecast.left(self.history, now) or 0) >= 1:
            figures += [_DOT, (f"about {_clock(left, roughly=True)} left", "cyan")]
        # The bar keeps its length while the figures change theirs.
        spare = self._screen.width - self._screen.length(run.target) - 2 * len(str(len(steps)))
        width = min(spare - 38, 40) if spare >= 46 else 0
        full = round(width * over / len(steps))
        colour = "red" if any(step.status in TROUBLE for step in steps) else "green"
        bar = [(" " * bool(width) + "━" * full, colour), ("─" * (width - full), "dim")]
        return [(run.target, "bold"), *bar, *figures]

    def _counts(self, steps: list[Step], running: list[Step]) -> list[Line]:
        lines, places = [words.tally(step.status for step in steps)], []
        # Between two steps, the next one says where the run is.
        active = running or [step for step in steps if step.status in UNFINISHED][:1]
        loops = dict(level for step in active for level in step.loops)
        for loop, number in list(loops.items())[:_MOST_PLACES]:
            rounds = max(n for step in steps for name, n in step.loops if name == loop)
            places.append(f"{loop} round {number} of {rounds}")
        for scatter in dict.fromkeys(name for step in active for name in self._scatters(step)):
            slices = self.history.children[scatter]
            parts = ([self.history.nodes[name], *self.history.walk(name)] for name in slices)
            over = sum(_count_over(part) == len(part) for part in parts)
            places.append(f"{scatter} {over}/{len(slices)} slices")
        for place in places[:_MOST_PLACES]:
            if sum(len(text) for text, _ in lines[-1]) + 3 + len(place) < self._screen.width:
                lines[-1] += [_DOT, (place, "magenta")]
            else:
                lines.append([(place, "magenta")])
        return [*lines]

    def _scatters(self, step: Step) -> list[str]:
        outer = self.history.nodes.get(step.parent or "")
        own = [outer.name] if outer and step.slice is not None else []
        return self._scatters(outer) + own if outer else []


def _spinner(now: float) -> Span:
    return _SPINNER[int(now * 8) % len(_SPINNER)], "bold blue"


def _count_over(steps: list[Step]) -> int:
    return sum(step.is_group or step.status not in UNFINISHED for step in steps)


def _clock(seconds: float, *, roughly: bool = False) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.0f} s"
    is_minutes = roughly and seconds < 3600
    return f"{seconds / 60:.0f} min" if is_minutes else words.format_duration(seconds)
