"""The hooks that a plugin may implement. `docs/plugins.md` has an example of each."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pluggy

if TYPE_CHECKING:
    from pydantic import BaseModel

    from shinobi.backends import Backend, Launcher, Runtime
    from shinobi.backends.sites import Site
    from shinobi.events import Event
    from shinobi.flavours import Flavour
    from shinobi.lifecycle import Contracts, Lifecycle
    from shinobi.schema.scope import Scope
    from shinobi.wranglers import Action

hookspec = pluggy.HookspecMarker("shinobi")
hookimpl = pluggy.HookimplMarker("shinobi")


class LazyCommand(NamedTuple):
    """A click command as "module:name", and its line in `ninja --help`."""

    location: str
    summary: str


class Hooks(Protocol):
    """The specifications. No two plugins may offer the same name through one hook."""

    @hookspec
    def shinobi_backends(
        self,
    ) -> "Iterable[type[Backend | Runtime | Launcher]] | Mapping[str, str]":
        """Offer backends, runtimes and launchers: classes, or by name each "module:Class"."""

    @hookspec
    def shinobi_sites(self) -> "Iterable[type[Site]]":
        """Offer ways to find and stop a run's jobs from another process, each under its `name`."""

    @hookspec
    def shinobi_wranglers(self) -> "Mapping[str, type[Action]]":
        """Offer wrangler actions, by the word that a cab's action begins with."""

    @hookspec
    def shinobi_flavours(self) -> "Mapping[str, type[Flavour]]":
        """Offer ways to run a cab whose command is not a program, by the cab's `flavour`."""

    @hookspec
    def shinobi_loaders(self) -> "Mapping[str, Callable[[Path], Mapping[str, Scope]]]":
        """Offer readers of cab files, by suffix. Each gives the cabs of a file, by name."""

    @hookspec
    def shinobi_dynamic_schemas(self) -> Mapping[str, Path]:
        """Offer YAML files that stand in for the functions that cabs name as `dynamic_schema`."""

    @hookspec(firstresult=True)
    def shinobi_dataset_lifecycle(self, path: str) -> "Lifecycle | None":
        """Describe the directory at `path`, if it is a kind of dataset that the plugin knows."""

    @hookspec(firstresult=True)
    def shinobi_dataset_contracts(self, profile: str) -> "Contracts | None":
        """Offer to hold steps to their contracts on strict datasets of this `profile`."""

    @hookspec
    def shinobi_commands(self) -> Mapping[str, LazyCommand]:
        """Offer subcommands of `ninja`. Each is imported only when it is used."""

    @hookspec
    def shinobi_settings(self) -> "Mapping[str, type[BaseModel]]":
        """Offer sections of the configuration. Read one with `settings.section(Model)`."""

    @hookspec
    def shinobi_event(self, event: "Event") -> None:
        """Hear what happens in a run. An error here is reported, and doesn't stop the run."""
