"""Calling a cluster's command-line programs."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from shinobi.exceptions import BackendError

_T = TypeVar("_T")
_TRIES = 20


class CommandError(BackendError):
    """A program ran, and failed. The message is what it said."""


def ask(
    argv: Sequence[str],
    *,
    text: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float | None = 300,
) -> str:
    """What a program prints, given `text`. Stopping the run doesn't stop it."""
    given = os.environ if env is None else env
    unmarked = {name: v for name, v in given.items() if not name.startswith("_SHINOBI_RUN_")}
    try:
        done = subprocess.run(
            argv,
            input=os.fsencode(text),
            capture_output=True,
            env=unmarked,
            start_new_session=True,
            timeout=timeout,
        )
    except FileNotFoundError:
        raise BackendError(f"{argv[0]} is not on PATH; install it, or load its module") from None
    except subprocess.TimeoutExpired:
        raise CommandError(f"{argv[0]} timed out after {timeout:g} s") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()[-6:]
        raise CommandError("; ".join(lines) or f"{argv[0]} exited with {done.returncode}")
    return os.fsdecode(done.stdout)


def patiently(call: Callable[[], _T], longest_pause: float) -> _T:
    """Make the call until it raises no CommandError, or has done so `_TRIES` times."""
    for tries in range(1, _TRIES):
        with suppress(CommandError):
            return call()
        time.sleep(min(2**tries / 4, longest_pause))
    return call()
