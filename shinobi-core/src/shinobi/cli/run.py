"""`ninja run`."""

import gc
import os
from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from shinobi.cli.group import GLOBAL_OPTIONS, HELP, settings_from
from shinobi.exceptions import CabRunError, unknown
from shinobi.store import REMOTE_RUN

if TYPE_CHECKING:
    from shinobi.schema.scope import Scope
    from shinobi.schema.stepref import StepRef


def _steps_option(names: list[str], text: str) -> click.Option:
    return click.Option(names, multiple=True, metavar="STEP", help=text)


INPUT_OPTIONS = [
    click.Option(
        ["--params"],
        multiple=True,
        metavar="FILE",
        help="Take inputs from a YAML file; options beat it. `ninja params` writes one.",
    ),
    click.Option(
        ["--set"],
        multiple=True,
        metavar="STEP.PARAM=VALUE",
        help="Override a step's parameter. STEP may hold * and ?. Repeatable.",
    ),
]
RUN_OPTIONS = [
    click.Option(["--dryrun", "--dry-run"], is_flag=True, help="Show what would run, and stop."),
    click.Option(["--quiet", "-q"], is_flag=True, help="Keep the tools' output to their logs."),
    *INPUT_OPTIONS,
    click.Option(
        ["--max-workers", "-j"], type=click.IntRange(1), metavar="N", help="Steps to run at once."
    ),
    click.Option(
        ["--keep-going", "-k"], is_flag=True, help="After a failure, run what doesn't depend on it."
    ),
    click.Option(["--cache/--no-cache"], default=None, help="Reuse steps that haven't changed."),
    click.Option(["--cache-dir"], metavar="DIR", help="Where their records are kept."),
    click.Option(
        ["--resume"], is_flag=True, help="Go on after any run, reusing what still stands."
    ),
    click.Option(["--restart"], is_flag=True, help="Put changed data back, and run every step."),
    click.Option(["--adopt"], is_flag=True, help="Resume, taking edits by others as they are."),
    _steps_option(["--from", "from_step"], "Run this step and all after it."),
    _steps_option(["--until"], "Stop after this step."),
    _steps_option(["--only"], "Run this step, and no other."),
    _steps_option(["--force"], "Run this step even if it hasn't changed."),
    _steps_option(
        ["--overwrite", "--overwrite-step", "overwrite_steps"],
        "Let this step replace a dataset that it creates.",
    ),
    click.Option(["--sandbox/--no-sandbox"], default=None, help="Give each cab its own directory."),
    click.Option(
        ["--provenance/--no-provenance"], default=None, help="Write a manifest for ninja replay."
    ),
    click.Option(["--remote"], metavar="HOST:DIR", help="Run there, over ssh, and detach."),
    click.Option(
        ["--include"], multiple=True, metavar="PATH", help="With --remote, send this too."
    ),
    click.Option(
        ["--venv"],
        type=click.Choice(["use", "sync", "off"]),
        default="use",
        help="With --remote: the host's own virtualenv if it has one, one that we build, or none.",
    ),
    click.Option(
        ["--venv-package"], multiple=True, metavar="NAME", help="Add this to the one that we build."
    ),
    *GLOBAL_OPTIONS,
]


@click.command(params=list(RUN_OPTIONS), context_settings={"allow_interspersed_args": False})
@click.argument("target")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[INPUTS AND OPTIONS]")
@click.pass_context
def run(ctx: click.Context, /, target: str, arguments: Sequence[str], **_: Any) -> None:
    """Run TARGET, which is FILE.py:NAME or package.module:NAME.

    `ninja run TARGET --help` lists its inputs. The options below may follow TARGET too, except
    where it has an input of the same name.
    """
    may_be_remote = ctx.params["remote"] or any(word.startswith("--remote") for word in arguments)
    if not may_be_remote or REMOTE_RUN in os.environ:
        return _run(target, *parse_target(ctx, target, arguments))
    from shinobi.cli.remote import send
    from shinobi.detached.sources import Sources

    with (sources := Sources()).noting():
        loaded, inputs, options = parse_target(ctx, target, arguments)
    if options["remote"]:
        return send(target, loaded.name, sources, options)
    return _run(target, loaded, inputs, options)


def parse_target(
    ctx: click.Context, target: str, arguments: Sequence[str], ours: Sequence[click.Parameter] = ()
) -> "tuple[Scope | StepRef, dict[str, Any], dict[str, Any]]":
    """The target, its inputs, and our options from wherever they were given.

    `ours` are the options that may follow the target, if not those of `ninja run`.
    """
    from shinobi.cli.targets import load_target

    loaded = load_target(target)
    command = TargetCommand(loaded, arguments, ours)
    with command.make_context(f"ninja {ctx.info_name} {target}", list(arguments)) as after:
        inputs = {
            option.field: option.value(value)
            for option in command.inputs
            if (value := after.params[option.name or ""]) not in (None, ())
        }
        options = ctx.params | _given(ctx.obj) | _typed(ctx) | _typed(after)
        for name in ("set", "params"):
            options[name] = (*ctx.params.get(name, ()), *after.params.get(name, ()))
    if options["params"]:
        from shinobi.cli.param_files import ParamFiles

        files = ParamFiles(loaded, options["params"])
        inputs, options["set_in_files"] = files.under(inputs), files.overrides
    return loaded, inputs, options


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _typed(ctx: click.Context) -> dict[str, Any]:
    source = ctx.get_parameter_source
    return {n: v for n, v in ctx.params.items() if source(n) is ParameterSource.COMMANDLINE}


def overrides_from(options: dict[str, Any]) -> dict[str, Any]:
    """Those of `--set`, on top of those under `set:` in the files of `--params`."""
    overrides = dict(options.get("set_in_files", ()))
    for assignment in options["set"]:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise click.UsageError(f"--set {assignment} has no value; write STEP.PARAM=VALUE")
        # The later of two that apply to a step wins, so this one must move to the end.
        overrides.pop(key, None)
        overrides[key] = value
    return overrides


def _run(
    origin: str, target: "Scope | StepRef", inputs: dict[str, Any], options: dict[str, Any]
) -> None:
    settings, overrides = settings_from(options), overrides_from(options)
    if options["quiet"]:
        settings.log.stream = False
    from shinobi.engine import api
    from shinobi.rerun.choices import Choices

    choices = {name: options[name] for name in Choices._fields}
    if options["dryrun"]:
        from shinobi.cli.dryrun import describe

        click.echo(describe(api.planner(target, inputs, overrides), settings, Choices(**choices)))
        return
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    result = api.run(
        target,
        inputs,
        config=settings,
        overrides=overrides,
        max_workers=options["max_workers"],
        keep_going=options["keep_going"],
        provenance=options["provenance"],
        narrate=True,
        origin=origin,
        **choices,
    )
    if not result.success:
        raise CabRunError(result.failure_report)


class TargetCommand(click.Command):
    """Parses what follows the target: its inputs, and those of our options that it leaves free."""

    def __init__(
        self,
        target: "Scope | StepRef",
        arguments: Sequence[str],
        offered: Sequence[click.Parameter] = (),
    ) -> None:
        from shinobi.cli.options import input_options
        from shinobi.schema.stepref import scope_of

        self.scope = scope_of(target)
        self.inputs = input_options(target, arguments)
        taken = {name for option in self.inputs for name in (*option.opts, *option.secondary_opts)}
        ours = [copy(each) for each in offered or RUN_OPTIONS if isinstance(each, click.Option)]
        for option in ours:
            option.opts = [name for name in option.opts if name not in taken]
            option.secondary_opts = [name for name in option.secondary_opts if name not in taken]
        super().__init__(
            target.name,
            params=[*self.inputs, *(option for option in ours if option.opts)],
            help=self.scope.info,
            context_settings=HELP,
            options_metavar="[INPUTS AND OPTIONS]",
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            typed = error.option_name
            names = [name for param in self.params for name in (*param.opts, *param.secondary_opts)]
            dynamic = [f"--{name}" for name in self.scope.input_names(typed.lstrip("-"))]
            also = dynamic[len(self.scope.inputs_model.model_fields) :]
            raise click.UsageError(unknown("option", typed, names, also=also), ctx) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from shinobi.cli.options import dynamic_names

        rows = {param: param.get_help_record(ctx) for param in self.get_params(ctx)}
        inputs = [row for param in self.inputs if (row := rows.pop(param))]
        sections: dict[str, list[Any]] = {
            "Inputs": inputs + dynamic_names(self.scope),
            "Options": [*rows.values()],
        }
        for title, listed in sections.items():
            if listed:
                with formatter.section(title):
                    formatter.write_dl([row for row in listed if row])
