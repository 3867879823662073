"""What the tasks of one run share in order to re-run rightly."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shinobi.exceptions import ParameterError, ShinobiError
from shinobi.plan import Mode, Node, Plan, Task
from shinobi.plan.access import holds_table, is_table
from shinobi.rerun.choices import Choices, Selection
from shinobi.rerun.footprint import footprint_of
from shinobi.rerun.holdings import Holdings, Need
from shinobi.rerun.targets import Overwrites, targets_of
from shinobi.schema.paths import declared_output_dirs
from shinobi.store.durable import names_in
from shinobi.store.fingerprints import Tree
from shinobi.store.journal import Record
from shinobi.store.records import Records

if TYPE_CHECKING:
    from shinobi.engine.run import Run
    from shinobi.rerun.chains import Chain


class Session:
    """One pass over a plan: the real one, or a `rehearsal` that writes and runs nothing."""

    def __init__(self, run: "Run", plan: Plan, choices: Choices, *, dry: bool = False) -> None:
        if choices.restart and (choices.resume or choices.selects):
            raise ParameterError("--restart runs every step, so it goes with no choice of steps")
        self.run, self.plan, self.choices, self.target = run, plan, choices, plan.root.name
        self.selection = Selection(choices, plan)
        self.holdings = Holdings(run, self.target, dry=dry)
        self._tasks = plan.tasks()
        self.resumes = choices.resume or choices.adopt or choices.selects
        caches = any(self.option(task, "cache") for task in self._tasks)
        #: Whether the run must end as a fresh one would, or takes the data as it finds it.
        self.rewinds = caches or self.resumes or choices.restart
        #: How long its snapshots stay.
        self.keep = "cache" if caches else "run"
        self.rehearsing = dry
        #: What rehearsals have settled: steps to run again and why, steps that may be reused
        #: though their version can't be restored, and datasets to take as they are.
        self.redo: dict[str, str] = {}
        self.approved: set[str] = set()
        self.adopted: set[str] = set()
        self.overwrites = Overwrites.of(choices.overwrite_steps, plan)
        if self.is_strict and not self.rewinds:
            # One that is there is refused or replaced, whatever its history.
            self.adopted.update(a.path for task in self._tasks for a in targets_of(task))
        for path, users in self.overwrites.users.items():
            self.adopted.add(path)
            self.redo |= dict.fromkeys(users, f"{self.relative(path)} is overwritten")
        #: In a dry run, why the real one would stop.
        self.refusals: list[ShinobiError] | None = [] if dry else None
        self.tools: dict[Any, str] = {}
        #: For each tool that is a Python script, its file and its interpreter.
        self.scripts: dict[Any, tuple[str, list[str]]] = {}
        #: In a detached run: each dataset as other jobs have left it, and their verdicts on loops.
        self.carried: dict[str, Record] = {}
        self.first_verdict: Callable[[str, bool], bool | None] | None = None
        self._records: dict[str, Records] = {}
        self._warned: set[str] = set()
        self._tables: dict[str, str] = {}
        self._lock = threading.RLock()
        self._begin_pass()

    def _begin_pass(self) -> None:
        self.chains: dict[str, Chain] = {}
        #: The products so far, each with its step. `pending` ones are yet to be made.
        self.made: dict[str, Task] = {}
        self.pending: set[str] = set()
        #: For loops: sentinels that a reused step vouches for, and old products that were put back.
        self.vouched: set[str] = set()
        self.put_back: set[str] = set()

    def rehearsal(self) -> "Session":
        """A pass of its own, with the same claims and records."""
        other = copy(self)
        other.rehearsing = True
        other._begin_pass()
        return other

    def option(self, task: Task, name: str) -> Any:
        """`cache`, `cache_dir` or `sandbox`: from the step, its recipe, the call or settings."""
        chosen = getattr(self.choices, name)
        node: Node | None = task
        while node is not None and chosen is not False:
            if (own := getattr(node.scope, name)) is not None:
                return own
            node = node.group or node.caller
        if chosen is not None:
            return chosen
        settings = self.run.settings
        return settings.cache.dir if name == "cache_dir" else getattr(settings, name).enabled

    def records(self, task: Task) -> Records:
        """The step cache that `task` uses."""
        directory = self.option(task, "cache_dir")
        if directory not in self._records:
            place = os.path.join(self.run.workspace, os.path.expanduser(directory))
            writer = self.run.id + (f"-{os.urandom(4).hex()}" if self.run.within else "")
            self._records.setdefault(directory, Records.of(place, self.target, writer))
        return self._records[directory]

    def relative(self, path: str) -> str:
        """As records have it, so that a workspace can be moved."""
        return path.removeprefix(f"{self.run.workspace}/")

    def absolute(self, path: str) -> str:
        """The reverse."""
        return os.path.join(self.run.workspace, path)

    def warn(self, text: str) -> None:
        """Once, however many passes come across it."""
        if text not in self._warned:
            self._warned.add(text)
            self.run.warn(text)

    def refuse(self, error: ShinobiError) -> None:
        """Stop the run. A dry run only takes note."""
        if self.refusals is None:
            raise error
        if str(error) not in map(str, self.refusals):
            self.refusals.append(error)

    def claim(self) -> None:
        """Take every path that the plan knows of, and open its datasets."""
        if any(task.accesses for task in self._tasks):
            for path, need in sorted(self.holdings.acquire(self._needs).items()):
                is_there = need.is_input and os.path.lexists(path)
                if need.is_dataset and (is_there or self.holdings.has_ledger(path)):
                    self.holdings.open(path, need.writes)

    def _needs(self) -> dict[str, Need]:
        needs: dict[str, Need] = {}

        def add(path: str, need: Need) -> None:
            if old := needs.get(path):
                need = Need(
                    need.writes or old.writes, need.is_dataset or old.is_dataset, old.is_input
                )
            needs[path] = need

        for task in self._tasks:
            footprint = footprint_of(task, self)
            for path, writes in footprint.datasets.items():
                add(path, Need(writes or (path not in needs and self._has_history(path)), True))
            for path in footprint.reads:
                add(path, Need(False, False))
            for access in task.accesses if task.traits.contracts else ():
                if access.orders_only:
                    add(access.path, Need(access.writes(), False, is_input=False))
            for path in footprint.products:
                is_dataset = self.holdings.has_ledger(path) or path.lower().endswith(".ms")
                add(path, Need(True, is_dataset, is_input=False))
        return needs

    def _has_history(self, path: str) -> bool:
        """Whether a mere reader may have to rewind or recover the dataset."""
        if not self.holdings.has_ledger(path):
            return False
        from shinobi.store.dataset import directory_of, recipe_of
        from shinobi.store.ledger import Ledger

        sections = Ledger(f"{directory_of(path)}/ledger", writable=False).sections
        ours = self.target in map(recipe_of, sections["histories"])
        return ours or bool(sections["state"].get("intent"))

    @cached_property
    def is_strict(self) -> bool:
        """Whether any step has a strict dataset."""
        return any(task.traits.contracts for task in self._tasks)

    def needs_rehearsal(self) -> bool:
        """Whether the run might have to be refused part-way, which must be found out first."""
        if self.is_strict:
            return True
        if self.choices.selects or any(
            d.state.get("damaged") for d in self.holdings.datasets.values()
        ):
            return True
        if any(dataset.histories() for dataset in self.holdings.datasets.values()):
            return True
        return self.rewinds and any(not a.path for task in self._tasks for a in task.accesses)

    def open_chains(self) -> None:
        """Decide where each open dataset starts. Raises if the run must not."""
        for path, dataset in list(self.holdings.datasets.items()):
            self.chain(path, dataset.claimed_to_write)

    def chain(self, path: str, writes: bool, known: Tree | None = None) -> "Chain":
        """The dataset at `path`, which is opened if it is only now known to be one."""
        from shinobi.rerun.chains import Chain

        with self._lock:
            is_new = path not in self.holdings.datasets
            carried = self.carried.get(path, {})
            writes = writes or carried.get("writes") or (is_new and self._has_history(path))
            dataset = self.holdings.open(path, writes, known)
            if path not in self.chains:
                afresh = bool(carried) or path in self.adopted or path in self.made
                self.chains[path] = Chain(dataset, self, afresh=afresh)
                if carried:
                    self.chains[path].carry_on(carried)
            self.chains[path].dataset = dataset
            return self.chains[path]

    def dataset_around(self, path: str) -> str:
        """The outermost table or open dataset that `path` is a part of; "" if there is none."""
        parent, _, name = path.rpartition("/")
        if not parent:
            return ""
        if (outer := self._tables.get(parent)) is None:
            is_dataset = parent in self.holdings.datasets or holds_table(parent)
            outer = self.dataset_around(parent) or (parent if is_dataset else "")
            if os.path.isdir(parent):
                self._tables[parent] = outer
        if not outer and name.endswith(".flagversions"):
            table = path.removesuffix(".flagversions")
            return table if is_table(table) and os.path.isdir(table) else ""
        return outer or (parent if parent in self.holdings.datasets else "")

    @cached_property
    def planned(self) -> dict[str, Task]:
        """Each product that the plan declares, with the first step that makes it."""
        found = (
            (a.path, t) for t in reversed(self._tasks) for a in t.accesses if a.mode is Mode.CREATE
        )
        return {path: task for path, task in found if not task.traits.driven}

    @cached_property
    def given(self) -> set[str]:
        """The paths that steps are given, and that were there when the first step began."""
        paths = {a.path for task in self._tasks for a in task.accesses if a.mode is not Mode.CREATE}
        return set(filter(os.path.lexists, paths))

    @cached_property
    def names_here(self) -> set[str]:
        """Those in the workspace, when they were first asked for."""
        return set(names_in(self.run.workspace))

    def writers_in(self, directory: str) -> set[str]:
        """The names of the steps that declare products inside `directory`."""
        return self._writers.get(directory, set())

    @cached_property
    def _writers(self) -> dict[str, set[str]]:
        writers: dict[str, set[str]] = defaultdict(set)
        for task in self._tasks:
            places = [a.path for a in task.accesses if a.mode is Mode.CREATE]
            if task.scope.harvest or task.scope.scratch:
                directories = declared_output_dirs(task.scope, task.inputs.values)
                places += [f"{os.path.realpath(directory)}/*" for directory, _ in directories]
            for place in places:
                while place := place.rpartition("/")[0]:
                    writers[place].add(task.name)
        return writers

    def settle(self) -> None:
        """At the end of a run in which nothing failed, leave each dataset as a fresh run would."""
        for chain in self.chains.values():
            if not chain.is_settled():
                chain.provide()
            chain.save_result()

    def close_records(self) -> None:
        """End this process's part of the step cache."""
        while self._records:
            self._records.popitem()[1].close()

    def close(self, *, complete: bool) -> None:
        """Record how the run ended, and give up its claims."""
        try:
            for chain in self.chains.values():
                chain.finish(complete=complete)
            self.close_records()
        except OSError as error:
            self.run.warn(f"the records of this run could not be tidied: {error.strerror}")
        finally:
            self.holdings.release()
