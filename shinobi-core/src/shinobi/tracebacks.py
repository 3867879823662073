"""Tracebacks that show only the user's own frames."""

import os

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
    return "".join(whole.format()) if whole.stack or isinstance(error, SyntaxError) else ""


def _is_users(filename: str) -> bool:
    machinery = any(part in filename for part in _MACHINERY)
    return not (machinery or filename.startswith((_OURS, "<frozen")))


def user_frames(error: BaseException) -> str:
    """Only the lines that say where in the user's code `error` came up."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    return "".join(traceback.format_list([f for f in frames if _is_users(f.filename)]))
