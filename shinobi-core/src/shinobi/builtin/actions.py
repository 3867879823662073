"""The built-in wrangler actions."""

import json
import os
import re
import sys
from functools import partial

from shinobi.exceptions import unknown
from shinobi.schema.dtypes import dtype_adapter
from shinobi.schema.modelgen import sanitize
from shinobi.wranglers import ANY_OUTPUT, Action, Edit, Findings


class ParseOutput(Action):
    """`PARSE_OUTPUT:group:type`, or `PARSE_OUTPUT:output:group:type` with a name or a number."""

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        match spec.split(":")[1:]:
            case [group, dtype] | ["", group, dtype]:
                output = group
            case [output, group, dtype]:
                pass
            case _:
                raise ValueError(f"write {spec!r} as PARSE_OUTPUT:<group>:<type>")
        numbered = group.isdecimal() and int(group) <= pattern.groups
        if not numbered and group not in pattern.groupindex:
            raise ValueError(unknown("group", group, pattern.groupindex))
        self.group = int(group) if numbered else group
        self.last_wins = not numbered
        self.outputs = (sanitize(output),)
        self.convert = dtype_adapter(dtype).validate_python

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        if (text := match[self.group]) is not None:
            findings.set(self.outputs[0], text, self.convert)


class ParseJsonOutputs(Action):
    """`PARSE_JSON_OUTPUTS` reads each named group as JSON, for the output of that name."""

    last_wins = True

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        if not pattern.groupindex:
            raise ValueError(f"{spec} needs a named group, such as (?P<output>.*)")
        self.outputs = tuple(pattern.groupindex)

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        for output, text in match.groupdict().items():
            if text is not None:
                findings.set(output, text, json.loads)


class ParseJsonOutputDict(Action):
    """`PARSE_JSON_OUTPUT_DICT` reads the first group as a JSON object of outputs."""

    outputs = (ANY_OUTPUT,)

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        if not pattern.groups:
            raise ValueError(f"{spec} needs a group, such as (.*)")

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        text = match[1] or ""
        try:
            values = json.loads(text)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            return findings.fail(f"it printed {text!r:.80} for its outputs: not a JSON object")
        for key in values:
            findings.set(sanitize(key), text, partial(_member, key))
        return None


def _member(key: str, text: str) -> object:
    return json.loads(text)[key]


def _quoted(match: re.Match[str]) -> str:
    return match.string[max(match.start() - 100, 0) :][:300].strip()


def _message(template: str, match: re.Match[str]) -> str:
    """`template`, with each {group} replaced by its text."""
    groups = match.groupdict("")
    return re.sub(r"\{(\w+)\}", lambda field: groups.get(field[1], field[0]), template)


class Error(Action):
    """`ERROR` or `ERROR:message` fails the step, even if the tool exits with 0."""

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        if findings.problem is None:
            message = _message(self.argument, match) or "it printed an error"
            findings.fail(f"{message}: {_quoted(match)}")


class Warn(Action):
    """`WARNING:message` gives a warning when the step ends. Only its first line counts."""

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        findings.warnings.setdefault(self, _message(self.argument, match) or _quoted(match))


class DeclareSuccess(Action):
    """`DECLARE_SUCCESS` makes the exit code irrelevant. An `ERROR` still fails the step."""

    last_wins = True

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        findings.succeeded = True


class Suppress(Edit):
    """`SUPPRESS` hides the line."""

    def edit(self, line: str) -> None:
        return None


class Replace(Edit):
    r"""`REPLACE:text` shows `text` in place of the match. It may refer to groups, as in \1."""

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        super().__init__(spec, pattern)
        self.pattern = pattern
        try:
            self.edit("")
        except IndexError as error:
            raise ValueError(str(error)) from None

    def edit(self, line: str) -> str:
        return self.pattern.sub(self.argument, line)


class Severity(Edit):
    """`SEVERITY:WARNING` puts that level before the line."""

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        super().__init__(spec, pattern)
        levels = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL", "FATAL")
        if self.argument.upper() not in levels:
            raise ValueError(unknown("level", self.argument, levels))

    def edit(self, line: str) -> str:
        return f"{self.argument.lower()}: {line}"


_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_STYLES = {"bold": 1, "dim": 2, "italic": 3, "underline": 4, "blink": 5, "reverse": 7} | {
    f"{kind}{colour}": first + index
    for kind, first in (("", 30), ("on_", 40), ("bright_", 90))
    for index, colour in enumerate(_COLOURS)
}


class Highlight(Edit):
    """`HIGHLIGHT:bold green` styles the match on a terminal. Other words have no effect."""

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        words = spec.partition(":")[2].lower().replace("on ", "on_").split()
        self.codes = ";".join(str(_STYLES[word]) for word in words if word in _STYLES)
        self.pattern = pattern

    def edit(self, line: str) -> str:
        if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
            return line
        return self.pattern.sub(lambda match: f"\x1b[{self.codes}m{match[0]}\x1b[0m", line)


ACTIONS: dict[str, type[Action]] = {
    "PARSE_OUTPUT": ParseOutput,
    "PARSE_JSON_OUTPUTS": ParseJsonOutputs,
    "PARSE_JSON_OUTPUT_DICT": ParseJsonOutputDict,
    "ERROR": Error,
    "WARNING": Warn,
    "DECLARE_SUCCESS": DeclareSuccess,
    "SUPPRESS": Suppress,
    "REPLACE": Replace,
    "SEVERITY": Severity,
    "HIGHLIGHT": Highlight,
}
