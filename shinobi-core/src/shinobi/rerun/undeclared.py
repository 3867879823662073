"""What a step depends on without declaring it, as far as that can be told from outside."""

import os
import re
import shutil
from contextlib import suppress
from typing import TYPE_CHECKING

from shinobi.backends import PairedBackend
from shinobi.plan import Task
from shinobi.schema.scope import Cab
from shinobi.schema.templates import leaves
from shinobi.secrets import is_secret

if TYPE_CHECKING:
    from shinobi.rerun.session import Session
    from shinobi.rerun.transaction import Tool

_SEPARATORS = re.compile(r"[\s,=:@]+")
_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z]")
_IN_A_SHELL = re.compile(r"python[\d.]*(?: -\S+)* ([^\s'\";]+)")
# These differ from one login or job to the next, and say nothing of the result.
_FLEETING = r"(?i)DISPLAY|XAUTHORITY|TERM|TMPDIR|.*_(PROXY|SOCK|JOB_?ID|VISIBLE_DEVICES)"


def is_contained(session: "Session", tool: "Tool | None") -> bool:
    """Whether the tool runs in an image."""
    backend = tool and tool[2] and session.run.backend(tool[0])
    return isinstance(backend, PairedBackend) and "images" in backend.runtime.capabilities


def container_variables(task: Task, session: "Session") -> list[tuple[str, str]]:
    """Those that settings give to its container."""
    options = session.run.settings.backend.containers
    passed = {name: os.environ[name] for name in options.pass_env if name in os.environ}
    given = list((passed | options.env).items())
    for settings in task.scope.backend_settings.values() if isinstance(task.scope, Cab) else ():
        given += settings.get("env", {}).items()
    return sorted(
        (name, str(value))
        for name, value in given
        if not (is_secret(name) or re.fullmatch(_FLEETING, name))
    )


def files_named(task: Task, session: "Session") -> list[str]:
    """Those named in its text inputs, fixed options or variables, as in `model=sky.txt@dE`."""
    texts = [leaf for leaf in leaves(list(task.inputs.values.values())) if type(leaf) is str]
    if cab := task.traits.cab:
        options = (word for word in (*cab.command.split(), *cab.args) if word.startswith("-"))
        texts += [*(word.partition("=")[2].strip("'\"") for word in options), *cab.env.values()]
    names = dict.fromkeys(name for text in texts for name in (text, *_SEPARATORS.split(text)))
    # Most words are no paths, and are spared a question to the file system.
    likely = (n for n in names if _LIKE_A_PATH.search(n) or (n and n in session.names_here))
    return [os.path.realpath(name) for name in likely if os.path.isfile(name)]


def python_modules(task: Task, session: "Session", tool: "Tool | None") -> list[str]:
    """The files of code behind the Python scripts and modules that a cab's command runs."""
    cab = task.traits.cab
    if not (cab and tool and cab.flavour == "binary"):
        return []
    on_host = not (tool[3] or is_contained(session, tool))
    key = tool, cab.env.get("PATH")
    if key not in session.scripts:
        session.scripts[key] = _as_script(tool[1], key[1], on_host)
    program, interpreter = session.scripts[key]
    words = [*task.argv[1:], *_IN_A_SHELL.findall(cab.command)]
    scripts = [word for word in words if word.endswith(".py") and os.path.isfile(word)]
    modules = _run_as_module(task.argv)
    if not (scripts or program or modules):
        return []
    from shinobi.cache.imports import files_behind, imports_in, search_path

    installed = search_path(interpreter or task.argv, {**os.environ, **cab.env}) if on_host else []
    files = scripts + files_behind(modules, [session.run.workspace, *installed])
    for script in map(os.path.realpath, filter(None, [program, *scripts])):
        with suppress(OSError), open(script, "rb") as file:
            search = [os.path.dirname(script), *installed]
            files += files_behind(imports_in(file.read()), search)
    return list(map(os.path.realpath, files))


def _as_script(program: str, path: str | None, on_host: bool) -> tuple[str, list[str]]:
    """The file of `program` and its interpreter, if it is a Python script."""
    found = (on_host or os.sep in program) and shutil.which(program, path=path)
    with suppress(OSError), open(found or "", "rb") as file:
        if (line := file.readline(256)).startswith(b"#!") and b"python" in line:
            return file.name, os.fsdecode(line[2:]).split()
    return "", []


def _run_as_module(argv: list[str]) -> list[str]:
    """That of `python -m NAME`, which may be a package."""
    at = argv.index("-m") if "-m" in argv[:-1] else 0
    return [f"{argv[at + 1]}.__main__"] if any("python" in word for word in argv[:at]) else []
