"""Keeping the two ends of a stream, in bounded memory."""

# What the kept lines may average. It bounds the memory that one endless line takes.
_BYTES_PER_LINE = 1024
_AT_LEAST = 1 << 16


class Capture:
    """The first `head_lines` and the last `tail_lines` of all that is written."""

    def __init__(self, head_lines: int, tail_lines: int) -> None:
        self._head_lines, self._tail_lines = head_lines, tail_lines
        self._head_room = head_lines and max(head_lines * _BYTES_PER_LINE, _AT_LEAST)
        self._tail_room = max(tail_lines * _BYTES_PER_LINE, _AT_LEAST)
        self._head, self._tail = bytearray(), bytearray()
        self._lines_after_head = self._bytes_after_head = 0

    def write(self, data: bytes) -> None:
        """Take the next block."""
        if self._head_room:
            beyond = data[: self._head_room].split(b"\n", self._head_lines)
            self._head_lines -= len(beyond) - 1
            size = min(len(data), self._head_room) - (0 if self._head_lines else len(beyond[-1]))
            self._head_room = self._head_room - size if self._head_lines else 0
            self._head += data[:size]
            data = data[size:]
        self._tail += data
        self._lines_after_head += data.count(b"\n")
        self._bytes_after_head += len(data)
        del self._tail[: -self._tail_room]

    def result(self) -> tuple[str, int]:
        """The text, with a mark where lines are left out, and how many those are."""
        ended = self._tail.endswith(b"\n")
        pieces = self._tail.rsplit(b"\n", self._tail_lines + ended)
        tail = b"\n".join(pieces[1:] if len(pieces) > self._tail_lines + ended else pieces)
        if len(tail) == self._bytes_after_head:
            return (self._head + tail).decode(errors="replace"), 0
        dropped = max(self._lines_after_head - tail.count(b"\n"), 1)
        gap = f"[... {dropped} lines left out; the step's log has them ...]\n".encode()
        start = b"\n" if self._head and not self._head.endswith(b"\n") else b""
        return (self._head + start + gap + tail).decode(errors="replace"), dropped
