"""Flavours: what kind of thing a cab's `command` is, and how to make a process of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from shinobi.exceptions import UnsupportedFlavourError, unknown
from shinobi.plugins import offers
from shinobi.policies import build_argv
from shinobi.schema.scope import Cab

_PACKAGED = ("python", "python-code", "casa-task")


class MissingFlavourError(UnsupportedFlavourError):
    """The cab is fine, but the package that runs it isn't installed."""


class Flavour(ABC):
    """Runs one cab. Its constructor raises ParameterError if the cab doesn't suit it."""

    def __init__(self, cab: Cab) -> None:
        self.cab = cab

    @abstractmethod
    def argv(self, values: Mapping[str, Any]) -> list[str]:
        """The command line, the same for the same values. In a plan, some may be `Unknown`."""

    def wranglers(self) -> dict[str, list[str]]:
        """The cab's wranglers, and any that the flavour needs."""
        return self.cab.wranglers

    def sources(self, values: Mapping[str, Any], *, on_host: bool) -> list[str]:
        """Files of code that the command runs, for its key. Off the host, none is installed."""
        return []


class Binary(Flavour):
    """The command is a program, and the inputs are its arguments."""

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        return build_argv(self.cab, values)


def flavour_of(cab: Cab) -> Flavour:
    """What runs `cab`. Raises UnsupportedFlavourError if no plugin does."""
    if cab.flavour == "binary":
        return Binary(cab)
    kinds: dict[str, type[Flavour]] = offers("shinobi_flavours")
    if cab.flavour in kinds:
        return kinds[cab.flavour](cab)
    if cab.flavour in _PACKAGED:
        raise MissingFlavourError(
            f"cab {cab.name!r} has the flavour {cab.flavour!r}, so its command is code;"
            " to run such cabs, install the package shinobi-flavours"
        )
    known = dict.fromkeys(["binary", *_PACKAGED, *kinds])
    raise UnsupportedFlavourError(unknown("flavour", cab.flavour, known, f"of cab {cab.name!r}"))
