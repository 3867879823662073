"""Showing several steps' output on one terminal, each line with its step's label."""

import sys
import threading

from shinobi.events import Stream

_lock = threading.RLock()
# Who wrote a line that has no end yet, and to which stream.
_unfinished: tuple[str, Stream] | None = None


def echo(label: str, stream: Stream, text: str) -> None:
    """Show `text` at once, even if it is part of a line."""
    global _unfinished
    file, prefix = getattr(sys, stream), f"[{label}] "
    if "\r" in text:
        # On a terminal a progress bar redraws itself; in a file each state gets a line.
        text = text.replace("\r\n", "\n").replace("\r", f"\r{prefix}" if file.isatty() else "\n")
    with _lock:
        if _unfinished != (label, stream):
            end_line()
            text = prefix + text
        ended = text.endswith("\n")
        _unfinished = None if ended else (label, stream)
        file.write(text.removesuffix("\n").replace("\n", f"\n{prefix}") + "\n" * ended)
        file.flush()


def end_line() -> None:
    """End the line that a step has left open, if there is one."""
    global _unfinished
    with _lock:
        if _unfinished:
            file, _unfinished = getattr(sys, _unfinished[1]), None
            file.write("\n")
            file.flush()


def say(text: str) -> None:
    """Show a message of our own, on a line of its own."""
    with _lock:
        end_line()
        sys.stderr.write(text + "\n")
        sys.stderr.flush()
