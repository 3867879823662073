"""Tracebacks that show only the user's own frames."""

import os
import re

_MACHINERY = tuple(
    f"{os.sep}{package}{os.sep}" for package in ("pydantic", "click", "importlib", "pluggy")
)
_OURS = os.path.dirname(__file__) + os.sep


def user_traceback(error: BaseException) -> str:
    """The usual text, without our frames. Empty if the user's code had no part in it."""
    import traceback

    whole = traceback.TracebackException.from_exception(error)
    each: traceback.TracebackException | None = whole
    while each is not None:
        each.stack[:] = [frame for frame in each.stack if _is_users(frame.filename)]
        each = each.__cause__ or each.__context__
    # Python's own frames explain a call of the user's, and alone are none of their doing.
    has_users = any(not _is_pythons(frame.filename) for frame in whole.stack)
    return "".join(whole.format()) if has_users or isinstance(error, SyntaxError) else ""


def _is_pythons(filename: str) -> bool:
    return filename.startswith(os.path.dirname(os.__file__)) and "-packages" not in filename


def _is_users(filename: str) -> bool:
    machinery = any(part in filename for part in _MACHINERY)
    is_plugins = re.search(r"/(src|\w+-packages)/shinobi_\w+/", filename)
    return not (machinery or is_plugins or filename.startswith((_OURS, "<frozen")))


def user_frames(error: BaseException) -> str:
    """Only the lines that say where in the user's code `error` came up."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    return "".join(traceback.format_list([f for f in frames if _is_users(f.filename)]))
