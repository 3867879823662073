"""The built-in wrangler actions."""

import re

from shinobi.exceptions import unknown
from shinobi.schema.dtypes import dtype_adapter
from shinobi.wranglers import Action, Findings, parse_output_action


class ParseOutput(Action):
    """`PARSE_OUTPUT:group:type` sets the output `group` from the regex's group of that name."""

    last_wins = True

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        self.group, dtype = parse_output_action(spec) or ("", "")
        if self.group not in pattern.groupindex:
            raise ValueError(unknown("group", self.group, pattern.groupindex))
        self.outputs = (self.group,)
        self.convert = dtype_adapter(dtype).validate_python

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        if (text := match[self.group]) is not None:
            findings.set(self.group, text, self.convert)


class Error(Action):
    """`ERROR` or `ERROR:message` fails the step, even if the tool exits with 0."""

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        if findings.problem is None:
            line = match.string[max(match.start() - 100, 0) :][:300].strip()
            findings.fail(f"{self.argument or 'it printed an error'}: {line}")
