"""The `ninja` command."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn


def main() -> NoReturn:
    """Run the command line, and exit."""
    # Start-up makes many objects and no garbage. `ninja run` collects again once it has planned.
    gc.disable()
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from shinobi.cli.errors import reporting_errors
    from shinobi.cli.group import ninja

    code = reporting_errors(lambda: ninja.main(prog_name="ninja", standalone_mode=False))
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python would try again at exit, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()
    sys.exit(code)
