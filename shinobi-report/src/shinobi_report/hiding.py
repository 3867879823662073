"""Keeping secrets off the page. The journal has no environment, but a tool may print its own."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

from shinobi import secrets
from shinobi.config import Settings, load_settings
from shinobi.exceptions import ShinobiError
from shinobi.store.history import History

HIDDEN = "[hidden]"
# A shorter value, such as the 1 of OMP_NUM_THREADS, would be found everywhere.
_SHORTEST = 6
_MASK = "*" * 10
_VALUE = r"""(?:'[^'\n]*'|"[^"\n]*"|[^\s'"])+"""
# Each pattern is tried only on text that has one of its words: logs are long, and `in` is fast.
_PATTERNS = {
    ("token", "secret", "pass", "credential", "key"): re.compile(
        rf"""({secrets.WORDS}(?:_\w{{1,30}})?(?:=|["']: ?)){_VALUE}""", re.IGNORECASE
    ),
    ("authorization:",): re.compile(r"""(authorization: *)[^\n'"]+""", re.IGNORECASE),
    ("://",): re.compile(r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)"),
}


class Hider:
    """Replaces known secrets, and whatever is written like one."""

    def __init__(self, history: History, settings: Settings) -> None:
        lines = (line for value in _secrets(history, settings) for line in value.splitlines())
        found = {line for line in lines if len(line) >= _SHORTEST}
        # As a command line and a list of values would spell them, too.
        found |= {v.replace("'", "'\"'\"'") for v in found} | {json.dumps(v)[1:-1] for v in found}
        self._values = sorted(found, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        if len(text) < _SHORTEST:
            return text
        for value in self._values:
            text = text.replace(value, HIDDEN)
        lower = text.lower()
        for words, pattern in _PATTERNS.items():
            if any(word in lower for word in words):
                text = pattern.sub(rf"\1{HIDDEN}", text)
        return text


def is_secret(name: str, value: object) -> bool:
    """Whether this parameter is one, going by its name."""
    return isinstance(value, str) and bool(secrets.is_secret(name, is_variable=False))


def _secrets(history: History, settings: Settings) -> Iterator[str]:
    yield from (value for name, value in os.environ.items() if secrets.is_secret(name))
    for each in (settings, *_settings_of(history)):
        containers = each.backend.containers
        yield from containers.env.values()
        yield from (os.environ.get(name, "") for name in containers.pass_env)
    for option, value in _options(history):
        # A SecretStr is masked among the inputs, but not where it was typed.
        shown = history.inputs.get(option.removeprefix("--").replace("-", "_"))
        if option.startswith("--") and (is_secret(option, value) or _MASK in str(shown)):
            yield value
    for values in (history.inputs, *(step.parameters for step in history.steps())):
        yield from (value for name, value in values.items() if is_secret(name, value))


def _options(history: History) -> Iterator[tuple[str, str]]:
    """Each of the command's words with the next, which is its value if the first is an option."""
    words = (word.split("=", word.startswith("--")) for word in history.argv or ())
    return (pair for pair in pairwise(chain(*words)) if not pair[1].startswith("--"))


def _settings_of(history: History) -> Iterator[Settings]:
    """Those of the file that the run was given, if it is still there."""
    for option, path in _options(history):
        if option == "--config":
            with suppress(ShinobiError):
                yield load_settings(path)
