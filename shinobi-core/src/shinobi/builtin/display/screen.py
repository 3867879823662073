"""Lines of styled text, for a terminal or a pipe. Text is never taken for markup."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TextIO

from shinobi.echo import visible
from shinobi.store.words import Span

Line = Sequence[Span]
_ASCII = str.maketrans("✓✗↺○●·━─│…⠋⠙⠹⠸⠼⠴⠦⠧", "+x=.*-#-|~|/-\\|/-\\")


def is_terminal(file: TextIO | None) -> bool:
    """Whether `file` is one that can move its cursor."""
    is_tty = getattr(file, "isatty", None)
    return bool(is_tty and is_tty()) and os.environ.get("TERM", "dumb") not in ("dumb", "unknown")


class Screen:
    """Where lines go. A pipe gets them whole and plain."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.is_terminal = file, is_terminal(file)
        self.width = self.height = 1 << 30
        self.length: Callable[[str], int] = len
        self._has_colour = self.is_terminal and not os.environ.get("NO_COLOR")
        self._is_ascii = "utf" not in (getattr(file, "encoding", None) or "utf").lower()
        if self.is_terminal:
            from rich.cells import cell_len

            self.length = cell_len
            self.measure()

    def measure(self) -> None:
        """Take the terminal's size again."""
        columns, lines = os.get_terminal_size(self.file.fileno())
        self.width, self.height = columns or 80, lines or 24

    def fit(self, text: str, width: int, *, keep_end: bool = False) -> str:
        """`text`, filled or cut to `width` columns."""
        text = visible(text)
        if (spare := width - self.length(text)) >= 0:
            return text + " " * spare
        from rich.cells import set_cell_size

        if keep_end:
            return "…" + set_cell_size(text[::-1], width - 1)[::-1]
        return set_cell_size(text, width - 1) + "…"

    def render(self, line: Line, *, cut: bool = False) -> str:
        """With `cut`, it is kept from wrapping."""
        parts, room = [], self.width - 1
        for text, style in line:
            text = visible(text)
            if cut and self.is_terminal:
                if room <= 0:
                    break
                if (room := room - (length := self.length(text))) < 0:
                    text = self.fit(text, length + room) if text.strip() else ""
            if style and self._has_colour and text.strip():
                from rich.style import Style

                text = Style.parse(style).render(text)
            parts.append(text)
        rendered = "".join(parts).rstrip(" ")
        return rendered.translate(_ASCII) if self._is_ascii else rendered

    def print(self, lines: Iterable[Line], *, cut: bool = False) -> None:
        """Write them all."""
        self.file.write("".join(self.render(line, cut=cut) + "\n" for line in lines))

    def table(self, rows: Sequence[Line], right: Collection[int] = ()) -> list[Line]:
        """In columns, of which the `right` ones are aligned so. The first row is the heading."""
        lengths = [[self.length(visible(text)) for text, _ in row] for row in rows]
        widths = [max(column) for column in zip(*lengths, strict=True)]
        shown = [i for i in range(len(widths)) if not rows[1:] or any(r[i][0] for r in rows[1:])]
        lines: list[Line] = []
        for row, own in zip(rows, lengths, strict=True):
            line: list[Span] = []
            for i in shown:
                fill = (" " * (widths[i] - own[i]), "")
                line += [fill, row[i]] if i in right else [row[i], fill]
                line.append(("  ", ""))
            lines.append(line)
        return lines
