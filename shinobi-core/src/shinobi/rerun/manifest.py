"""All that a task's result depends on, apart from the content of its paths."""

import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from xxhash import xxh3_128_hexdigest

from shinobi.cache import brief_hash
from shinobi.plan import Task
from shinobi.schema.templates import is_known

#: Sections of named texts. In a rehearsal, None stands for what isn't known yet.
Manifest = dict[str, dict[str, str | None]]
_SHOWN = 100
# For module state that steps have changed, such as a counter: what it was at first.
_at_first: dict[tuple[str, str], str] = {}


def hash_of(value: Any) -> str:
    """Of plain data."""
    return xxh3_128_hexdigest(repr(value).encode(errors="backslashreplace"))


def inputs_of(task: Task) -> dict[str, str | None]:
    """Each input that is set, as text that can be shown and that differs when the value does."""
    texts: dict[str, str | None] = {}
    for name, value in task.inputs.values.items():
        if value is not None:
            text = _text(value) if is_known(value) else None
            is_long = text and len(text) > _SHOWN
            texts[name] = f"{(text or '')[:_SHOWN]}...#{brief_hash(text)}" if is_long else text
    return texts


def _text(value: Any) -> str:
    if type(value) in (str, int, float, bool, type(None)):
        return repr(value)
    if isinstance(value, PurePath):
        return str(value)
    if type(value) in (list, tuple):
        return f"[{', '.join(map(_text, value))}]"
    from shinobi.cache.code import OpaqueError, value_digest

    try:
        return f"{type(value).__name__} #{value_digest(value)}"
    except OpaqueError:
        # It can't be compared, so it is never the same.
        return f"{type(value).__name__} #{os.urandom(8).hex()}"


def definition_of(task: Task, tool: str | None, has_tool: bool) -> dict[str, str | None]:
    """A cab's tool, its command line and what it makes of the result."""
    cab, is_certain = task.traits.cab, task.inputs.model is not None
    if cab is None:
        return {"its environment": tool and brief_hash(tool)} if has_tool else {}
    return {
        "its tool": tool and brief_hash(tool),
        "its command line": brief_hash(task.argv, cab.env) if is_certain else None,
        "what it declares of its outputs": (
            brief_hash(_in_order(task.declared), task.traits.signature) if is_certain else None
        ),
    }


def _in_order(values: Mapping[str, Any]) -> dict[str, Any]:
    """A set has another order in each process."""
    return {n: sorted(v, key=repr) if type(v) in (set, frozenset) else v for n, v in values.items()}


def code_of(task: Task, extra: Any) -> dict[str, str]:
    """A function's code, helpers and constants, and any scope that it is in charge of."""
    if task.ref.func is None:
        return {}
    from shinobi.cache.code import code_digests

    if task.traits.driven:
        return code_digests(task.ref.func, (task.scope, extra))
    return code_digests(vars(task.ref.func)["__wrapped__"], task.scope.outputs_model)


def as_at_first(code: Mapping[str, str]) -> dict[str, str | None]:
    """`code`, without the changes that steps themselves have made in this process."""
    return {name: _at_first.get((name, digest), digest) for name, digest in code.items()}


def note_state(before: Mapping[str, str], after: Mapping[str, str]) -> None:
    """What a function changes by running is its state, and no reason to run it again."""
    for name, first in as_at_first(before).items():
        if first and after.get(name, before[name]) != before[name]:
            _at_first[name, after[name]] = first


def differences(old: Manifest, new: Manifest) -> Iterator[str]:
    """Why a result for `old` won't do for `new`, the user's own changes first."""
    vague = []
    for section in new:
        before, after = old.get(section, {}), new[section]
        for name in {**after, **before}:
            if name in after and after[name] is None:
                vague += [_VAGUE[section].format(name)] if section in _VAGUE else []
            elif before.get(name) != after.get(name):
                if section == "inputs":
                    yield f"{name}: {_change(before.get(name), after.get(name))}"
                elif name != "its command line" or old.get("inputs") == new["inputs"]:
                    yield _CHANGED[section].format(name)
    yield from reversed(vague)


_CHANGED = {"definition": "{} changed", "code": "{} changed", "after": "step {!r} changed"}
_VAGUE = {"inputs": "{} is not known yet", "after": "step {!r} changed"}


def _change(before: str | None, after: str | None) -> str:
    pair = [before or "unset", after or "unset"]
    plain = [text.removesuffix(".0") for text in pair]
    return " -> ".join(pair if plain[0] == plain[1] else plain)
