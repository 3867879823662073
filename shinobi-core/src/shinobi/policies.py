"""Turning a cab and its inputs into a command line."""

import shlex
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from shinobi.exceptions import ParameterError, UnsupportedFlavourError
from shinobi.schema.annotations import COLLECTIONS
from shinobi.schema.params import NO_META, ParamMeta, Policies
from shinobi.schema.scope import Cab
from shinobi.schema.templates import is_known, path_text, render
from shinobi.schema.validation import completed
from shinobi.secrets import is_masked, is_secret


def build_argv(cab: Cab, resolved: Mapping[str, Any]) -> list[str]:
    """The command, head positionals, options and positionals, each in declaration order.

    An input that is None is left out. Dynamically named inputs follow the declared ones.
    """
    if cab.flavour != "binary":
        raise UnsupportedFlavourError(
            f"cab {cab.name!r} has the flavour {cab.flavour!r}; only a 'binary' cab has a"
            " command line"
        )
    values = completed(cab, resolved)
    head = [*_command(cab.command), *cab.args]
    if cab.resolver:
        head = [cab.resolver.fill(word, values) for word in head]
    options, tail = list[str](), list[str]()
    for name, meta, policies in passed_parameters(cab, values):
        if (value := values.get(name)) is None:
            continue
        try:
            value = _formatted(policies, value, values)
            if meta.positional_head or meta.positional:
                (head if meta.positional_head else tail).extend(_tokens(policies, meta, value))
            else:
                options += _option(policies, meta, cab.param_name(name), value)
        except ValueError as error:
            raise ParameterError(f"{name}: {error}") from None
    return head + options + tail


def passed_parameters(
    cab: Cab, values: Mapping[str, Any]
) -> Iterator[tuple[str, ParamMeta, Policies]]:
    """The inputs that are meant for the tool, in order, whether or not they have a value."""
    fields = cab.inputs_model.__pydantic_fields__
    metas = {name: cab.field_meta.get(name, NO_META) for name in fields}
    metas |= {n: meta for n in values if n not in fields and (meta := cab.match_pattern(n))}
    for name, meta in metas.items():
        if not (policies := meta.policies or cab.policies).skip:
            yield name, meta, policies


def _formatted(policies: Policies, value: Any, values: Mapping[str, Any]) -> Any:
    """`value` after `split` and the templates. A list stays a list."""
    if policies.split and isinstance(value, str):
        value = value.split(policies.split)
    if isinstance(value, set | frozenset):
        value = sorted(value, key=lambda item: _text(policies, item))
    is_list = isinstance(value, COLLECTIONS)
    templates = policies.format_list if is_list else policies.format_list_scalar
    if not (templates or policies.format) or isinstance(value, bool) or not is_known(value):
        return value
    items = list(value) if is_list else [value]
    if templates:
        return [str(render(template, values, items)) for template in templates]
    texts = [str(render(policies.format or "", values, [item])) for item in items]
    return texts if is_list else texts[0]


@lru_cache(maxsize=1024)
def _command(command: str) -> tuple[str, ...]:
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        raise ParameterError(f"the command {command!r} is empty or has an open quote") from None
    return program, *arguments


def _option(policies: Policies, meta: ParamMeta, name: str, value: Any) -> list[str]:
    flag = policies.arg_name(name)
    if isinstance(value, bool) and not policies.key_value:
        explicit = policies.explicit_true if value else policies.explicit_false
        if not explicit:
            return [flag] if value else []
    tokens = _tokens(policies, meta, value)
    if isinstance(value, COLLECTIONS) and _list_style(policies, meta) == "list":
        return [flag, *tokens] if tokens or policies.explicit_empty else []
    if policies.key_value:
        return [f"{flag}={token}" for token in tokens]
    return [word for token in tokens for word in (flag, token)]


def _list_style(policies: Policies, meta: ParamMeta) -> str:
    """ "list" for a word per item, "repeat" for an option per item, "[]", or a separator."""
    if meta.repeat_as_tokens:
        return "list"
    if policies.repeat_list and not policies.key_value and not policies.repeat:
        return "repeat"
    return policies.repeat or policies.list_sep


def _tokens(policies: Policies, meta: ParamMeta, value: Any) -> list[str]:
    if not isinstance(value, COLLECTIONS):
        return [_text(policies, value)]
    style = _list_style(policies, meta)
    items = [_text(policies, item) for item in value]
    if style in ("list", "repeat"):
        return items
    separator = "," if style == "[]" else style
    for item, text in () if policies.allow_separator else zip(value, items, strict=True):
        if separator and separator in text and not isinstance(item, COLLECTIONS):
            raise ValueError(
                f"the item {text!r} holds {separator!r}, so the tool would read it as several;"
                " split it, or give the cab another list_sep or repeat_as_tokens"
            )
    joined = separator.join(items)
    return [f"[{joined}]" if style == "[]" else joined]


def _text(policies: Policies, value: Any) -> str:
    if isinstance(value, bool):
        return policies.true_token if value else policies.false_token
    if isinstance(value, COLLECTIONS):
        return f"[{','.join(_text(policies, item) for item in value)}]"
    if isinstance(value, Enum):
        value = value.value
    text = path_text(value) if isinstance(value, PurePath) else str(value)
    if is_masked(value):
        raise ValueError("a command line is public; give the tool a secret in your environment")
    if "\0" in text:
        raise ValueError("a command line can't hold a NUL character")
    return text


def command_line(argv: list[str], env: Mapping[str, str]) -> str:
    """The line that does the same when pasted into a shell, which must supply any secret."""
    settings = "".join(
        f'{name}="${name}" ' if is_secret(name) else f"{name}={shlex.quote(value)} "
        for name, value in env.items()
    )
    return settings + shlex.join(argv)
