"""An empty workspace, and the real command."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import pytest

from shinobi.config import ENV_PREFIX


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    """Fail the test if `condition` doesn't come true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@pytest.fixture
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty working directory, with an empty home and none of the developer's settings."""
    directory = tmp_path / "work"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        monkeypatch.delenv(name)
    return directory


class Ninja:
    """The real command, in a process of its own. Other keywords go to `subprocess.Popen`."""

    def __init__(self) -> None:
        self.started: list[subprocess.Popen[str]] = []

    def start(
        self, *arguments: object, prefix: Sequence[str] = (), **options: Any
    ) -> "subprocess.Popen[str]":
        """Don't wait for it. It is killed when the test ends."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        command = [*prefix, sys.executable, "-m", "shinobi", *map(str, arguments)]
        self.started.append(subprocess.Popen(command, text=True, errors="replace", **options))
        return self.started[-1]

    def __call__(self, *arguments: object, code: int = 0, **options: Any) -> str:
        """What it prints on both streams. It must exit with `code`."""
        process = self.start(*arguments, **options)
        output, _ = process.communicate(timeout=600)
        assert process.returncode == code, output
        return output

    def fails(self, *arguments: object, code: int = 1, **options: Any) -> str:
        """The message for a user's mistake, which must come without a traceback."""
        output = self(*arguments, code=code, **options)
        assert "Traceback" not in output
        return output

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.started:
            process.kill()
            process.wait()


@pytest.fixture
def ninja(workspace: Path) -> Iterator[Ninja]:
    """The command, in that workspace: `ninja("run", ...)` gives its output."""
    with Ninja() as command:
        yield command


class Contract:
    """The base of the suites. Each test starts in an empty directory."""

    @pytest.fixture(autouse=True)
    def _in_an_empty_directory(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        (tmp_path / "contract").mkdir()
        monkeypatch.chdir(tmp_path / "contract")
