"""`ninja doctor`."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import click

from shinobi import __version__
from shinobi.backends import Launcher, PairedBackend, registered_backend_classes
from shinobi.cli.group import GLOBAL_OPTIONS, settings_from
from shinobi.cli.outline import outline
from shinobi.cli.run import INPUT_OPTIONS, overrides_from, parse_target
from shinobi.config import Settings, default_file
from shinobi.engine.api import prepare
from shinobi.engine.jobs import identify, tool_of
from shinobi.engine.preflight import check_given_paths
from shinobi.engine.run import Call, Run
from shinobi.exceptions import PluginError, ShinobiError, shortlist
from shinobi.plan import Mode, Plan, Task
from shinobi.plugins import faults
from shinobi.rerun.choices import Choices
from shinobi.resources import format_size
from shinobi.store.fingerprints import listing, size_of
from shinobi.store.snapshots import reflink_file

_PATIENCE = 20
_LITTLE_SPACE = 1 << 30
_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "problem": "red"}


class Finding(NamedTuple):
    """Only a "problem" would stop a run."""

    level: str
    subject: str
    text: str


@click.command(
    params=[*INPUT_OPTIONS, *GLOBAL_OPTIONS[:2]],
    context_settings={"allow_interspersed_args": False},
)
@click.argument("target", required=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[INPUTS AND OPTIONS]")
@click.pass_context
def doctor(ctx: click.Context, /, target: str | None, arguments: Sequence[str], **_: Any) -> None:
    """Check this machine and, with TARGET, the tools and images that it needs.

    No input is required. Those that you give are checked too, with the room for their snapshots.
    Nothing is downloaded or run. The exit code is 1 if there is a problem.
    """
    problems = 0
    for level, subject, text in chain(_installation(), _work(ctx, target, arguments)):
        problems += level == "problem"
        lines = textwrap.indent(f"{subject}: {text}", " " * 9).lstrip()
        click.echo(f"{click.style(f'{level:8}', fg=_COLOURS[level])} {lines}")
    click.echo(f"\n{problems or 'No'} problem{'s' * (problems != 1)} found.")
    ctx.exit(bool(problems))


def _installation() -> Iterator[Finding]:
    yield Finding("ok", "shinobi", f"{__version__}, under {sys.executable}")
    yield _command_on_path()
    yield from (Finding("problem", "plugins", fault) for fault in faults())


def _command_on_path() -> Finding:
    instead = f"use the command shinobi or {sys.executable} -m shinobi, which do the same"
    if (path := shutil.which("ninja")) is None:
        return Finding("warning", "ninja", f"not on PATH; activate the virtualenv, or {instead}")
    try:
        done = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE
        )
        if done.stdout.strip() == __version__.encode():
            return Finding("ok", "ninja", path)
    except (OSError, subprocess.TimeoutExpired):
        pass
    text = f"{path} is not this shinobi, and may be the build tool; put ours first on PATH, or"
    return Finding("warning", "ninja", f"{text} {instead}")


def _work(ctx: click.Context, target: str | None, arguments: Sequence[str]) -> Iterator[Finding]:
    options = ctx.obj | {name: value for name, value in ctx.params.items() if value is not None}
    plan = None
    inputs: dict[str, Any] = {}
    try:
        if target:
            loaded, inputs, options = parse_target(ctx, target, arguments, ctx.command.params)
            plan = outline(loaded, inputs, overrides_from(options))
            yield Finding("ok", "target", f"{target} is wired correctly")
    except ShinobiError as error:
        yield Finding("problem", "target", str(error))
    try:
        settings = settings_from(options)
        yield Finding("ok", "settings", str(options["config"] or default_file() or "no file"))
    except ShinobiError as error:
        yield Finding("problem", "settings", str(error))
        settings = Settings.model_construct()
    yield _directory("this directory", os.getcwd(), settings)
    call = prepare(plan, settings, Choices(), dry=True) if plan else None
    used = {call.backend_name(task) for task in plan.tasks()} if call and plan else set()
    broken = set()
    for name, finding in _backends(call.run if call else Run(settings), used):
        broken |= {name} if finding.level == "problem" else set()
        yield finding
    if call and plan:
        tasks = [task for task in plan.tasks() if call.backend_name(task) not in broken]
        yield from chain(
            _tools(call, tasks), _resources(call, tasks), _data(plan, inputs, settings)
        )


def _backends(run: Run, used: set[str]) -> Iterator[tuple[str, Finding]]:
    """Those in use, and the rest of this machine's. A cluster that isn't in use is left alone."""
    used = used or {run.settings.backend.default}
    here = []
    # A faulty plugin has had its finding.
    with suppress(PluginError):
        pairs = (each for each in registered_backend_classes() if issubclass(each, PairedBackend))
        here = [each.name for each in pairs if each.launcher_class.local]
    asked = {name: _in_thread(_check, run, name) for name in sorted(used) + sorted({*here} - used)}
    for name, answer in asked.items():
        try:
            level, text = "ok", answer.result(_PATIENCE) or "ready"
        except TimeoutError:
            level, text = "problem", f"no answer in {_PATIENCE} s; see if its service is running"
        except Exception as error:
            level, text = "problem", str(error)
        level = "note" if level == "problem" and name not in used else level
        yield name, Finding(level, f"backend {name}{' (not in use)' * (name not in used)}", text)


def _check(run: Run, name: str) -> str:
    backend = run.backend(name)
    if not isinstance(backend, PairedBackend):
        return str(backend.check())
    # A cluster's runtime is on its nodes, where we can't ask.
    parts = (backend.launcher, backend.runtime) if backend.launcher.local else (backend.launcher,)
    return ", ".join(filter(None, (part.check() for part in parts)))


def _in_thread(function: Callable[..., str], *arguments: Any) -> Future[str]:
    """Not in a pool, which would wait at exit for an engine that never answers."""
    future: Future[str] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def _tools(call: Call, tasks: list[Task]) -> Iterator[Finding]:
    users: dict[Any, list[Task]] = {}
    for task in tasks:
        try:
            key: Any = tool_of(call, task)
        except ShinobiError as error:
            key = str(error)
        users.setdefault(key, []).append(task)
    for tool, own in users.items():
        steps = f"needed by {shortlist((task.name for task in own), 3)}"
        if isinstance(tool, str):
            yield Finding("problem", "tool", f"{tool} ({steps})")
        elif tool:
            level, text = _tool(call, own[0], tool)
            yield Finding(level, f"tool {tool[1]}", text if level == "ok" else f"{text} ({steps})")


def _tool(call: Call, task: Task, tool: Sequence[Any]) -> tuple[str, str]:
    name, program, image, _ = tool
    backend = call.run.backend(name)
    try:
        identify(call, task, tool, strict=True)
    except ShinobiError as error:
        # An earlier step may make a program that is named by its path.
        return "warning" if os.sep in program else "problem", str(error)
    capabilities = backend.runtime.capabilities if isinstance(backend, PairedBackend) else ()
    if not (isinstance(backend, PairedBackend) and backend.launcher.local):
        return "note", f"it runs under {name}, and only a job there can tell if it starts"
    if "images" in capabilities:
        return "ok", f"{name} has its image, {image}"
    return "ok", f"found by {name}" if capabilities else shutil.which(program) or "found"


def _resources(call: Call, tasks: list[Task]) -> Iterator[Finding]:
    total, wanting = call.run.budget.total, {}
    for task in tasks:
        launcher: Launcher | None = getattr(call.backend_of(task), "launcher", None)
        if task.resources and launcher and launcher.local:
            demand = task.resources.resolved_against(total)
            if any(v is not None and (getattr(demand, k) or 0) > v for k, v in vars(total).items()):
                wanting[task.name] = demand
    if wanting:
        text = (
            f"more is declared by {shortlist(wanting)} than there is here ({total.describe()});"
            " declare less, or use a larger machine"
        )
        yield Finding("warning", "resources", text)


def _data(plan: Plan, inputs: dict[str, Any], settings: Settings) -> Iterator[Finding]:
    try:
        check_given_paths(plan, inputs)
    except ShinobiError as error:
        yield Finding("problem", "inputs", str(error))
    changed = {
        access.path: access.shown
        for task in plan.tasks()
        for access in task.accesses
        if access.mode is not Mode.CREATE and access.writes() and os.path.exists(access.path)
    }
    for path, shown in changed.items():
        yield _directory(
            f"dataset {shown}", os.path.dirname(path), settings, size_of(listing(path))
        )


def _directory(subject: str, path: str, settings: Settings, size: int | None = None) -> Finding:
    """Whether records, and a snapshot of `size` bytes, can be kept in it."""
    snapshots, free = settings.cache.snapshots, shutil.disk_usage(path).free
    try:
        clones = _has_reflinks(path) and snapshots.mode != "copy"
    except OSError as error:
        remedy = "make room" if not free else "use a directory that you can write"
        text = f"can't write in {path}: {error.strerror}. No record or snapshot is kept; {remedy}"
        return Finding("warning", subject, text)
    facts = "" if size is None else f"{format_size(size)}, with "
    facts += f"{format_size(free)} free"
    if snapshots.mode == "off":
        facts += ". Snapshots are off, so a failed step can't be undone; set cache.snapshots.mode"
        return Finding("warning", subject, f"{facts} to auto")
    if size and not clones and size > free * snapshots.free_share:
        remedy = "make room, raise cache.snapshots.free_share, or move it to XFS or Btrfs"
        return Finding("warning", subject, f"{facts}: too little for a whole snapshot; {remedy}")
    facts += "; snapshots are reflinks" if clones else "; no reflinks, so snapshots are copies"
    if size is None and free < _LITTLE_SPACE:
        return Finding("warning", subject, f"{facts}. That is little; see ninja clean --help")
    return Finding("ok", subject, facts)


def _has_reflinks(path: str) -> bool:
    with tempfile.TemporaryFile(dir=path) as source, tempfile.TemporaryFile(dir=path) as clone:
        source.write(bytes(1 << 13))
        source.flush()
        return reflink_file(source, clone)
