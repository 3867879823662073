"""The manual's references, as Markdown, from the code that is installed."""

import ast
import inspect
import json
import re
import textwrap
from functools import cached_property
from importlib import import_module
from pathlib import Path

import click
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from shinobi.cli.group import ninja
from shinobi.config import ENV_PREFIX
from shinobi.config.layers import with_plugin_sections
from shinobi.hooks import Hooks

PUBLIC = (Path(__file__).parent.parent / "tests/data/public-names.txt").read_text().split()


def plugin_api():
    """The names in each module that the tables of plugin-api.md list."""
    text, listed = Path(__file__).with_name("plugin-api.md").read_text(), {}
    for path, names in re.findall(r"(?m)^\| `(shinobi[\w.]*)` \|(.*?)\|", text):
        module = import_module(path)
        own = (n for n, v in vars(module).items() if inspect.getmodule(v) is module and n[0] != "_")
        found = set(re.findall(r"`(\w+)`", names))
        listed[path] = (
            found.union(getattr(module, "__all__", own)) if names.startswith(" all") else found
        )
    return listed


def public_names():
    """By module: those for recipes, and those for plugins."""
    modules = plugin_api()
    for module, _, name in (each.rpartition(".") for each in PUBLIC):
        modules.setdefault(module, set()).add(name)
    return modules


def commands(command=ninja, parent=None, name="ninja"):
    context = click.Context(command, parent, name, terminal_width=96)
    title = f"## `{context.command_path}`" if parent else "# Commands"
    yield f"{title}\n\n```text\n{command.get_help(context)}\n```\n"
    for inner in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, inner), context, inner)


def settings():
    yield "# Settings\n\n[Configuration](../configuration.md) says what they mean. The variable"
    yield f"for `a.b_c` is `{ENV_PREFIX}A__B_C`.\n"
    for name, field in with_plugin_sections().model_fields.items():
        yield from _section(name, field.annotation)


def _section(path, model):
    yield f"## `{path}`\n\n{_prose(model)}\n\n| setting | type | default | |\n|---|---|---|---|"
    inner = {n: f.annotation for n, f in model.model_fields.items() if _is(f.annotation, BaseModel)}
    for name, field in model.model_fields.items():
        if name not in inner:
            default = json.dumps(to_jsonable_python(field.get_default(call_default_factory=True)))
            kind = _type(field.annotation).replace("|", "\\|")
            yield f"| `{path}.{name}` | `{kind}` | `{default}` | {field.description or ''} |"
    yield ""
    for name, section in inner.items():
        yield from _section(f"{path}.{name}", section)


def hooks():
    yield f"# Hooks\n\n{_prose(Hooks)} [Plugins](../plugins.md) has an example of each.\n"
    for name, hook in vars(Hooks).items():
        if name.startswith("shinobi_"):
            yield f"## `{name}`\n\n```text\n{name}{_signature(hook)}\n```\n\n{_prose(hook)}\n"


def api():
    yield "# Python API\n"
    modules = public_names()
    for path, names in sorted(modules.items()):
        module, top = import_module(path), modules["shinobi"] if path != "shinobi" else ()
        yield f"## `{path}`\n\n{_prose(module)}\n"
        for name in sorted(names):
            yield f"### `{name}`\n"
            if name in top and getattr(module, name) is getattr(import_module("shinobi"), name):
                yield f"The same as [`shinobi.{name}`](#{name.lower()}).\n"
            else:
                yield from _entry(name, getattr(module, name))


def _entry(name, value):
    value = inspect.unwrap(value) if callable(value) and not isinstance(value, type) else value
    if inspect.isfunction(value):
        yield f"```text\n{name}{_signature(value)}\n```\n\n{_prose(value)}\n"
    elif isinstance(value, type):
        bases = ", ".join(base.__name__ for base in value.__bases__)
        fields = "".join(f"\n    {line}" for line in _fields(value))
        yield f"```text\nclass {name}({bases}){fields}\n```\n\n{_prose(value)}\n"
        yield from _members(value)
    else:
        yield f"```text\n{_type(value)}\n```\n"


def _fields(cls):
    """As the source has them, with those that it inherits."""
    lines = {}
    for base in (base for base in reversed(cls.__mro__) if base.__module__.startswith("shinobi")):
        if "[" not in base.__name__:
            for node in _source(base).body:
                if isinstance(node, ast.AnnAssign | ast.Assign):
                    line = ast.unparse(node)
                    lines[re.match(r"\W?\w+", line)[0]] = line
    yield from (line for name, line in lines.items() if not name.startswith(("_", "model_")))
    if not lines and inspect.isfunction(cls.__init__) and not _is(cls, BaseModel):
        yield f"__init__{_signature(cls.__init__)}"


def _members(cls):
    for name in (name for name in dir(cls) if not name.startswith(("_", "model_", "test_"))):
        member = inspect.getattr_static(cls, name)
        is_value = isinstance(member, property | cached_property)
        held = (getattr(member, part, None) for part in ("fget", "func", "__func__"))
        function = next(filter(None, held), member)
        if inspect.isfunction(function) and function.__module__.startswith("shinobi"):
            summary = " ".join((inspect.getdoc(function) or "").split())
            yield f"- `{name}{'' if is_value else _signature(function)}` {summary}"
    yield ""


def _is(value, base):
    return inspect.isclass(value) and not hasattr(value, "__origin__") and issubclass(value, base)


def _prose(value):
    return inspect.cleandoc(value.__doc__ or "")


def _type(annotation):
    text = re.sub(r" at 0x\w+", "", inspect.formatannotation(annotation))
    return re.sub(r"\b(?:shinobi\w*|typing|pathlib|pydantic|collections)(?:\.[a-z_]+)*\.", "", text)


def _signature(function):
    node = _source(function)
    arguments = re.sub(r"^(self|cls)\b(, /)?(, )?", "", ast.unparse(node.args))
    return f"({arguments})" + (f" -> {ast.unparse(node.returns)}" if node.returns else "")


def _source(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


PAGES = {"commands": commands, "settings": settings, "hooks": hooks, "api": api}
