"""What a kind of dataset consists of, and what holds a step to its contract on one.

Plugins offer these through `shinobi_dataset_lifecycle` and `shinobi_dataset_contracts`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from shinobi.datasets import dataset_declarations
from shinobi.exceptions import DatasetLifecycleUnavailableError
from shinobi.plugins import manager

if TYPE_CHECKING:
    from shinobi.plan import Access, Task
    from shinobi.schema.scope import Scope


class Lifecycle:
    """The parts of a dataset. This base describes a plain file or directory tree."""

    #: Endings of the paths beside it that belong to it, such as ".flagversions".
    companions: Sequence[str] = ()
    #: Names of files that change on every read. They are saved and restored, never compared.
    volatile: Collection[str] = ()

    def spared_files(self, path: str, columns: Collection[str]) -> Collection[str]:
        """The files that writing only `columns` leaves alone, each as "/name" under `path`."""
        return ()


def lifecycle_of(path: str) -> Lifecycle:
    """That of the last installed plugin which knows the dataset at `path`."""
    found: Lifecycle = manager().hook.shinobi_dataset_lifecycle(path=path)
    return found


class Held(NamedTuple):
    """What the store knows of one of a step's paths, at one moment."""

    writes: bool
    version: str
    #: The manifest of that version's snapshot, if there is one.
    snapshot: str | None = None
    #: For each file in it, by its real path, text that changes when its content does.
    contents: Mapping[str, str] = {}
    damaged: bool = False
    #: What this run did about a write that a killed one had left open.
    recovery: str | None = None


class Occasion(NamedTuple):
    """The circumstances of one strict step."""

    run: str
    workspace: str
    claimed_at: float
    backend: str
    #: Whether the run looked for a result to reuse; and if so, why the step runs after all.
    reuses: bool
    reason: str | None
    #: Under --overwrite-step: the paths that it may replace, and the steps that then run again.
    overwrites: Sequence[str] = ()
    invalidates: Sequence[str] = ()


class Columns(NamedTuple):
    """What `ninja history` keeps of one version: all its columns, and those that a step changed."""

    present: Sequence[str]
    changed: Sequence[str] = ()


class Watch(ABC):
    """One strict step. A method refuses or fails it by raising a ShinobiError."""

    @abstractmethod
    def admit(self, held: Mapping[str, Held]) -> Any:
        """Its data is on disk, and not yet saved. Returns the `dataset_plan` for its backend."""

    @abstractmethod
    def start(self, held: Mapping[str, Held]) -> None:
        """It is about to run."""

    @abstractmethod
    def check(
        self, outputs: Mapping[str, Any], held: Mapping[str, Held]
    ) -> Mapping[str, tuple[Columns, Columns]]:
        """Its tool has succeeded. Returns each dataset that it wrote, before and after."""

    @abstractmethod
    def end(self, status: str, problem: str | None, held: Mapping[str, Held]) -> None:
        """It has been committed, reused or rolled back. `status` is as in `StepFinished`."""


class Contracts(ABC):
    """Adds knowledge of a kind of dataset to the core's claims, snapshots and rollback."""

    @abstractmethod
    def accesses(self, scope: "Scope", values: Mapping[str, Any]) -> "list[Access]":
        """Those of the strict fields whose paths are known, with any parts that lie elsewhere."""

    @abstractmethod
    def review(self, tasks: "Sequence[Task]", rewound: Mapping[str, Sequence[str] | None]) -> None:
        """Refuse a plan that can't work. `tasks` are all of its tasks, in order.

        The datasets in `rewound` won't start as they are on disk. Each has its columns, or None.
        """

    @abstractmethod
    def resources(self, scope: "Scope", values: Mapping[str, Any]) -> set[Path]:
        """Every table of its datasets, as far as they are there."""

    @abstractmethod
    def require_backend(self, task: "Task", backend: str) -> None:
        """Refuse a backend on which the contract can't be held."""

    @abstractmethod
    def backend_plan(self, scope: "Scope", values: Mapping[str, Any], backend: str) -> Any:
        """The `dataset_plan` of a step with these inputs, whose datasets must be valid."""

    @abstractmethod
    def watch(self, task: "Task", occasion: Occasion) -> Watch:
        """For a task that is about to run, or has been reused."""


def contracts_for(scope: "Scope") -> Contracts | None:
    """None if `scope` has no strict dataset."""
    found: Contracts | None = None
    for model in (scope.inputs_model, scope.outputs_model):
        for field, declared in dataset_declarations(model).items():
            offered = manager().hook.shinobi_dataset_contracts(profile=declared.profile)
            if offered is None:
                raise DatasetLifecycleUnavailableError(
                    f"{field} is a strict dataset, and no installed plugin enforces its contract;"
                    " install shinobi-msv2, or declare it as MS or Path to run without one"
                )
            if found not in (None, offered):
                raise DatasetLifecycleUnavailableError(
                    f"{field} needs another plugin than its other strict datasets; use two steps"
                )
            found = offered
    return found
