"""Keeping a panel up to date at the foot of a terminal, while other output scrolls above it."""

import os
import threading
import time
from collections import deque
from contextlib import suppress

from shinobi import echo
from shinobi.builtin.display.panel import Panel
from shinobi.builtin.display.screen import Line, Screen
from shinobi.store.history import TROUBLE, History, Step
from shinobi.store.journal import Record
from shinobi.store.runs import RunRecord

_FRAME_SECONDS = 0.125
# In a plan with more steps than this, those that took under a second are only counted.
_FEW = 60
_TAIL = 2000


class Footer:
    """Lines below the cursor. That stays where it is, and is never hidden.

    So what others write is never erased, a resize does no harm, and a kill leaves nothing to mend.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen, self._is_drawn = screen, False

    def draw(self, lines: list[Line], above: str = "") -> None:
        """In place of those before. `above` is text to scroll past first."""
        screen, text = self._screen, "\x1b[J" * self._is_drawn + above
        lines = lines[-max(screen.height - 2, 1) :] if lines and self._is_in_front() else []
        if lines:
            # Scroll to make room, save the cursor's place, write, and go back.
            text += "\x1bD" * len(lines) + f"\x1b[{len(lines)}A\x1b7"
            text += "".join(f"\r\n{screen.render(line, cut=True)}" for line in lines) + "\x1b8"
        self._is_drawn = bool(lines)
        if text:
            screen.file.write(text)
            screen.file.flush()

    def draw_aside(self, line: Line, above: str) -> None:
        """Likewise, but at the far right of the cursor's own line, where least is in the way."""
        self.draw([], above)
        if self._is_in_front():
            screen, self._is_drawn = self._screen, True
            column = max(screen.width - sum(screen.length(text) for text, _ in line), 1)
            screen.file.write(f"\x1b7\x1b[{column}G{screen.render(line, cut=True)}\x1b8")
            screen.file.flush()

    def _is_in_front(self) -> bool:
        try:
            return os.tcgetpgrp(self._screen.file.fileno()) == os.getpgrp()
        except OSError:
            return True


class Live:
    """The display of a run in this process. All but noting what happens is left to its thread."""

    def __init__(self, run: str, target: str, screen: Screen) -> None:
        self.records: deque[Record] = deque()
        self._tails: dict[str, str] = {}
        self._history = History(RunRecord(run, target, time.time(), "running", None))
        self._screen, self._footer = screen, Footer(screen)
        self._panel = Panel(self._history, screen, lambda step: self._tails.get(step.name, ""))
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_drawing, name="display", daemon=True)
        echo.before_writing.append(self._make_way)
        self._thread.start()

    def is_of_one_step(self) -> bool:
        """Whether the target is a single step."""
        self.clear()
        return len(self._history.nodes) == 1

    def clear(self) -> None:
        """Take the panel away until the next frame."""
        with echo.lock:
            self._make_way()

    def note_output(self, step: str, text: str) -> None:
        """Keep the end of it, for the panel."""
        self._tails[step] = (self._tails.get(step, "") + text[-_TAIL:])[-_TAIL:]

    def close(self) -> None:
        """Leave only the finished steps' lines."""
        self._over.set()
        self._thread.join()
        with echo.lock:
            echo.before_writing.remove(self._make_way)
            self._make_way()

    def _make_way(self) -> None:
        self._footer.draw([], self._catch_up())

    def _catch_up(self) -> str:
        """Take in the new records. Returns the lines of the steps that have finished."""
        history, lines = self._history, []
        while self.records:
            history.take(record := self.records.popleft())
            if record["type"] == "step-end" and record["status"] != "skipped":
                step = history.nodes[record["step"]]
                self._tails.pop(step.name, None)
                if len(history.nodes) <= _FEW or (step.seconds or 0) >= 1 or step.status in TROUBLE:
                    lines.append(self._screen.render(self._panel.finished(step), cut=True) + "\n")
        if lines:
            echo.end_line()
        return "".join(lines)

    def _draw(self) -> None:
        self._screen.measure()
        above = self._catch_up()
        if echo.is_mid_line():
            self._footer.draw([], above)
        elif step := self._function_at_work():
            # Its libraries and subprocesses write straight to the terminal, over any panel.
            self._footer.draw_aside(self._panel.brief(step), above)
        else:
            self._footer.draw(self._panel.lines(), above)

    def _function_at_work(self) -> Step | None:
        """One in this process, that isn't just waiting for a call."""
        history = self._history
        for step in history.nodes.values():
            if step.status == "running" and step.tool is None:
                if not any(
                    each.status in ("queued", "running") for each in history.walk(step.name)
                ):
                    return step
        return None

    def _keep_drawing(self) -> None:
        pause = 2 * _FRAME_SECONDS
        # The terminal may go away.
        with suppress(OSError, ValueError):
            while not self._over.wait(pause):
                began = time.thread_time()
                with echo.lock:
                    self._draw()
                # However large the plan, drawing takes a small share of one core.
                pause = min(max(_FRAME_SECONDS, 30 * (time.thread_time() - began)), 1)
