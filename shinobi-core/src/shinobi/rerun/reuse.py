"""Whether an earlier result of a task still stands, and if not, why."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, ValidationError

from shinobi.exceptions import shortlist
from shinobi.plan import Task
from shinobi.rerun.manifest import Manifest, differences, hash_of
from shinobi.rerun.observer import Observer
from shinobi.store.fingerprints import ABSENT, digest
from shinobi.store.journal import Record
from shinobi.store.records import ADOPTED, PRESENT, made_in

if TYPE_CHECKING:
    from shinobi.rerun.session import Session


class Hit(NamedTuple):
    """A result that may be used. `record` is new if edited products were adopted."""

    record: Record
    outputs: BaseModel
    is_new: bool


class Reuse:
    """Holds a task's earlier records against its manifest, its inputs and the disk."""

    def __init__(
        self,
        session: "Session",
        task: Task,
        observer: Observer,
        inputs: Mapping[str, str | None],
        identify: Callable[[Any], str | None],
    ) -> None:
        self._session, self._task, self._observer = session, task, observer
        self._expected = {session.relative(path): version for path, version in inputs.items()}
        self._inputs = list(self._expected)
        self._identify = identify
        self._adopted: dict[str, list[str]] = {}

    def find(self, manifest: Manifest, products: list[str]) -> Hit | str:
        """A hit, or the reason for running."""
        records = self._observer.records.of_step(self._task.name)
        alike = [record for record in records if record["manifest"] == manifest]
        reason = None
        for record in alike + self._observer.records.of_other_slices(self._task.name, manifest):
            self._adopted = {}
            problem = next(self._problems(record, products), None)
            if problem is None:
                return self._hit(record)
            reason = reason or problem
        if not records:
            return "it has not run before"
        if reason and records[0]["manifest"] == manifest:
            return reason
        changes = list(dict.fromkeys(differences(records[0]["manifest"], manifest)))
        own = [change for change in changes if not change.startswith("step ")]
        known = [change for change in own if not change.endswith("not known yet")]
        return shortlist(known, 3) or next(iter(changes), reason or "its tool is not known")

    def _hit(self, record: Record) -> Hit | str:
        try:
            model = self._task.scope.outputs_model
            outputs = model.model_validate(record["outputs"], by_name=True)
        except ValidationError:
            return "its stored outputs no longer fit"
        if self._adopted:
            key, products = hash_of((record["key"], self._adopted)), record["products"]
            record = {**record, "key": key, "products": products | self._adopted, "trees": {}}
            for path in self._adopted:
                if chain := self._observer.chain_if_any(self._session.absolute(path)):
                    chain.adopt()
        return Hit(record, outputs, bool(self._adopted) or record["step"] != self._task.name)

    def _problems(self, record: Record, products: list[str]) -> Iterator[str]:
        session = self._session
        if "spoilt" in record:
            yield record["spoilt"]
        for path in self._inputs:
            if path not in record["before"] and path not in record["products"]:
                yield f"{path} is a new input"
        for path in map(session.relative, products):
            if path not in record["products"]:
                yield f"{path} is a new product"
        for path, version in record["before"].items():
            if path not in self._expected:
                self._expected[path] = self._observer.expected(session.absolute(path))
            if self._expected[path] != version:
                yield self._why_changed(path)
        for job, tool in record["tools"]:
            if self._identify(job) != tool:
                yield f"the tool {job[1]} changed"
        for path, (version, _) in record["products"].items():
            if path not in record["after"] and version != ABSENT:
                yield from self._product_problems(path, version, record)
        yield from self._leftovers(record)
        if not session.rehearsing and self._task.name not in session.approved:
            for path, version in moves_of(record).items():
                chain = self._observer.chain_if_any(session.absolute(path))
                if (path in record["after"] and not chain) or (
                    chain and not chain.dataset.can_reach(version)
                ):
                    if path not in self._adopted:
                        yield f"the version of {path} that it left is gone"
        for path in record["after"]:
            if not session.holdings.has_ledger(session.absolute(path)):
                yield f"the version of {path} that it left is gone"

    def _leftovers(self, record: Record) -> Iterator[str]:
        """What a later result of the step has made, and this one would not have."""
        for newer in self._observer.records.of_step(record["step"]):
            if newer is record:
                return
            is_alike = record["purpose"] and newer["purpose"] == record["purpose"]
            for path in moves_of(newer).keys() - moves_of(record).keys() - newer["after"].keys():
                if (is_alike or path in record["products"]) and os.path.lexists(
                    self._session.absolute(path)
                ):
                    yield f"{path} is left from another run of it"

    def _why_changed(self, path: str) -> str:
        session = self._session
        if chain := session.chains.get(session.absolute(path)):
            return chain.why_changed()
        is_product = session.absolute(path) in session.made or self._expected[path] is None
        return f"an earlier step makes {path} again" if is_product else f"{path} changed"

    def _product_problems(self, path: str, version: str, record: Record) -> Iterator[str]:
        session, observer = self._session, self._observer
        place = session.absolute(path)
        if not os.path.lexists(place):
            # A later step may have deleted it, which is just another version.
            if not ((gone := observer.chain_if_any(place)) and gone.has(version)):
                yield f"{path} is missing"
        elif place in session.pending:
            yield f"an earlier step makes {path} again"
        elif version != PRESENT:
            chain = None if os.path.islink(place) else observer.chain_if_any(place)
            present = chain.dataset.head if chain else digest(observer.product(place))
            if chain.has(version) if chain else present == version:
                return
            if observer.records.was_left(path, present) or (
                chain and not chain.obstacle and chain.is_ours(present)
            ):
                yield f"{path} was made again since"
            elif session.choices.adopt and record is observer.records.of_step(record["step"])[0]:
                self._adopted[path] = [present, ADOPTED]
            else:
                yield f"{path} was edited"


def moves_of(record: Record) -> dict[str, str]:
    """The version that the step left at each path that it made or changed."""
    return made_in(record) | dict(record["after"])
