"""The hook, which imports the flavours only when a cab needs one."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_flavours() -> dict[str, Any]:
    """A Python function, Python source, and a task of the `casa` program."""
    from shinobi_flavours.casa import CasaTask
    from shinobi_flavours.python import PythonCode, PythonFunction

    return {"python": PythonFunction, "python-code": PythonCode, "casa-task": CasaTask}
