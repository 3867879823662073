"""As much of each log as there is room for, compressed one by one so that the page opens fast."""

import os
import zlib
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from shinobi.echo import without_escapes
from shinobi.resources import format_size
from shinobi.store.history import TROUBLE, Step

# More than this of one log would make a browser slow.
_LONGEST = 2 << 20
_MARGIN = 256


class Log(NamedTuple):
    """`size` is that of the output, of which `cut` bytes are left out."""

    packed: str
    size: int
    cut: int


def pack(text: str) -> str:
    """As the page's `unpack` reads it."""
    return b64encode(zlib.compress(text.encode(errors="replace"), 4)).decode()


def fit_logs(steps: Sequence[Step], room: int, hide: Callable[[str], str]) -> dict[str, Log]:
    """By step. Failures are served first, and what short logs leave goes to the long ones."""
    sizes, starts = {}, {}
    for step in steps:
        with suppress(OSError), open(step.log or "", "rb") as file:
            # It begins with the command line, which the page has already.
            command = f"{step.command}\n".encode(errors="surrogateescape")
            starts[step.name] = len(command) * (file.read(len(command)) == command)
            sizes[step.name] = file.seek(0, os.SEEK_END) - starts[step.name]
    queue = sorted((step for step in steps if step.name in sizes), key=lambda s: sizes[s.name])
    troubled = [step for step in queue if step.status in TROUBLE]
    others = [step for step in queue if step.status not in TROUBLE]
    logs: dict[str, Log] = {}
    # How many bytes of log one byte of page has lately held.
    ratio = 3.0
    for group in (troubled, others):
        kept = room * min(1 / 2, len(others) / len(queue)) if group and group is troubled else 0
        for done, step in enumerate(group):
            share = int((room - kept) / (len(group) - done))
            with suppress(OSError), open(step.log or "", "rb") as file:
                size = sizes[step.name]
                read = partial(_excerpt, file, starts[step.name], size, hide)
                log = _fit(read, size, share, min(int(share * ratio), _LONGEST))
                logs[step.name], room = log, room - len(log.packed)
                if log.cut and log.packed:
                    ratio = max(0.9 * (log.size - log.cut) / len(log.packed), 0.5)
    return logs


def _fit(read: Callable[[int], tuple[str, int]], size: int, share: int, length: int) -> Log:
    """The longest excerpt, of up to `length` bytes, that packs into `share`."""
    while length > 0:
        text, cut = read(length)
        if len(packed := pack(text)) <= share:
            return Log(packed, size, cut)
        length = int(min(length, size) * 0.9 * share / len(packed))
    return Log("", size, size)


def _excerpt(
    file: BinaryIO, start: int, size: int, hide: Callable[[str], str], length: int
) -> tuple[str, int]:
    file.seek(start)
    if size <= length:
        return hide(_readable(file.read(size))), 0
    head = file.read(length // 4)
    file.seek(start + size - (length - len(head)))
    tail = file.read(length - len(head))
    # Half a secret can't be recognised, so each cut edge loses its line, or else a margin.
    first, last = hide(_readable(head)), hide(_readable(tail))
    first = first.rpartition("\n")[0] if "\n" in first else first[:-_MARGIN]
    last = last.partition("\n")[2] if "\n" in last[:-1] else last[_MARGIN:]
    return f"{first}\n\0about {format_size(size - length)} left out\n{last}", size - length


def _readable(data: bytes) -> str:
    """As a terminal would have left it: no colours, and only the last state of a progress bar."""
    text = data.decode(errors="replace").replace("\0", "")
    text = without_escapes(text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return text
