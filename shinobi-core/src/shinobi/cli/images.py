"""`ninja pull` and `ninja shell`."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence

import click

from shinobi.backends import Exit, Job, PairedBackend
from shinobi.cli.group import settings_from
from shinobi.cli.run import overrides_from, parse_target
from shinobi.cli.targets import load_target
from shinobi.engine import api
from shinobi.engine.functions import call_text
from shinobi.engine.jobs import job_for, with_mounts
from shinobi.engine.run import Run
from shinobi.exceptions import BackendError, ParameterError, unknown
from shinobi.plan import Plan, Task
from shinobi.policies import command_line
from shinobi.rerun.choices import Choices
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import scope_of

_SHELL = "if command -v bash >/dev/null; then exec bash --norc; else exec sh; fi"


@click.command()
@click.argument("target")
@click.option("--backend", metavar="NAME", help="The backend of steps that name none.")
@click.pass_context
def pull(ctx: click.Context, target: str, backend: str | None) -> None:
    """Fetch every image that TARGET needs, so that it can run offline."""
    run = Run(settings_from(ctx.obj | ({"backend": backend} if backend else {})))
    images, seen = run.settings.backend.images, set()
    images.pull = "newer"
    root = scope_of(load_target(target))
    for name, scope, chosen in _steps("", root, run.settings.backend.default):
        runtime = getattr(run.backend(run.variants_of(chosen)[0]), "runtime", None)
        image = images.chosen(name, scope.name, scope.image)
        if (
            runtime
            and image
            and "images" in runtime.capabilities
            and (runtime.name, image) not in seen
        ):
            seen.add((runtime.name, image))
            identity = runtime.identify(Job.of(scope, [])._replace(image=image))
            click.echo(f"{image} is ready for {runtime.name}: {identity}")
    if not seen:
        click.echo(f"No step of {root.name} runs in an image. Choose an engine with --backend.")


def _steps(name: str, scope: Scope, backend: str) -> Iterator[tuple[str, Scope, str]]:
    backend = scope.backend or backend
    if not isinstance(scope, Recipe):
        yield name or scope.name, scope, backend
        return
    for ref in scope.steps:
        yield from _steps(f"{name}.{ref.name}".lstrip("."), ref.step, backend)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("target")
@click.argument("step")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[INPUTS AND OPTIONS]")
@click.pass_context
def shell(ctx: click.Context, target: str, step: str, arguments: Sequence[str]) -> None:
    """Open a shell where STEP would run, with its mounts. $STEP_COMMAND is its command line.

    What you change there is an edit by hand: shinobi doesn't undo it.
    """
    loaded, inputs, options = parse_target(ctx, target, arguments)
    make_plan = api.planner(loaded, inputs, overrides_from(options))
    call = api.prepare(plan := make_plan(), settings_from(options), Choices(resume=True), dry=True)
    call.run.may_fetch = True
    task = _task(plan, step)
    if task.inputs.model is None:
        # Values that earlier steps gave may be on record.
        from shinobi.engine.rehearsal import rehearse

        call.session.claim()
        task = _task(rehearse(make_plan, call)[0], step)
    backend = call.backend_of(task)
    if not (isinstance(backend, PairedBackend) and backend.launcher.local):
        raise BackendError(f"the backend {call.backend_name(task)!r} has no shell to offer")
    line = command_line(task.argv, {}) if task.traits.cab else call_text(task)
    job = job_for(call, task, ["sh", "-c", _SHELL])
    job = job._replace(env={**job.env, "STEP_COMMAND": line}, interactive=True)
    if "images" in backend.runtime.capabilities:
        job = with_mounts(job, task, task.inputs.values)
    click.echo(
        f'The command line of {task.name}, which eval "$STEP_COMMAND" runs:\n{line}', err=True
    )
    ctx.exit(_attend(backend, job))


def _task(plan: Plan, step: str) -> Task:
    tasks = {task.name: task for task in plan.tasks()}
    if step not in tasks:
        raise ParameterError(unknown("step", step, tasks))
    return tasks[step]


def _attend(backend: PairedBackend, job: Job) -> int:
    ended = None
    # Ctrl-C is for the shell.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        wrapped = backend.runtime.wrap(job)
        ended = Exit(
            subprocess.call(wrapped.argv, cwd=wrapped.cwd, env={**os.environ, **wrapped.env})
        )
        return ended.returncode
    finally:
        backend.runtime.cleanup(job, ended)
