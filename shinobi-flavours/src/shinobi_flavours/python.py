"""The flavours `python` and `python-code`: a fresh interpreter that gets its job as JSON."""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from shinobi import Cab
from shinobi.cache.imports import files_behind, imports_in, search_path
from shinobi.declaration import Declaration
from shinobi.exceptions import ParameterError, unknown
from shinobi.flavours import Flavour
from shinobi.schema.params import NO_META
from shinobi.wranglers import MAX_LINE
from shinobi_flavours.parameters import options_of, parameters, words

# The runner escapes "#" in values, so none of them can hold this.
_MARK = "### shinobi output"
# Linux takes at most 128 KiB in one argument.
_PIECE = 100_000


class _Options(Declaration):
    interpreter_binary: str = "python"
    interpreter_command: str = "{python} -u"
    pre_commands: dict[str, str | None] = Field(default_factory=dict)
    post_commands: dict[str, str | None] = Field(default_factory=dict)


class _FunctionOptions(_Options):
    output: str | None = None
    output_dict: bool = False


class _CodeOptions(_Options):
    input_dict: str | bool = False
    input_vars: bool = True
    output_vars: bool = True
    subst: bool = False


def _variable(name: str) -> str:
    return name.replace("-", "_").replace(".", "__")


@cache
def _runner() -> str:
    return Path(__file__).with_name("runner.py").read_text().partition("\n")[2]


class _Python(Flavour):
    options: _Options
    #: The field of each output, by the name that the code has for it.
    outputs: dict[str, str]

    def wranglers(self) -> dict[str, list[str]]:
        # The mark may follow a line that the code left open.
        actions = ["PARSE_JSON_OUTPUTS", "REPLACE:"]
        ours = {f"{_MARK} {name} (?P<{name}>.*)": actions for name in self.outputs.values()}
        return self.cab.wranglers | ours | ({f"^{_MARK} ": ["SUPPRESS"]} if ours else {})

    def sources(self, values: Mapping[str, Any], *, on_host: bool) -> list[str]:
        """The modules that the code imports. Only those of the workspace are seen elsewhere."""
        options, search = self.options, [os.getcwd()]
        if on_host:
            search += search_path(self._interpreter(), {**os.environ, **self.cab.env})
        code = [self._code(values), *options.pre_commands.values(), *options.post_commands.values()]
        return files_behind((name for text in code for name in imports_in(text or "")), search)

    @abstractmethod
    def _code(self, values: Mapping[str, Any]) -> str:
        """Source that imports what the command does."""

    def _interpreter(self) -> list[str]:
        options = self.options
        return words(options.interpreter_command.replace("{python}", options.interpreter_binary))

    def _returned(self) -> dict[str, str]:
        """The outputs that are neither named by the caller nor implicit, by their own names."""
        cab = self.cab
        return {
            cab.param_name(name): name
            for name in cab.outputs_model.model_fields
            if not cab.accepts(name) and cab.field_meta.get(name, NO_META).implicit is None
        }

    def _command(self, code: list[tuple[str, str]], **job: Any) -> list[str]:
        options = self.options
        before, after = (
            [(label, text) for label, text in commands.items() if text]
            for commands in (options.pre_commands, options.post_commands)
        )
        job |= {"before": before + code, "after": after, "outputs": self.outputs}
        text = json.dumps(job | {"mark": _MARK, "limit": MAX_LINE - 1000})
        pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
        return [*self._interpreter(), "-c", _runner(), *pieces]


class PythonFunction(_Python):
    """The command is `module.function`, which is called with the inputs as keywords."""

    options: _FunctionOptions

    def __init__(self, cab: Cab) -> None:
        super().__init__(cab)
        self.options, self.outputs = options_of(cab, _FunctionOptions), {}
        if not re.fullmatch(r"\w+(\.\w+)+", cab.command.strip()):
            raise ParameterError(f"the command {cab.command!r:.80} must be module.function")
        returned = self._returned()
        if (output := self.options.output) is not None:
            if output not in returned:
                raise ParameterError(unknown("output", output, returned, f"of {cab.name!r}"))
            self.outputs = {output: returned[output]}
        elif self.options.output_dict:
            self.outputs = {_variable(name): field for name, field in returned.items()} | returned

    def _code(self, values: Mapping[str, Any]) -> str:
        return f"import {self.cab.command.strip()}"

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        keywords = {_variable(name): v for name, v in parameters(self.cab, values).items()}
        function, spread = self.cab.command.strip(), self.options.output is None
        return self._command(
            [],
            function=function,
            keywords=keywords,
            variables={},
            spread=spread and bool(self.outputs),
        )


class PythonCode(_Python):
    """The command is source. The inputs are its variables, and so are the outputs."""

    options: _CodeOptions

    def __init__(self, cab: Cab) -> None:
        super().__init__(cab)
        self.options = options_of(cab, _CodeOptions)
        returned = self._returned() if self.options.output_vars else {}
        self.outputs = {_variable(name): field for name, field in returned.items()}

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        cab, options = self.cab, self.options
        given = parameters(cab, values)
        variables = {_variable(name): v for name, v in given.items() if options.input_vars}
        if options.input_dict:
            variables["inputs" if options.input_dict is True else options.input_dict] = given
        return self._command([(cab.name, self._code(values))], variables=variables)

    def _code(self, values: Mapping[str, Any]) -> str:
        cab = self.cab
        if self.options.subst and cab.resolver:
            return cab.resolver.fill(cab.command, values)
        return cab.command
