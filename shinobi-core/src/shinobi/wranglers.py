"""Wranglers: regular expressions that act on the lines of a tool's output."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from shinobi.exceptions import ParameterError, unknown
from shinobi.plugins import offers
from shinobi.schema.params import NO_META
from shinobi.schema.scope import Scope

# A longer line is searched in pieces, each overlapping the last.
MAX_LINE = 1 << 20
_OVERLAP = 1 << 14
#: Among an action's `outputs`, says that the tool chooses them.
ANY_OUTPUT = "*"


class Findings:
    """What the wranglers have made of a step's output so far."""

    def __init__(self) -> None:
        self.problem: str | None = None
        #: Whether the tool has said that it succeeded, so that its exit code doesn't count.
        self.succeeded = False
        self.warnings: dict[Action, str] = {}
        self._texts: dict[str, tuple[str, Callable[[str], Any]]] = {}

    def set(self, output: str, text: str, convert: Callable[[str], Any]) -> None:
        """Give `output` a value. Only its last text is converted."""
        self._texts[output] = text, convert

    def fail(self, problem: str) -> None:
        """Fail the step, whatever its exit code. The first problem is the one reported."""
        self.problem = self.problem or problem

    def outputs(self) -> dict[str, Any]:
        """The values. One that can't be converted is left out, and fails the step."""
        values = {}
        for output, (text, convert) in self._texts.items():
            try:
                values[output] = convert(text)
            except (ValueError, RecursionError):
                self.fail(f"it printed {text!r:.80} for the output {output!r}: the wrong type")
        return values


class Action(ABC):
    """One action of a wrangler. Its constructor raises ValueError if `spec` is malformed."""

    #: The outputs that it may set.
    outputs: Sequence[str] = ()
    #: True if a match makes all earlier ones irrelevant, so that they may be passed over.
    last_wins = False

    def __init__(self, spec: str, pattern: re.Pattern[str]) -> None:
        self.argument = spec.partition(":")[2]

    @abstractmethod
    def apply(self, match: re.Match[str], findings: Findings) -> None:
        """Act on one line, which is `match.string`."""


class Edit(Action):
    """An action that changes how a line is shown. The step's log keeps it as it came."""

    last_wins = True

    def apply(self, match: re.Match[str], findings: Findings) -> None:
        pass

    @abstractmethod
    def edit(self, line: str) -> str | None:
        """What to show for a line that matches; None for nothing."""


def parse_output_action(action: str) -> tuple[str, str] | None:
    """The output and type of a PARSE_OUTPUT action; None for any other action."""
    match action.split(":"):
        case ["PARSE_OUTPUT", group, dtype] | ["PARSE_OUTPUT", group, _, dtype]:
            return group, dtype
        case ["PARSE_OUTPUT", *_]:
            raise ValueError(f"write {action!r} as PARSE_OUTPUT:<group>:<type>")
    return None


class Rule:
    """One regular expression, with its actions."""

    def __init__(self, regex: str, specs: Sequence[str]) -> None:
        kinds = offers("shinobi_wranglers")
        self.actions: list[Action] = []
        try:
            self.pattern = re.compile(regex)
            for spec in specs:
                if (word := spec.partition(":")[0]) not in kinds:
                    raise ValueError(unknown("action", word, kinds))
                self.actions.append(kinds[word](spec, self.pattern))
        except (re.error, ValueError) as error:
            raise ParameterError(f"the wrangler {regex!r}: {error}") from None
        self.last_wins = all(action.last_wins for action in self.actions)
        self.edits = [action for action in self.actions if isinstance(action, Edit)]
        self.literal = _required_text(self.pattern)

    def matches(self, lines: list[str]) -> Iterator[tuple[int, re.Match[str]]]:
        """The matches that matter, each with the index of its line."""
        search, order = self.pattern.search, slice(None, None, -1 if self.last_wins else 1)
        for index in compress(range(len(lines))[order], map(search, lines[order])):
            if match := search(lines[index]):
                yield index, match
                if self.last_wins and None not in match.groupdict().values():
                    return


def _required_text(pattern: re.Pattern[str]) -> str:
    """Text that every match holds, so that most blocks need not be split into lines."""
    if pattern.flags & re.IGNORECASE:
        return ""
    items = _parser.parse(pattern.pattern)
    spelled = "".join(chr(value) if kind is _parser.LITERAL else "\n" for kind, value in items)
    return max(spelled.split("\n"), key=len)


@lru_cache(maxsize=1024)
def _rule(regex: str, specs: tuple[str, ...]) -> Rule:
    return Rule(regex, specs)


def compile_rules(wranglers: Mapping[str, Sequence[str]]) -> list[Rule]:
    """The rules of a cab. Raises ParameterError if one is malformed."""
    return [_rule(regex, tuple(specs)) for regex, specs in wranglers.items()]


def wrangled_outputs(rules: list[Rule], scope: Scope) -> set[str]:
    """The outputs that `rules` may set."""
    names = {name for rule in rules for action in rule.actions for name in action.outputs}
    if ANY_OUTPUT in names:
        for name in scope.outputs_model.model_fields:
            if scope.field_meta.get(name, NO_META).implicit is None and not scope.accepts(name):
                names.add(name)
    return names


class _Editor:
    """Makes the edits, for which it holds each line back until it ends."""

    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
        self._held = ""

    def feed(self, text: str, last: bool = False) -> str:
        text = self._held + text
        # A "\r" at the very end may be half of "\r\n".
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if last or len(text) - end > MAX_LINE:
            end = len(text)
        text, self._held = text[:end], text[end:]
        if not any(rule.literal in text for rule in self._rules):
            return text
        return re.sub(r"([^\r\n]+)(\r\n?|\n|)", self._edited, text)

    def _edited(self, line: re.Match[str]) -> str:
        shown = line[1]
        for edit in (e for rule in self._rules if rule.pattern.search(line[1]) for e in rule.edits):
            if (shown := edit.edit(shown)) is None:
                return ""
        return f"{shown}{line[2]}"


class Wrangler:
    """Applies rules to one stream, which arrives in blocks. "\\r" ends a line too."""

    def __init__(self, rules: list[Rule], findings: Findings) -> None:
        self._rules = rules
        self._findings = findings
        self._unfinished = ""
        editing = [rule for rule in rules if rule.edits]
        self._editor = _Editor(editing) if editing else None

    def feed(self, text: str) -> str:
        """Take the next block, and return what to show."""
        shown = self._editor.feed(text) if self._editor else text
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        whole, newline, rest = text.rpartition("\n")
        if newline:
            self._search(self._unfinished + whole)
            self._unfinished = ""
        self._unfinished += rest
        if len(self._unfinished) > MAX_LINE:
            self._search(self._unfinished)
            self._unfinished = self._unfinished[-_OVERLAP:]
        return shown

    def close(self) -> str:
        """Take a last line that has no end, and return what is left to show."""
        if self._unfinished:
            self._search(self._unfinished)
            self._unfinished = ""
        return self._editor.feed("", last=True) if self._editor else ""

    def _search(self, text: str) -> None:
        rules = [rule for rule in self._rules if rule.literal in text]
        lines = text.split("\n") if rules else []
        found = [(index, rule, match) for rule in rules for index, match in rule.matches(lines)]
        for _, rule, match in sorted(found, key=lambda each: each[0]):
            for action in rule.actions:
                action.apply(match, self._findings)


def apply_wranglers(wranglers: Mapping[str, Sequence[str]], lines: Sequence[str]) -> dict[str, Any]:
    """The outputs that `wranglers` find in `lines`. The last line to give one wins.

    Raises ValueError for a value that is not of its type.
    """
    findings = Findings()
    wrangler = Wrangler(compile_rules(wranglers), findings)
    wrangler.feed("".join(line.removesuffix("\n") + "\n" for line in lines))
    findings.problem = None  # An ERROR action is about a step, and there is none.
    outputs = findings.outputs()
    if findings.problem:
        raise ValueError(findings.problem)
    return outputs
