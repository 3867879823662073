"""Holding a step to its contract on strict datasets. The plugin judges; the store undoes."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from pydantic import BaseModel

from shinobi.engine.jobs import tool_of
from shinobi.engine.run import Call
from shinobi.exceptions import ShinobiError, in_step
from shinobi.lifecycle import Columns, Contracts, Held, Occasion
from shinobi.plan import Plan, Task
from shinobi.rerun.choices import Role
from shinobi.rerun.reading import Reading
from shinobi.rerun.targets import existing_target, targets_of
from shinobi.rerun.transaction import Transaction
from shinobi.schema.annotations import values_of
from shinobi.store.dataset import Dataset
from shinobi.store.fingerprints import FILE, Tree, digest

if TYPE_CHECKING:
    from shinobi.engine.attempt import Attempt


def review(plan: Plan, call: Call) -> None:
    """Refuse a run whose strict steps can't work. Its chains must be at their start."""
    session = call.session
    tasks = [task for task in plan.tasks() if session.selection.role(task) is not Role.OMITTED]
    for task in tasks:
        try:
            if task.traits.enforcer:
                task.traits.enforcer.require_backend(task, _backend(call, task))
        except ShinobiError as error:
            raise in_step(task.name, error) from None
    rewound = {
        path: chain.dataset.columns(chain.cursor or "")[0]
        for path, chain in session.chains.items()
        if chain.cursor != chain.dataset.head or chain.dataset.recovered_on_paper
    }
    # With keep_going, a bad dataset fails only its own steps.
    for contracts in () if call.keep_going else {task.traits.contracts for task in tasks}:
        if contracts:
            contracts.review(tasks, rewound)


def foresee(task: Task, call: Call) -> None:
    """In a rehearsal, `task` would run."""
    if not call.keep_going and (refusal := existing_target(task, call.session)):
        call.session.refuse(in_step(task.name, refusal))


def _backend(call: Call, task: Task) -> str:
    """A function in this process sees the data just as a native tool does."""
    tool = tool_of(call, task)
    return tool[0] if tool else "native"


class Supervision:
    """The calls of a `Watch`, at their places in the pipeline."""

    def __init__(self, attempt: "Attempt", transaction: Transaction, contracts: Contracts) -> None:
        self._attempt, self._transaction = attempt, transaction
        task, session = attempt.task, transaction.session
        paths = [a.path for a in targets_of(task) if session.overwrites.allow(task)]
        users = (name for path in paths for name in session.overwrites.users.get(path, ()))
        occasion = Occasion(
            session.run.id,
            session.run.workspace,
            session.holdings.claimed_at,
            _backend(attempt.call, task),
            bool(session.option(task, "cache") or session.resumes) and not session.choices.restart,
            attempt.reason,
            paths,
            list(dict.fromkeys(users)),
        )
        self._watch = contracts.watch(task, occasion)
        self._readings: list[Reading] = []
        self._written: Mapping[str, tuple[Columns, Columns]] = {}
        self._began: dict[str, str] = {}

    def admit(self) -> None:
        """Its data is as a fresh run would have it."""
        attempt = self._attempt
        if refusal := existing_target(attempt.task, self._transaction.session):
            raise refusal
        attempt.dataset_plan = self._watch.admit(self._held(look=False))

    def start(self) -> None:
        """Its data has been saved."""
        transaction = self._transaction
        self._began = {path: chain.dataset.head for path, chain in transaction.chains.items()}
        strict = (access.path for access in self._attempt.task.accesses if access.strict)
        session = transaction.session
        for path in dict.fromkeys(session.dataset_around(path) or path for path in strict):
            if transaction.footprint.datasets.get(path) is False:
                self._readings.append(Reading(session, path, self._attempt.task))
        for target in targets_of(self._attempt.task):
            # If it can't be made, the step says so.
            with suppress(OSError):
                os.makedirs(os.path.dirname(target.path), exist_ok=True)
        self._watch.start(self._held(look=False))

    def check(self, outputs: BaseModel) -> None:
        """Raises if it has broken its contract."""
        if self._attempt.task.ref.func:
            # A table that the function left open is flushed only when it is collected.
            gc.collect()
        self._written = self._watch.check(values_of(outputs), self._held(look=True))
        for reading in self._readings:
            reading.note_companions()

    def end(self, status: str, problem: str | None) -> None:
        """All has been committed or undone."""
        transaction = self._transaction
        for path, (before, after) in self._written.items() if status == "ok" else ():
            if chain := transaction.chains.get(path):
                with self._recording():
                    chain.dataset.note_columns(self._began[path], before.present, *after)
        for reading in self._readings:
            with self._recording():
                self._attempt.notes += reading.end(failed=status != "ok")
        self._watch.end(status, problem, self._held(look=False))

    @contextmanager
    def _recording(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ShinobiError) as error:
            step = self._attempt.task.name
            self._transaction.session.warn(f"what step {step!r} did could not be recorded: {error}")

    def _held(self, *, look: bool) -> dict[str, Held]:
        transaction = self._transaction
        held = {path: Held(True, version) for path, version in transaction.made().items()}
        for path, chain in transaction.chains.items():
            tree = chain.dataset.look() if look else chain.dataset.tree
            held[path] = _of(chain.dataset, tree, transaction.footprint.datasets[path])
        return held


def _of(dataset: Dataset, tree: Tree, writes: bool) -> Held:
    has_links = any(entry.link for entry in tree.values())
    contents = {
        os.path.realpath(dataset.path + name) if has_links else dataset.path + name: entry.content
        for name, entry in tree.items()
        if entry.kind == FILE
    }
    version = digest(tree)
    snapshot = dataset.snapshots.manifest_of(version) if writes else None
    return Held(writes, version, snapshot, contents, "damaged" in dataset.state, dataset.recovery)
