"""The job of a task: which image, which virtualenv, and what it must see."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shinobi.backends import Job, PairedBackend
from shinobi.engine.run import Call
from shinobi.exceptions import BackendError
from shinobi.plan import Mode, Task
from shinobi.rerun.transaction import Tool

#: What runs a Python step elsewhere.
PYTHON = "python3"


def job_for(call: Call, task: Task, argv: list[str], cwd: str | None = None) -> Job:
    """Without its mounts, which only a job that is about to run needs."""
    image = call.run.settings.backend.images.chosen(task.name, task.scope.name, task.scope.image)
    job = Job.of(task.scope, argv, task.name, cwd)
    return job._replace(image=image, resources=task.resources)


def with_mounts(
    job: Job, task: Task, values: Mapping[str, Any], more: Iterable[tuple[str, bool]] = ()
) -> Job:
    """For a runtime that hides the host. `values` are the inputs as the tool gets them."""
    from shinobi.backends.mounts import mounts_for

    # What the schema's path inputs don't show: members of families, tables named as text, scripts.
    hidden = [
        (os.path.abspath(access.shown), access.mode is not Mode.READ)
        for access in task.accesses
        if access.path
        and (access.mode is not Mode.CREATE or not job.cwd or _leaves_cwd(access.shown))
    ]
    scripts = [(os.path.abspath(word), False) for word in task.traits.files_in_command()]
    mounts = mounts_for(task.scope, values, job.cwd or os.getcwd(), [*hidden, *scripts, *more])
    return job._replace(mounts=mounts)


def _leaves_cwd(path: str) -> bool:
    return os.path.isabs(path) or ".." in path.split(os.sep)


def _runs_elsewhere(call: Call, task: Task) -> bool:
    """Whether a Python step needs another interpreter than ours."""
    if task.traits.driven:
        return False
    backend = call.run.backend(call.backend_name(task))
    if isinstance(backend, PairedBackend):
        return not backend.runtime.is_host(job_for(call, task, [PYTHON]))
    if task.scope.image or task.scope.venv:
        raise BackendError(
            "this backend can't run a Python step in its image or virtualenv;"
            " use the native backend to run it in this process"
        )
    return False


def tool_of(call: Call, task: Task) -> Tool | None:
    """What runs the task; None for a function in this process."""
    if not (task.traits.cab or _runs_elsewhere(call, task)):
        return None
    scope = task.scope
    image = call.run.settings.backend.images.chosen(task.name, scope.name, scope.image)
    return call.backend_name(task), task.argv[0] if task.traits.cab else PYTHON, image, scope.venv


def identify(call: Call, task: Task, tool: Sequence[Any], *, strict: bool = False) -> str | None:
    """What stands for a tool in a key. If it isn't there: None, or with `strict` an error."""
    name, program, image, venv = key = tuple(tool)
    known = call.session.tools
    # A program that is named by its path may be made by an earlier step.
    if key not in known or os.sep in program:
        backend = call.run.backend(name)
        if not (isinstance(backend, PairedBackend) and backend.launcher.local):
            return f"{name} {image}"
        job = job_for(call, task, [program])._replace(image=image, venv=venv)
        try:
            known[key] = backend.runtime.identify(job)
        except BackendError:
            if strict:
                raise
            return None
    return known[key]


def runtime_details(call: Call, task: Task, tool: Tool | None) -> dict[str, Any]:
    """The fields of a result that say what the step ran in."""
    if tool is None:
        return {}
    backend, details = call.run.backend(tool[0]), {"backend": tool[0], "image": tool[2]}
    if isinstance(backend, PairedBackend) and backend.runtime.capabilities:
        return details | backend.runtime.details(job_for(call, task, [tool[1]]))
    return details
