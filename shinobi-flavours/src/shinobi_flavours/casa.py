"""The flavour `casa-task`: one call of a task, inside the `casa` program."""

from collections.abc import Mapping
from typing import Any

from shinobi import Cab
from shinobi.declaration import Declaration
from shinobi.exceptions import ParameterError
from shinobi.flavours import Flavour
from shinobi_flavours.parameters import options_of, parameters, words

# CASA exits with 0 whatever happens. A stale table of leap seconds is SEVERE, but harmless.
_FAILURES = {
    r"^(?!.*MeasTable::dUTC).*\bSEVERE\b": ["ERROR:CASA reported an error"],
    r"ABORTING": ["ERROR:CASA reported an error"],
    r"\*\*\* Error \*\*\*": ["ERROR:CASA reported an error"],
}


class _Options(Declaration):
    path: str = "casa"
    opts: list[str] | str = "--log2term --nologger --nologfile"
    wrapper: str = "xvfb-run -a"


class CasaTask(Flavour):
    """The command is the name of a task, which is called with the inputs as keywords."""

    def __init__(self, cab: Cab) -> None:
        super().__init__(cab)
        self.options = options_of(cab, _Options)
        if not cab.command.isidentifier():
            raise ParameterError(f"the command {cab.command!r:.80} must be the name of a CASA task")

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        options = self.options
        opts = words(options.opts) if isinstance(options.opts, str) else options.opts
        # A literal, because in CASA 5 JSON would give unicode strings, which its tasks refuse.
        keywords = ascii(parameters(self.cab, values))
        code = f"inf, nan = float('inf'), float('nan'); {self.cab.command}(**{keywords})"
        return [*words(options.wrapper), *words(options.path), *opts, "-c", code]

    def wranglers(self) -> dict[str, list[str]]:
        return _FAILURES | self.cab.wranglers
