"""One dataset as one run sees it: the version that a fresh run would have by now."""

import re
import threading
import time
from collections.abc import Collection
from copy import copy
from typing import TYPE_CHECKING, Any

from shinobi.exceptions import DatasetLifecycleUnavailableError, RerunError
from shinobi.plan import Task
from shinobi.schema.recipe import Recipe
from shinobi.store import eviction
from shinobi.store.dataset import (
    EDITED,
    FOUND,
    Dataset,
    History,
    Version,
    history_name,
    recipe_of,
    workspace_of,
)
from shinobi.store.fingerprints import Tree, digest, size_of
from shinobi.store.journal import Record, StoreError

if TYPE_CHECKING:
    from shinobi.rerun.session import Session


_CARRIED = (
    "cursor", "obstacle", "spoilt", "movers", "used",
    "_start", "_adopted", "_has_written", "_has_begun", "_handed_over", "_left",
)  # fmt: skip
# The dataset, history and version that each call of a single step has left, in this process.
_left_by_calls: set[tuple[str, str, str]] = set()


class ConflictError(RerunError):
    """The run can't have the version that it needs, unless it adopts the data as it is."""


class Chain:
    """A reused step only moves the `cursor`. The disk follows when a step runs, and at the end."""

    def __init__(self, dataset: Dataset, session: "Session", *, afresh: bool) -> None:
        self.dataset, self._session = dataset, session
        self.recipe = history_name(session.target, session.run.workspace, dataset.path)
        #: None in a rehearsal, once a step that would run has been in the data.
        self.cursor: str | None = dataset.head
        #: Where a new history begins, until that has been recorded.
        self._start: str | None = dataset.head
        #: Why the data on disk may not be rewound, and whether that also spoils reuse.
        self.obstacle: str | None = None
        self.spoilt = False
        #: The reused steps that moved the cursor, each with the version that it began at.
        self.movers: list[tuple[str, str | None]] = []
        self.used = False
        self._adopted, self._has_written = afresh, False
        self._has_begun = False
        #: The version that this recipe made, if another has gone on from there.
        self._handed_over = ""
        #: The version that each step has left in this run, whether it ran or was reused.
        self._left: dict[str, str] = {}
        #: The version that another job left, if someone else has changed the data since.
        self.edited_from: str | None = None
        self.lock = threading.RLock()
        #: How many strict steps are reading it now.
        self.readers = 0
        self._protected = set(dataset.snapshots.saved) if dataset.ledger.writable else set()
        if not afresh:
            self._take_up()

    def state(self) -> Record:
        """Plain data, from which another process can `carry_on`."""
        dataset = self.dataset
        own = {name: getattr(self, name) for name in _CARRIED}
        found = {"head": dataset.head, "edits": dataset.state.get("edits", 0)}
        return own | found | {"writes": dataset.claimed_to_write, "protected": [*self._protected]}

    def carry_on(self, state: Record) -> None:
        """Be the chain whose `state` that is."""
        dataset = self.dataset
        vars(self).update({name: copy(state[name]) for name in _CARRIED})
        self._protected = set(state["protected"])
        # Other jobs move the head too, but only the ledger can tell that it was one of them.
        is_ours = dataset.ledger.writable and dataset.state.get("edits", 0) == state["edits"]
        if dataset.head != state["head"] and not is_ours:
            self.edited_from = state["head"]

    @property
    def history(self) -> History | None:
        """What this recipe has done to the dataset."""
        return self.dataset.histories().get(self.recipe)

    def _take_up(self) -> None:
        dataset, history = self.dataset, self.history
        if why := dataset.state.get("damaged"):
            self.obstacle, self.spoilt = f"{dataset.shown} is damaged: {why}", True
        elif history is None or not (self.is_ours(dataset.head) or history.tip != history.base):
            self._begin_on_others_work()
        elif self.is_ours(dataset.head) and not history.broken:
            self._go_on(history)
        else:
            self._find_others_on_top(history)

    def is_ours(self, version: str) -> bool:
        """Whether `version` is part of this recipe's history."""
        history, row = self.history, self.dataset.version(version)
        return bool(history and row and row.owners.get(self.recipe) == history.epoch)

    def _begin_on_others_work(self) -> None:
        dataset, session = self.dataset, self._session
        for recipe, history in dataset.histories().items():
            name, where = recipe_of(recipe), workspace_of(recipe, dataset.path)
            if history.tip == dataset.head != history.base and not history.finished:
                problem = f"an unfinished run of {name!r} in {where} has changed {dataset.shown}"
                if name == session.target or self._has_our_steps(recipe, history):
                    self.obstacle, self.spoilt = f"{problem}; it can be resumed there", True
                else:
                    session.warn(f"{problem}; this run takes it as it is")
            elif self._has_our_steps(recipe, history):
                problem = f"{dataset.shown} has been through these steps, as {name!r} in {where}"
                if session.rewinds:
                    self.obstacle, self.spoilt = f"{problem}, which can run them again", True
                else:
                    session.warn(f"{problem}, and they act on it as it is now")

    def _has_our_steps(self, recipe: str, history: History) -> bool:
        """Whether that may be this recipe, renamed or moved, and its work is still in the data."""
        dataset, scope, name = self.dataset, self._session.plan.root.scope, recipe_of(recipe)
        is_changed_here = dataset.claimed_to_write and dataset.path not in self._session.planned
        if not (isinstance(scope, Recipe) and is_changed_here):
            return False
        versions = dataset.versions()
        steps = {
            _outermost(row.step.removeprefix(f"{name}."))
            for row in versions.values()
            if row.recipe == recipe and row.owners.get(recipe) == history.epoch
        }
        # A cab that was called by itself is its own only step.
        is_ours = steps - {name} and steps <= {_outermost(step.name) for step in scope.steps}
        return bool(is_ours) and dataset.head in _after(history.base, list(versions))

    def _go_on(self, history: History) -> None:
        dataset = self.dataset
        if self._session.rewinds:
            self.cursor, self._start = history.base, None
        elif dataset.head != history.base:
            if not history.finished or dataset.head != history.tip:
                self._session.refuse(
                    RerunError(
                        f"the last run of {self._session.target!r} didn't finish, and has changed"
                        f" {dataset.shown}. Use --resume to go on from there, or --restart to put"
                        " it back as it was and run every step"
                    )
                )
            else:
                self._say_as_it_is()

    def _find_others_on_top(self, history: History) -> None:
        dataset = self.dataset
        is_edit = history.broken or dataset.state.get("edits", 0) > history.edits
        if history.finished and not self._session.rewinds:
            return self._say_as_it_is()
        other = (dataset.version(dataset.head) or Version("", "", 0, 0, {})).recipe
        by = "outside shinobi" if is_edit else f"by the recipe {recipe_of(other)!r}"
        self.obstacle = f"{dataset.shown} changed {by} since this recipe last changed it"
        self.spoilt = is_edit or not history.finished
        self.cursor, self._start = history.base, None
        return None

    def _say_as_it_is(self) -> None:
        self._session.warn(
            f"an earlier run of {self._session.target!r} has changed {self.dataset.shown}, and the"
            " steps act on it as it is now. With --cache, re-runs start from the same data"
        )

    def adopt(self) -> None:
        """Begin a new history at the data as it is."""
        self.cursor = self._start = self.dataset.head
        self.obstacle, self.spoilt, self._adopted = None, False, True

    def has(self, version: str) -> bool:
        """Whether `version` is on disk, or is one that this recipe's later steps built on."""
        is_ours = self._start is None and not self.spoilt and self.is_ours(version)
        if is_ours or self._others_built_on(version):
            return True
        return version == self.dataset.head and not self.dataset.state.get("damaged")

    def _others_built_on(self, version: str) -> str | None:
        """The recipe that began at `version`, if only recipes have changed the data since."""
        state = self.dataset.state
        for recipe, history in self.dataset.histories().items() if "damaged" not in state else ():
            if (
                recipe != self.recipe
                and history.base == version
                and history.edits == state["edits"]
            ):
                return recipe_of(recipe)
        return None

    def skip_to(self, version: str, step: str, *, created: bool) -> None:
        """A reused step has left `version`."""
        self.movers.append((step, None if created else self.cursor))
        self.cursor = self._left[step] = version
        if created and version == self.dataset.head:
            self.obstacle, self.spoilt = None, False
        elif created and not self.is_ours(version) and (other := self._others_built_on(version)):
            self.obstacle = (
                f"{self.dataset.shown} changed by the recipe {other!r} since it was made"
            )
            self.spoilt, self._handed_over = False, version

    def why_changed(self) -> str:
        """For a step that last saw another version."""
        dataset = self.dataset
        row = dataset.version(self.cursor or "")
        if self.spoilt and self.obstacle:
            return self.obstacle.removesuffix(" since this recipe last changed it")
        if row and row.step in (EDITED, FOUND) and not self.movers:
            is_new = row.step == FOUND and self._session.holdings.news[dataset.path]
            return f"{dataset.shown} {'is a new dataset' if is_new else 'changed outside shinobi'}"
        if row and row.recipe not in ("", self.recipe):
            return f"the recipe {recipe_of(row.recipe)!r} changed {dataset.shown}"
        return f"an earlier step changes {dataset.shown}"

    def check(self) -> None:
        """Raise ConflictError unless the cursor's version can be put on disk."""
        dataset = self.dataset
        if self.obstacle and (self.spoilt or self.cursor != dataset.head):
            problem = self.obstacle
        elif self.cursor and not dataset.can_reach(self.cursor):
            problem = (
                f"this run needs {dataset.shown} as it was earlier, and there is no snapshot of"
                " that (they are kept after a run only with --cache)"
            )
        else:
            return self._refuse_to_undo_a_call()
        raise ConflictError(
            f"{problem}. Nothing was undone. Use --adopt to start from the data as it is, or go"
            f" back with: ninja restore {dataset.shown} --to STEP (see ninja history)"
        )

    def _refuse_to_undo_a_call(self) -> None:
        """A script's second call may be meant to add to its first. No setting may decide that."""
        dataset, session = self.dataset, self._session
        is_asked = session.choices.cache or session.choices.restart or session.resumes
        is_second = (dataset.path, self.recipe, dataset.head) in _left_by_calls
        if is_second and not is_asked and self.cursor not in (None, dataset.head):
            raise RerunError(
                f"with the cache on, this call of {session.target!r} would undo what the last one"
                f" did to {dataset.shown}. To apply both, make them steps of one recipe; to"
                " replace it, pass restart=True"
            )

    def is_settled(self) -> bool:
        """Whether the run may end with the disk as it is."""
        history = self.history
        last = history.tip if history else self._handed_over
        if self.obstacle and not self.spoilt and self.cursor in (last, self._handed_over):
            return True
        return not self.used or self.cursor in (None, self.dataset.head)

    def provide(self) -> None:
        """Put the cursor's version on disk."""
        with self.lock:
            dataset, was_there = self.dataset, self.cursor == self.dataset.head
            if dataset.sync():
                self.note_edit_during_run(was_there)
            try:
                self.check()
            except ConflictError:
                # No rehearsal could settle this: the path is known only now.
                if not self._session.choices.adopt or self.movers or self._has_written:
                    raise
                self.adopt()
            if self.cursor and self.cursor != dataset.head:
                if not dataset.save(self._session.keep):
                    self._session.approved.clear()
                text = f"putting {dataset.shown} back to {self._name(self.cursor)}"
                # One may run a cab twice, and not think of the second time as a re-run.
                is_single = isinstance(self._session.plan.root, Task)
                (self._session.run.warn if is_single else self._session.run.tell)(text)
                dataset.go_to(self.cursor, **self._own(self.cursor))

    def _name(self, version: str) -> str:
        row = self.dataset.version(version)
        return f"what step {row.step!r} left" if row and row.recipe else "what it was at the start"

    def note_edit_during_run(self, was_there: bool) -> None:
        """`was_there` says that the edit was made on the cursor's version."""
        dataset, history = self.dataset, self.history
        problem = f"{dataset.shown} changed during the run, and not by a step that declares it"
        if not was_there:
            self.obstacle, self.spoilt = problem, True
            return
        self._session.run.warn(f"{problem}; the run goes on with it as it is")
        self.cursor = dataset.head
        if self._start is None and history:
            dataset.update(histories={self.recipe: history._replace(broken=True)})
        else:
            self._start = dataset.head

    def begin_write(self, step: str, columns: Collection[str] | None, *, strict: bool) -> None:
        """Save the data, and record that `step` is about to change it."""
        dataset = self.dataset
        if not dataset.save(self._session.keep, columns):
            mode = self._session.run.settings.cache.snapshots.mode
            why = (
                "snapshots are off" if mode == "off" else f"no room for one in {dataset.directory}"
            )
            why = why if dataset.ledger.writable else "nothing can be written beside it"
            if strict and mode != "off":
                raise DatasetLifecycleUnavailableError(
                    f"it could not be rolled back, for want of a snapshot of {dataset.shown}"
                    f" ({why}). Make room, declare the columns that it writes, or set"
                    " cache.snapshots.mode to off to run without one"
                )
            self._session.run.warn(
                f"step {step!r} runs with no snapshot of {dataset.shown} ({why}); if it fails, its"
                " changes can't be undone"
            )
        dataset.begin(step, dataset.head)
        self._has_begun = True

    def end_write(self, step: str) -> None:
        """The step has succeeded. If it changed nothing, there is no new version."""
        dataset, tree = self.dataset, self.dataset.written()
        is_new = digest(tree) != dataset.head
        dataset.move(tree, step, **(self._own(digest(tree), step, tree) if is_new else {}))
        self.cursor, self._has_written = dataset.head, self._has_written or is_new
        self._left |= {step: dataset.head} if is_new else {}
        limit = eviction.size_limit(dataset, self._session.run.settings.cache.snapshots)
        if dataset.ledger.writable and dataset.snapshots.size() > limit:
            needed = {*self._protected, *eviction.reasons_to_keep(dataset, self.recipe)}
            eviction.shrink(dataset, limit, needed | {h.base for h in dataset.histories().values()})

    def created(self, step: str, tree: Tree) -> None:
        """`step` has made the dataset anew."""
        version = self.cursor = self._left[step] = digest(tree)
        if self.obstacle or self._start is not None:
            self._start = version
        self.obstacle, self.spoilt = None, False
        changes = self._own(version, step, tree, base=version)
        # To other recipes it is a new input.
        changes["histories"] = dict.fromkeys(self.dataset.histories()) | changes["histories"]
        changes["state"]["damaged"] = None
        self.dataset.move(tree, step, **changes)

    def _own(
        self, version: str, step: str = "", tree: Tree | None = None, base: str | None = None
    ) -> dict[str, Any]:
        """The changes to the ledger that make `version` the tip of this recipe's history."""
        dataset, history, state = self.dataset, self.history, {}
        joined = [version]
        if self._start is not None or history is None:
            history = History(self._start or version, version, time.time_ns(), 0)
            joined, self._start, state = [history.base, version], None, {"damaged": None}
        new = Version(step, self.recipe, time.time(), size_of(tree or {}), {})
        rows = {each: dataset.version(each) or new for each in joined}
        owner = {self.recipe: history.epoch}
        edits = dataset.state.get("edits", 0)
        history = history._replace(
            base=base or history.base, tip=version, edits=edits, finished=False
        )
        return {
            "versions": {key: row._replace(owners=row.owners | owner) for key, row in rows.items()},
            "histories": {self.recipe: history},
            "state": state,
        }

    def finish(self, *, complete: bool) -> None:
        """Note whether the recipe got to its end, and let go of snapshots that nobody needs."""
        dataset = self.dataset
        if not dataset.ledger.writable or dataset.state.get("intent"):
            return
        if complete:
            self._mark_finished()
            if isinstance(root := self._session.plan.root, Task) and root.name in self._left:
                row = dataset.version(dataset.head)
                if row and row.step == root.name:
                    _left_by_calls.add((dataset.path, self.recipe, dataset.head))
        elif self._has_begun and self._start == dataset.head and (history := self.history):
            # So that --resume goes on with this run, when the last can't be gone back into.
            if not dataset.can_reach(history.base) and "damaged" not in dataset.state:
                dataset.update(**self._own(dataset.head))
        if left := dict(self._left.items() - dataset.ledger.sections["left"].items()):
            dataset.update(left=left)
        keep = dataset.ledger.sections["keep"]
        if self._session.keep == "cache" and self._start is None:
            brief = [v for v in dataset.snapshots.saved if keep.get(v, "run") == "run"]
            if ours := list(filter(self.is_ours, brief)):
                dataset.update(keep=dict.fromkeys(ours, "cache"))
        needed = eviction.reasons_to_keep(dataset)
        spare = [v for v in dataset.snapshots.saved if keep.get(v, "run") == "run"]
        if not dataset.histories() and keep.get(dataset.head) == "cache":
            needed.pop(dataset.head, None)
            spare.append(dataset.head)
        eviction.drop(dataset, [version for version in spare if version not in needed])
        limit = eviction.size_limit(dataset, self._session.run.settings.cache.snapshots)
        eviction.shrink(dataset, limit, needed)
        eviction.forget_old_versions(dataset)

    def save_result(self) -> None:
        """With the cache on, the last version is saved too, so that an edit of it can be undone."""
        if self._has_written and self._session.keep == "cache":
            try:
                if not self.dataset.sync():
                    self.dataset.save("cache")
            except StoreError as error:
                self._session.run.warn(str(error))

    def _mark_finished(self) -> None:
        dataset = self.dataset
        if self._adopted and self._start is not None and self.used:
            if self.history or dataset.state.get("damaged"):
                dataset.update(**self._own(dataset.head))
        history = self.history
        if history and self._start is None and not self.obstacle and self.cursor == dataset.head:
            if not history.finished or history.tip != dataset.head:
                done = history._replace(finished=True, tip=dataset.head)
                dataset.update(histories={self.recipe: done})


def _outermost(step: str) -> str:
    """The name of the step or loop of a recipe that this task is in."""
    return re.split(r"[.\[]", step)[0]


def _after(version: str, versions: list[str]) -> list[str]:
    return versions[versions.index(version) + 1 :] if version in versions else versions
