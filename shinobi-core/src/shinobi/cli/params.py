"""`ninja params`."""

import math
import shlex
import sys
import textwrap
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import click
import yaml
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from shinobi.cli.options import constants_of, dynamic_names, scattered, settable_inputs, type_name
from shinobi.cli.targets import load_target
from shinobi.exceptions import ParameterError
from shinobi.schema.params import NO_META
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import StepRef, scope_of


@click.command()
@click.argument("target")
@click.option("--output", "-o", metavar="FILE", help="A new file, in place of standard output.")
def params(target: str, output: str | None) -> None:
    """Write a template of TARGET's inputs, for `ninja run TARGET --params FILE`."""
    with redirect_stdout(sys.stderr):
        loaded = load_target(target)
    usage = shlex.join(["ninja", "run", target, "--params", output or "FILE"])
    text = "\n\n".join(_paragraphs(loaded, usage))
    if output is None:
        click.echo(text)
        return
    try:
        with open(output, "x", encoding="utf-8") as file:
            print(text, file=file)
    except FileExistsError:
        raise ParameterError(f"{output} is there already; choose another name") from None
    click.echo(f"Fill in {output}, then: {usage}")


def _paragraphs(target: Scope | StepRef, usage: str) -> Iterator[str]:
    scope, constants, lists = scope_of(target), constants_of(target), scattered(target)
    summary = (scope.info or "").strip().partition("\n\n")[0]
    yield "\n".join(
        [
            _comment(f"{target.name}: {summary}" if summary else target.name),
            _comment(usage, width=sys.maxsize),
            _comment("To change a default, remove the # before its name."),
        ]
    )
    fields = settable_inputs(scope)
    required = [name for name in fields if fields[name].is_required() and name not in constants]
    for name in sorted(fields, key=lambda name: name not in required):
        field = fields[name]
        kind = type_name(field.annotation).replace("...", " list") + " list" * (name in lists)
        info = scope.field_meta.get(name, NO_META).info or field.description or ""
        if name in required:
            yield f"{_comment(f'{info} ({kind}, required)')}\n{_yaml(name)}:"
        else:
            line = f"{_yaml(name)}: {_yaml(constants.get(name, _default(field)))}"
            yield f"{_comment(f'{info} ({kind})')}\n{textwrap.indent(line, '#', bool)}"
    for option, info in dynamic_names(scope):
        yield f"{_comment(f'{info} (for any NAME)')}\n#{option.removeprefix('--')}:"
    if isinstance(scope, Recipe) and "set" not in fields:
        yield f"{_comment('Constants of steps, as with --set.')}\n#set:\n#  STEP.PARAM: VALUE"


def _default(field: FieldInfo) -> Any:
    if field.is_required() or field.default_factory_takes_validated_data:
        return None
    return field.get_default(call_default_factory=True)


def _comment(text: str, width: int = 98) -> str:
    # YAML refuses control characters even here, and takes some others for the end of a line.
    printable = "".join(each if each.isprintable() else " " for each in text).strip()
    return "\n".join(
        f"# {line}" for line in textwrap.wrap(printable, width, break_on_hyphens=False)
    )


def _yaml(value: Any) -> str:
    plain = to_jsonable_python(value, fallback=str)
    options: Any = {"default_flow_style": True, "width": math.inf, "allow_unicode": True}
    text: str = yaml.safe_dump([plain], sort_keys=False, **options)
    return text.strip()[1:-1]
