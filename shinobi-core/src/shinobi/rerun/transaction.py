"""One task's dealings with the data: reuse, or prepare and then commit or roll back."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from shinobi.cache import brief_hash
from shinobi.exceptions import ShinobiError
from shinobi.plan import Mode, Task
from shinobi.plan.access import contains
from shinobi.rerun import manifest, undeclared
from shinobi.rerun.choices import Role
from shinobi.rerun.footprint import footprint_of
from shinobi.rerun.observer import Observer
from shinobi.rerun.products import Products
from shinobi.rerun.reuse import Hit, Reuse, moves_of
from shinobi.rerun.session import Session
from shinobi.rerun.targets import targets_of
from shinobi.rerun.upstream import upstream_keys
from shinobi.schema.annotations import path_fields, values_of
from shinobi.schema.params import Mutability
from shinobi.schema.templates import paths_in
from shinobi.store.fingerprints import Tree, digest, listing
from shinobi.store.journal import Record
from shinobi.store.records import CALLED, PRESENT, SEEN, made_in

if TYPE_CHECKING:
    from shinobi.rerun.chains import Chain
    from shinobi.rerun.reading import ReadOnly

#: The backend, program, image and virtualenv of a step.
Tool = tuple[str, str, str | None, str | None]


class Transaction:
    """`parent` is that of the function which called the task. Its record covers its calls' too."""

    def __init__(
        self,
        session: Session,
        task: Task,
        parent: "Transaction | None",
        tool: Tool | None,
        identify: Callable[[Any], str | None],
        sources: Iterable[str] = (),
    ) -> None:
        self.session, self.task, self._parent, self._identify = session, task, parent, identify
        self.role: Role = session.selection.role(task) if parent is None else parent.role
        self.footprint = footprint_of(task, session, sources)
        self.observer = observer = Observer(session, task)
        datasets = self.footprint.datasets
        for directory in filter(os.path.isdir, self.footprint.reads) if session.chains else ():
            inside = (path for path in list(session.chains) if contains(directory, path))
            datasets |= {path: False for path in inside if path not in datasets}
        self.chains = {path: observer.chain(path, writes) for path, writes in datasets.items()}
        self.products = Products(session, task, self.footprint, observer)
        self._code = manifest.code_of(task, session.plan.overrides.values)
        self.tool = tool
        self._tool = tool and (tool, identify(tool))
        self.manifest: manifest.Manifest = {
            "inputs": manifest.inputs_of(task),
            "code": manifest.as_at_first(self._code),
            "definition": manifest.definition_of(task, self._tool and self._tool[1], bool(tool)),
            "after": upstream_keys(task),
        }
        self._is_contained = undeclared.is_contained(session, tool)
        if self._is_contained and (variables := undeclared.container_variables(task, session)):
            self.manifest["definition"]["a variable of its container"] = brief_hash(variables)
        self._record: Record = {"before": {}, "after": {}, "products": {}, "tools": []}
        #: Its record, once it has succeeded or been reused.
        self.concluded: Record | None = None
        self._inputs: dict[str, str | None] | None = None
        self._writing: list[Chain] = []
        self._read_only: ReadOnly | None = None
        #: The files that it names in mere text, as they were when it began.
        self._named: dict[str, Tree] = {}
        self._calls = 0
        self._lock = threading.Lock()

    def inputs(self) -> dict[str, str | None]:
        """The version that each input has, or would have, in a fresh run."""
        expected = self.observer.expected
        if self._inputs is None:
            reads = self.footprint.reads.items()
            self._inputs = {path: expected(path, is_place=is_place) for path, is_place in reads}
        own = self.footprint.products
        return self._inputs | {path: expected(path) for path in self.chains if path not in own}

    def key(self) -> str | None:
        """None in a rehearsal, if something that it depends on isn't known."""
        inputs = sorted((self.session.relative(p), v) for p, v in self.inputs().items())
        parts = [*(section.values() for section in self.manifest.values()), dict(inputs).values()]
        return (
            None
            if any(None in part for part in parts)
            else manifest.hash_of((self.manifest, inputs))
        )

    def judge(self) -> Hit | str | None:
        """A result to reuse, or else the reason for running; None if reuse isn't asked for."""
        session, task = self.session, self.task
        cache = session.option(task, "cache")
        if self.role is Role.FORCED:
            return "it was asked for"
        if session.choices.restart or not (cache or session.resumes):
            return None
        if not cache and task.opts_out:
            return "its cache is off"
        if task.name in session.redo:
            return session.redo[task.name]
        if session.overwrites.allow(task) and targets_of(task):
            return "its dataset is overwritten"
        for name, mutability in task.scope.input_mutability.items():
            if mutability is Mutability.MUTABLE and name not in path_fields(
                task.scope.inputs_model
            ):
                if not isinstance(task.inputs.values.get(name), str | None):
                    return f"it changes {name}, which is not on disk"
        reuse = Reuse(session, task, self.observer, self.inputs(), self._identify)
        return reuse.find(self.manifest, self.footprint.products)

    def reuse(self, hit: Hit) -> None:
        """Go on as if the step had run."""
        session, record = self.session, hit.record
        for path, version in moves_of(record).items():
            place = session.absolute(path)
            if not os.path.islink(place) and (chain := self.observer.chain_if_any(place)):
                chain.skip_to(version, self.task.name, created=path not in record["after"])
        session.vouched.update(map(session.absolute, record.get("sentinels", ())))
        if not session.rehearsing and (hit.is_new or self.observer.trees):
            self._store(record | {"step": self.task.name} if hit.is_new else {})
        self._conclude(record)

    def begin(self, admit: Callable[[], None] | None = None) -> None:
        """Give the step the data that it would have in a fresh run, and a way back.

        `admit` may refuse that data, before anything is saved.
        """
        for chain in self.chains.values():
            chain.provide()
        if admit:
            admit()
        self.task.key = self.key()
        self._record["before"] = {self.session.relative(p): v for p, v in self.inputs().items()}
        self._begin_writes()
        self.products.clear_the_way()
        self._note_undeclared()
        # In a container they are mounted read-only.
        if not self._is_contained and any(a.mode is Mode.READ for a in self.task.accesses):
            from shinobi.rerun.reading import ReadOnly

            self._read_only = ReadOnly(self)

    def _note_undeclared(self) -> None:
        """Like what its calls read, these are in its record, and looked for only when it runs."""
        session, task = self.session, self.task
        modules = dict.fromkeys(undeclared.python_modules(task, session, self.tool))
        for path in (*modules, *undeclared.files_named(task, session)):
            is_later = path in session.planned and path not in session.made
            if is_later or session.dataset_around(path) or any(path in p for p in self.footprint):
                continue
            if (chain := session.chains.get(path)) and chain.cursor != chain.dataset.head:
                chain.provide()
            tree = self.observer.look(path)
            if path in modules:
                self._record["before"][session.relative(path)] = digest(tree)
            else:
                self._named[path] = tree

    def _note_named_inputs(self) -> None:
        """A file that the step has written, such as a log, is no input."""
        for path, tree in self._named.items():
            old, new = tree.get(""), listing(path).get("")
            if old and new and (old.size, old.mtime) == (new.size, new.mtime):
                self._record["before"].setdefault(self.session.relative(path), digest(tree))

    def _begin_writes(self) -> None:
        for path, chain in self.chains.items():
            if self.footprint.datasets[path]:
                task, is_new = self.task, path in self.footprint.products
                strict = task.traits.enforcer is not None and not is_new
                chain.begin_write(task.name, task.written_columns(path), strict=strict)
                self._writing.append(chain)

    def _end_reads(self) -> None:
        if self._read_only:
            self._read_only.check()
            self._read_only.end(failed=False)
            self._read_only = None

    def _end_writes(self) -> None:
        while self._writing:
            self._writing[-1].end_write(self.task.name)
            self._writing.pop()

    @contextmanager
    def handing_over(self) -> Iterator[None]:
        """While the step's function calls other steps, the data is theirs."""
        with self._lock:
            self._end_reads()
            self._calls += 1
            self._end_writes()
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls and not self.session.run.interrupts.number:
                    for chain in self.chains.values():
                        chain.provide()
                    self._begin_writes()

    def commit(self, outputs: BaseModel, sentinels: list[str]) -> None:
        """The step has succeeded."""
        session, record, task = self.session, self._record, self.task
        began = {path: record["before"].get(session.relative(path)) for path in self.chains}
        self._end_reads()
        self._end_writes()
        for path, chain in self.chains.items():
            if chain.cursor != began[path]:
                record["after"][session.relative(path)] = chain.cursor
        for path, kind in self.products.made(outputs).items():
            entry = [PRESENT if kind == PRESENT else self._version_made(path), kind]
            record["products"].setdefault(session.relative(path), entry)
        self._note_inputs_written(outputs)
        self._note_named_inputs()
        made = (
            (session.relative(a.path), a.field) for a in task.accesses if a.mode is not Mode.CREATE
        )
        record["fields"] = {path: field for path, field in made if path in record["products"]}
        record["purpose"] = self.products.purpose
        if task.opts_out:
            record["uncached"] = True
        if self._code:
            manifest.note_state(self._code, manifest.code_of(task, session.plan.overrides.values))
        if len(record["before"]) + len(record["tools"]) > len(self.inputs()):
            # What it has turned out to read is part of what it depends on.
            task.key = manifest.hash_of((task.key, record["before"], record["tools"]))
        record.update(step=task.name, key=task.key, manifest=self.manifest, outputs=stored(outputs))
        if record["outputs"] is None:
            record["spoilt"] = "its outputs can't be stored as JSON"
        if sentinels:
            record["sentinels"] = [session.relative(path) for path in sentinels]
        self._store(record)
        self._conclude(record)

    def _note_inputs_written(self, outputs: BaseModel) -> None:
        """A function may be told where to write by a path that happens to be there already."""
        if self.task.ref.func is None:
            return
        named = map(os.path.realpath, paths_in(values_of(outputs)))
        for path in [
            path for path in named if path in self.footprint.reads and os.path.isfile(path)
        ]:
            key, version = self.session.relative(path), digest(self.observer.look(path))
            if version != self._record["before"].get(key, version):
                del self._record["before"][key]
                self._record["products"][key] = [version, SEEN]

    def _version_made(self, path: str) -> str:
        if path in self.chains:
            return self.chains[path].dataset.head
        has_ledger = self.session.holdings.has_ledger(path) and not os.path.islink(path)
        if has_ledger:
            self.session.made.setdefault(path, self.task)
        chain = self.observer.chain(path, True) if has_ledger else None
        tree = self.observer.product(path, fresh=True)
        if chain and tree:
            chain.created(self.task.name, tree)
        return digest(tree)

    def _store(self, record: Record) -> None:
        try:
            self.observer.records.add({**record, "trees": self.observer.trees})
        except OSError as error:
            if self.session.run.journal:
                self.session.warn(f"steps can't be recorded for reuse: {error.strerror}")

    def _conclude(self, record: Record) -> None:
        session, self.task.key, self.concluded = self.session, record["key"], record
        if record["products"]:
            self.task.made = list(map(session.absolute, made_in(record)))
            session.made.update(dict.fromkeys(self.task.made, self.task))
            session.put_back.difference_update(self.task.made)
        if self._parent:
            self._parent._absorb(record, self._tool)

    def _absorb(self, child: Record, tool: Any) -> None:
        with self._lock:
            record = self._record
            if "spoilt" in child or "uncached" in child:
                record["spoilt"] = f"it calls step {child['step']!r}, which always runs"
            for path, version in child["before"].items():
                if path not in record["products"]:
                    record["before"].setdefault(path, version)
            for path, version in child["after"].items():
                if path in record["products"]:
                    record["products"][path] = [version, CALLED]
                else:
                    record["after"][path] = version
            for path, (version, _) in child["products"].items():
                record["products"][path] = [version, CALLED]
            for each in (*child["tools"], *([tool] if tool else ())):
                if each not in record["tools"]:
                    record["tools"].append(each)

    def made(self) -> dict[str, str]:
        """The version of each product, once the step has been committed."""
        return {self.session.absolute(p): entry[0] for p, entry in self._record["products"].items()}

    def written(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The paths that the step made, and those that it changed."""
        return tuple(made_in(self._record)), tuple(self._record["after"])

    def roll_back(self) -> list[str]:
        """Undo what the step did. Returns what to tell the user."""
        steps: list[Callable[[], Any]] = [self.products.roll_back]
        steps += [lambda dataset=chain.dataset: [dataset.roll_back()] for chain in self._writing]
        steps += [partial(self._read_only.end, failed=True)] if self._read_only else []
        notes, self._writing, self._read_only = [], [], None
        with self.session.run.interrupts.finishing():
            for step in steps:
                try:
                    notes += step()
                except (OSError, ShinobiError) as error:
                    notes.append(f"it could not be undone: {error}")
        if self.observer.trees:
            self._store({})
        return [note for note in notes if note]


def stored(outputs: BaseModel) -> dict[str, Any] | None:
    """Plain data from which the same outputs can be had again; None if there is none."""
    values = values_of(outputs)
    try:
        if all(isinstance(value, str | int | float | PurePath | None) for value in values.values()):
            plain = {n: str(v) if isinstance(v, PurePath) else v for n, v in values.items()}
        else:
            plain = outputs.model_dump(mode="json", warnings=False)
        return (
            plain
            if not values or type(outputs).model_validate(plain, by_name=True) == outputs
            else None
        )
    except (TypeError, ValueError):
        return None
