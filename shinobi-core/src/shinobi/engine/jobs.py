"""The job of a task: which image, which virtualenv, and what it must see."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shinobi.backends import Job, Launcher, PairedBackend
from shinobi.engine.run import Call
from shinobi.exceptions import BackendError
from shinobi.plan import Mode, Task
from shinobi.rerun.transaction import Tool

#: What runs a Python step elsewhere.
PYTHON = "python3"


def job_for(call: Call, task: Task, argv: list[str], cwd: str | None = None) -> Job:
    """Without its mounts, which only a job that is about to run needs."""
    job = Job.of(task.scope, argv, task.name, cwd)
    return job._replace(image=call.image_of(task), resources=task.resources, mishaps=task.mishaps)


def with_mounts(
    job: Job,
    task: Task,
    values: Mapping[str, Any],
    more: Iterable[tuple[str, bool]] = (),
    dataset_plan: Any = None,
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
    paths = [*hidden, *scripts, *more]
    mounts = mounts_for(task.scope, values, job.cwd or os.getcwd(), paths, dataset_plan)
    return job._replace(mounts=mounts)


def _leaves_cwd(path: str) -> bool:
    return os.path.isabs(path) or ".." in path.split(os.sep)


def _runs_elsewhere(call: Call, task: Task) -> bool:
    """Whether a Python step needs another interpreter than ours."""
    if task.traits.driven:
        return False
    backend = call.backend_of(task)
    if isinstance(backend, PairedBackend):
        # One that asks for resources is no work for a login node.
        is_job = bool(task.resources and backend.launcher.jobs_at_once())
        is_job = is_job and "images" not in backend.runtime.capabilities
        return is_job or not backend.runtime.is_host(job_for(call, task, [PYTHON]))
    if task.scope.image or task.scope.venv:
        raise BackendError(
            "this backend can't run a Python step in its image or virtualenv;"
            " use the native backend to run it in this process"
        )
    return False


def python_of(call: Call, task: Task) -> str:
    """The interpreter of a Python step that runs as a job."""
    runtime = call.backend_of(task).runtime
    return sys.executable if runtime.is_host(job_for(call, task, [PYTHON])) else PYTHON


def cluster_of(call: Call, task: Task) -> Launcher | None:
    """The launcher of the task's job, if that has a cap of its own."""
    backend = call.backend_of(task)
    has_cap = isinstance(backend, PairedBackend) and backend.launcher.jobs_at_once()
    return backend.launcher if has_cap and tool_of(call, task) else None


def tool_of(call: Call, task: Task) -> Tool | None:
    """What runs the task; None for a function in this process."""
    if not (task.traits.cab or _runs_elsewhere(call, task)):
        return None
    program = task.argv[0] if task.traits.cab else python_of(call, task)
    return call.backend_name(task), program, call.image_of(task), task.scope.venv


def sources_of(call: Call, task: Task) -> list[str]:
    """The files of code that a cab's flavour runs."""
    cab, flavour = task.traits.cab, task.traits.flavour
    if not (cab and flavour) or cab.flavour == "binary":
        return []
    backend, job = call.backend_of(task), job_for(call, task, task.argv)
    on_host = isinstance(backend, PairedBackend) and backend.runtime.is_host(job)
    return flavour.sources(task.inputs.values, on_host=on_host)


def identify(call: Call, task: Task, tool: Sequence[Any], *, strict: bool = False) -> str | None:
    """What stands for a tool in a key. If it isn't there: None, or with `strict` an error."""
    name, program, image, venv = key = tuple(tool)
    known = call.session.tools
    # A program that is named by its path may be made by an earlier step.
    if key not in known or os.sep in program:
        backend = call.run.backend(name)
        launcher = backend.launcher if isinstance(backend, PairedBackend) else None
        if not (launcher and (launcher.local or launcher.jobs_at_once())):
            return f"{name} {image}"
        job = job_for(call, task, [program])._replace(image=image, venv=venv)
        try:
            known[key] = backend.runtime.identify(job) + launcher.software()
        except BackendError:
            if not launcher.local and needs_only_a_program(backend, job):
                # The cluster's nodes may have a program that this one lacks.
                return f"{name} {program}{launcher.software()}"
            if strict:
                raise
            return None
    return known[key]


def needs_only_a_program(backend: PairedBackend, job: Job) -> bool:
    """And no image or virtualenv, which would have to be there on this machine too."""
    return backend.runtime.is_host(job) and "images" not in backend.runtime.capabilities


def runtime_details(call: Call, task: Task, tool: Tool | None) -> dict[str, Any]:
    """For a step that is reused, the fields of its result that say what it ran in."""
    if tool is None:
        return {}
    name, program, image, _ = tool
    backend, details = call.run.backend(name), {"backend": name, "image": image}
    if isinstance(backend, PairedBackend) and backend.runtime.capabilities:
        return details | backend.runtime.details(job_for(call, task, [program]))
    return details
