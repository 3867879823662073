"""Turning what went wrong into a message and an exit code."""

from collections.abc import Callable
from contextlib import suppress

import click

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
            click.echo(_message(error), err=True)
        return 1
    return code if isinstance(code, int) else 0


def _message(error: Exception) -> str:
    if isinstance(error, ShinobiError):
        frames = user_traceback(error.__cause__) if error.__cause__ else ""
        return f"{frames}Error: {error}"
    if frames := user_traceback(error):
        return frames.rstrip()
    if isinstance(error, OSError):
        return f"Error: {error.filename + ': ' if error.filename else ''}{error.strerror or error}"
    raise error
