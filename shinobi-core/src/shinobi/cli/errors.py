"""Turning what went wrong into a message and an exit code."""

from collections.abc import Callable
from contextlib import suppress

import click

from shinobi.builtin import console
from shinobi.echo import say
from shinobi.exceptions import ShinobiError
from shinobi.tracebacks import user_traceback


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
    from shinobi.store.history import continuation, read_run
    from shinobi.store.runs import RunRecord

    with suppress(OSError, ShinobiError):
        if command := continuation(read_run(RunRecord.read(run))):
            say(f"To continue: {command}")


def _message(error: Exception) -> str:
    if isinstance(error, ShinobiError):
        frames = user_traceback(error.__cause__) if error.__cause__ else ""
        return f"{frames}Error: {error}"
    if frames := user_traceback(error):
        return frames.rstrip()
    if isinstance(error, OSError):
        return f"Error: {error.filename + ': ' if error.filename else ''}{error.strerror or error}"
    raise error
