"""The real command on a pseudo-terminal, and the screen that a person would see."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time

import pytest

pyte = pytest.importorskip("pyte", reason="pyte, a terminal emulator, is in the test group")


class Terminal:
    def __init__(self, *arguments, columns=100, lines=30, env=None, program=("-m", "shinobi")):
        self.screen = pyte.HistoryScreen(columns, lines, history=10_000)
        self._stream, self.raw = pyte.ByteStream(self.screen), b""
        self._master, slave = pty.openpty()
        self.resize(columns, lines)
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", sys.executable, *program, *arguments],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=inherited | {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8"} | (env or {}),
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def read(self, seconds=0.05):
        """Until the output pauses. False once it has ended."""
        try:
            while select.select([self._master], [], [], seconds)[0]:
                self.raw += (data := os.read(self._master, 1 << 16))
                self._stream.feed(data)
                seconds = 0.01
        except OSError:
            return False
        return True

    @property
    def text(self):
        """With what has scrolled off the top."""
        rows = [*self.screen.history.top, *map(self.screen.buffer.get, range(self.screen.lines))]
        width = range(self.screen.columns)
        lines = (
            "".join(row[x].data for x in width).rstrip() if row is not None else "" for row in rows
        )
        return "\n".join(lines).rstrip()

    def wait_for(self, *texts):
        deadline = time.monotonic() + 30
        while not all(text in self.text for text in texts):
            is_open = self.read()
            assert (is_open and time.monotonic() < deadline) or all(
                t in self.text for t in texts
            ), self.text
        return self.text

    def finish(self, code=0):
        deadline = time.monotonic() + 60
        while self.read():
            assert time.monotonic() < deadline, self.text
        assert self.process.wait() == code, self.text
        return self.text
