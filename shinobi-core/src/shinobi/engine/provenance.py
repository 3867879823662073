"""Run manifests: writing one, and holding a replay to it."""

import json
import os
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from shinobi.backends import PairedBackend
from shinobi.engine.jobs import identify, job_for, tool_of
from shinobi.engine.run import Call
from shinobi.exceptions import ReplayError, shortlist
from shinobi.plan import State, Task
from shinobi.plugins import origins
from shinobi.policies import command_line
from shinobi.rerun.manifest import as_at_first, code_of, hash_of
from shinobi.schema.annotations import values_of
from shinobi.schema.templates import leaves
from shinobi.secrets import is_masked
from shinobi.store import durable
from shinobi.store.runs import file_name

FORMAT = 1


def write_manifest(call: Call, origin: str | None, inputs: Mapping[str, Any], status: str) -> str:
    """Of a run that has ended, however it did. Returns its path."""
    run, plan = call.run, call.session.plan
    packages = {origin.package for origin in origins.values()}
    result = plan.root.end.result
    manifest = {
        "format": FORMAT,
        "run": run.id,
        "name": plan.root.name,
        "target": origin,
        "status": status,
        "backend": plan.root.backend or call.backend,
        "inputs": _revealed(inputs),
        "overrides": _revealed(plan.overrides.values),
        "outputs": result and values_of(result.outputs),
        "versions": sorted(
            [*packages, f"pydantic {version('pydantic')}", f"python {platform.python_version()}"]
        ),
        "steps": [
            _step(each, task) for each, tasks in run.calls for task in tasks if not task.ghost
        ],
    }
    directory = Path(run.workspace, os.path.expanduser(run.settings.provenance.dir))
    directory.mkdir(parents=True, exist_ok=True)
    path = str(directory / f"{file_name(plan.root.name)}.{run.id}.json")
    plain = to_jsonable_python(manifest, fallback=repr, inf_nan_mode="strings")
    text = json.dumps(plain, indent=1).encode() + b"\n"
    nodes = [*plan.nodes(), *(task for _, tasks in run.calls for task in tasks)]
    if any(map(is_masked, leaves([inputs, *(node.inputs.values for node in nodes)]))):
        Path(path).touch(0o600)
        Path(path).write_bytes(text)
    else:
        durable.replace(path, text)
    return path


def _revealed(values: Mapping[str, Any]) -> dict[str, Any]:
    """A replay needs the secrets themselves."""
    return {name: v.get_secret_value() if is_masked(v) else v for name, v in values.items()}


def _step(call: Call, task: Task) -> dict[str, Any]:
    result = task.result
    skipped = task.state is State.DONE and (result is None or result.skipped)
    step = {"name": task.name, "kind": task.kind, "skipped": skipped, "called": bool(call.callers)}
    step |= environment_of(call, task)
    if result and not skipped:
        step |= {"returncode": result.returncode, "cached": result.cached}
        step |= {"inputs": task.inputs.values, "outputs": values_of(result.outputs)}
        step |= {"command": task.traits.cab and command_line(task.argv, task.traits.cab.env)}
    return step


def environment_of(call: Call, task: Task) -> dict[str, Any]:
    """What a task runs in, and what names that for good."""
    found: dict[str, Any] = {
        "code_digest": _code_digest(task, call.overrides.values) if task.ref.func else None
    }
    if (tool := tool_of(call, task)) is None:
        return found
    name, program, _, _ = tool
    backend = call.run.backend(name)
    found |= {"backend": name, "tool": identify(call, task, tool)}
    if isinstance(backend, PairedBackend) and found["tool"]:
        job = job_for(call, task, [program])
        found |= backend.runtime.details(job)
        if found.get("containerized"):
            found |= {"image": job.image, "pin": (pin := backend.runtime.pin(job))}
            found["image_digest"] = pin and pin.rpartition("@")[2]
    return found


def _code_digest(task: Task, overrides: Any) -> str:
    """Of a function, with the helpers and constants that it uses."""
    return hash_of(as_at_first(code_of(task, overrides)))


def read_manifest(path: str) -> dict[str, Any]:
    """Raises ReplayError if it is none."""
    try:
        manifest: dict[str, Any] = json.loads(Path(path).read_bytes())
        is_newer = manifest["format"] > FORMAT
    except OSError as error:
        raise ReplayError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise ReplayError(f"{path} is not a run manifest; --provenance writes those") from None
    if is_newer:
        raise ReplayError(f"{path} was written by a newer shinobi; upgrade this one")
    return manifest


def pins_of(manifest: Mapping[str, Any], allow_unpinned: bool) -> dict[str, str]:
    """The image of each step, by its name."""
    contained = [step for step in manifest["steps"] if step.get("containerized")]
    if (loose := [step["name"] for step in contained if not step["pin"]]) and not allow_unpinned:
        raise ReplayError(
            f"the image of {shortlist(loose)} had no digest, so it may have changed;"
            " use --allow-unpinned to run it as it is now"
        )
    return {step["name"]: step["pin"] or step["image"] for step in contained}


def check_replay(call: Call, manifest: Mapping[str, Any], allow_unpinned: bool) -> None:
    """Raise ReplayError unless the plan is the manifest's, as far as can be told before it runs."""
    recorded = {step["name"]: step for step in manifest["steps"] if not step["called"]}
    tasks = call.session.plan.tasks()
    unexpanded = tuple(task.name.partition("[*]")[0] + "[" for task in tasks if task.ghost)
    names = {task.name for task in tasks if not task.ghost}
    if differing := sorted(n for n in names ^ recorded.keys() if not n.startswith(unexpanded)):
        raise ReplayError(
            f"the target's steps are not the manifest's: {shortlist(differing)} differ"
        )
    for task in (task for task in tasks if task.name in recorded):
        step, cab = recorded[task.name], task.traits.cab
        line = command_line(task.argv, cab.env) if cab and task.inputs.model else None
        if task.kind != step["kind"] or (line and step.get("command") and line != step["command"]):
            raise ReplayError(
                f"step {task.name!r} has changed: it was {step.get('command') or step['kind']}"
            )
        if not allow_unpinned:
            _check_environment(task.name, step, environment_of(call, task))


def _check_environment(name: str, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    parts = {"code_digest": "code", "venv_digest": "virtualenv", "image_digest": "image"}
    if not (then.get("containerized") or then.get("venv")):
        parts["tool"] = "program"
    for key, part in parts.items():
        if then.get(key) != now.get(key):
            raise ReplayError(
                f"the {part} of step {name!r} is not the one that ran, or can't be had;"
                " use --allow-unpinned to run it as it is now"
            )
