"""Showing several steps' output on one terminal, each line with its step's label."""

import os
import re
import sys
import threading
from collections.abc import Callable

from shinobi.events import Stream

#: Held by whoever writes to the terminal.
lock = threading.RLock()
#: Called before each write, so that a live display can get out of the way.
before_writing: list[Callable[[], None]] = []
# Who wrote a line that has no end yet, and to which stream.
_unfinished: tuple[str, Stream] | None = None

_CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
_HIGHLIGHT = r"\x1b\[[0-9;]+m[^\x00-\x1f\x7f-\x9f]*\x1b\[0m"
_SEQUENCES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-Z\\^-~]"


def _in_child() -> None:
    before_writing.clear()
    lock.release()


# A step's function may fork while the display's thread is drawing.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_in_child)


def visible(text: str) -> str:
    """A name or a value, on one line, with what a terminal would obey spelt out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def without_escapes(text: str, *, highlights: bool = False) -> str:
    """A tool's output, less its orders to the terminal. `highlights` keeps words in colour."""
    # Searching for single characters is many times faster than any pattern.
    if text.isascii() and not any(each in text for each in "\x1b\x07\x08\x0e"):
        return text
    kept = _HIGHLIGHT if highlights else "(?!)"
    return re.sub(f"({kept})|{_SEQUENCES}|{_CONTROLS}", r"\1", text)


def echo(label: str, stream: Stream, text: str, prefix: str = "") -> None:
    """Show `text` at once, even if it is part of a line. `prefix` replaces the plain label."""
    global _unfinished
    file, prefix = getattr(sys, stream), prefix or f"[{visible(label)}] "
    highlights = "\x1b" in text and file.isatty() and not os.environ.get("NO_COLOR")
    if not (text := without_escapes(text, highlights=highlights)):
        return
    if "\r" in text:
        # On a terminal a progress bar redraws itself; in a file each state gets a line.
        text = text.replace("\r\n", "\n").replace("\r", f"\r{prefix}" if file.isatty() else "\n")
    with lock:
        for make_way in before_writing:
            make_way()
        if _unfinished != (label, stream):
            end_line()
            text = prefix + text
        ended = text.endswith("\n")
        _unfinished = None if ended else (label, stream)
        file.write(text.removesuffix("\n").replace("\n", f"\n{prefix}") + "\n" * ended)
        file.flush()


def is_mid_line() -> bool:
    """Whether a step has left a line open."""
    return _unfinished is not None


def end_line() -> None:
    """End that line, if there is one."""
    global _unfinished
    with lock:
        if _unfinished:
            file, _unfinished = getattr(sys, _unfinished[1]), None
            file.write("\n")
            file.flush()


def visible_lines(text: str) -> str:
    """Like `visible`, but with its line breaks."""
    return text if text.isprintable() else "\n".join(map(visible, text.expandtabs().split("\n")))


def say(text: str) -> None:
    """Show a message of our own, on a line of its own."""
    say_as_is(visible_lines(text))


def say_as_is(text: str) -> None:
    """Likewise, for text that has been made safe and given its colours."""
    with lock:
        for make_way in before_writing:
            make_way()
        end_line()
        sys.stderr.write(text + "\n")
        sys.stderr.flush()
