"""Turning what went wrong into a message and an exit code."""

import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from shinobi.builtin import console
from shinobi.echo import say
from shinobi.exceptions import ShinobiError
from shinobi.tracebacks import user_traceback

if TYPE_CHECKING:
    from shinobi.store.history import History


def reporting_errors(command: Callable[[], object]) -> int:
    """The exit code of `command`. Only a fault of shinobi's own gets a whole traceback."""
    try:
        code = command()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 130
    except Exception as error:
        with suppress(OSError):
            say(_message(error))
        return 1
    finally:
        if console.stopped:
            _offer_to_continue(console.stopped[-1])
    return code if isinstance(code, int) else 0


def _offer_to_continue(run: str) -> None:
    from shinobi.store.history import read_run
    from shinobi.store.runs import RunRecord

    with suppress(OSError, ShinobiError):
        if command := continuation(read_run(RunRecord.read(run))):
            say(f"To continue: {command}")


def continuation(history: "History") -> str | None:
    """The command that goes on with a run that the command began, and that stopped part-way."""
    words = history.argv or []
    # Each of the options before the subcommand has a value.
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 1 if "=" in words[at] else 2
    if history.run.status in ("ok", "running") or words[at : at + 1] not in (["run"], ["compile"]):
        return None
    target = words.index(history.origin or "", at + 1)
    ours = [f"--{name}" for name in ("restart", "resume")]
    before = [word for word in words[at + 1 : target] if word not in ours]
    after = [word for word in words[target:] if word not in ours or word[2:] in history.inputs]
    program = "shinobi" if os.path.basename(sys.argv[0]) == "shinobi" else "ninja"
    return shlex.join([program, *words[: at + 1], "--resume", *before, *after])


def _message(error: Exception) -> str:
    if isinstance(error, ShinobiError):
        frames = user_traceback(error.__cause__) if error.__cause__ else ""
        return f"{frames}Error: {error}"
    if frames := user_traceback(error):
        return frames.rstrip()
    if isinstance(error, OSError):
        return f"Error: {error.filename + ': ' if error.filename else ''}{error.strerror or error}"
    raise error
