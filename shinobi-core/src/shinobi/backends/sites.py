"""Finding a run's jobs again, from a process that didn't start them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from shinobi.config import Settings
from shinobi.exceptions import BackendError
from shinobi.plugins import not_offered, offers

#: Plain data that says where a run's jobs are. Its "site" is the name of a `Site`.
Address = Mapping[str, Any]
_PATIENCE = 600


class Site(ABC):
    """The jobs of one run, on one cluster or host."""

    name: ClassVar[str]

    def __init__(self, address: Address) -> None:
        self.address = address

    @abstractmethod
    def live(self) -> Mapping[str, str]:
        """The state of each that hasn't surely ended, by id. Raises BackendError if unsure."""

    @abstractmethod
    def cancel(self) -> None:
        """Ask them all to stop, without waiting."""

    def fetch(self) -> None:  # noqa: B027
        """If the run keeps its journal and logs elsewhere, bring their copies here up to date."""

    def end_all(self) -> bool:
        """Cancel them, and return when they have ended. Says whether there were any."""
        began, pause = time.monotonic(), 0.1
        had_any = bool(jobs := self.live())
        while jobs:
            if time.monotonic() > began + _PATIENCE:
                raise BackendError(f"job {min(jobs)} was cancelled, and has yet to end")
            # Each time, since a job may have submitted another meanwhile.
            self.cancel()
            time.sleep(pause := min(pause * 1.5, 5))
            jobs = self.live()
        return had_any


class Delivery(NamedTuple):
    """What `ninja run --remote` asks of a host."""

    run: str
    #: The command's own arguments.
    argv: Sequence[str]
    #: The files and directories to send, and the directories in which the recipe finds modules.
    files: Sequence[str]
    search: Sequence[str]
    #: "use", "sync" or "off", and more packages for an environment that is built.
    venv: str
    packages: Sequence[str]


class Host(Site):
    """A place that takes a whole run."""

    @classmethod
    @abstractmethod
    def start(cls, where: str, delivery: Delivery, settings: Settings) -> "Host":
        """Run `ninja` there with `REMOTE_RUN` set, and leave it. Raises BackendError."""


def site_at(address: Address) -> Site:
    """Raises BackendError if no plugin knows that kind of place."""
    sites = offers("shinobi_sites")
    if address["site"] not in sites:
        raise BackendError(not_offered("backend", address["site"], sites))
    site: Site = sites[address["site"]](address)
    return site
