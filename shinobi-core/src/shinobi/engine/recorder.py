"""What a run's journal says of its plan and its steps. `shinobi.store.history` reads it."""

import math
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from shinobi import __version__
from shinobi.backends import Exit, PairedBackend, Sink
from shinobi.events import StepFinished, Stream
from shinobi.plan import Close, Group, Node, Plan, Task
from shinobi.policies import command_line
from shinobi.rerun.manifest import hash_of
from shinobi.rerun.reuse import moves_of
from shinobi.schema.templates import is_known
from shinobi.secrets import MASK
from shinobi.store.journal import Record
from shinobi.store.owner import Owner

if TYPE_CHECKING:
    from shinobi.rerun.transaction import Transaction

# A value is cut to this many characters, items and levels, so that an array can't swell the record.
_CHARACTERS, _ITEMS, _DEPTH = 4000, 200, 4


class Recorder:
    """Turns what happens into records, and hands them to `write`."""

    def __init__(self, write: Callable[[Record], None], part: str | None) -> None:
        self._write, self._part = write, part
        #: In a job on a cluster, its id and its host, for every step that it runs.
        self.job: str | None = None
        self.host: str | None = None
        self._started: set[Task] = set()
        self._starts = 0

    def solitude(self) -> int:
        """0 if several steps are running. Else a number that changes when another starts."""
        return self._starts if len(self._started) == 1 else 0

    def header(self, target: str, origin: str | None, owner: Sequence[Any] | None) -> Record:
        """The first record of a run, or of a part."""
        header = {
            "time": time.time(),
            "version": __version__,
            "owner": owner or Owner.this_process(),
        }
        if self._part:
            return {"type": "part", "part": self._part, **header}
        argv = sys.argv[1:] if origin in sys.argv[1:] else None
        return {"type": "run", "target": target, **header, "origin": origin, "argv": argv}

    def planned(self, plan: Plan) -> None:
        """The graph of the run, or of a call that a step's function makes."""
        root, caller = plan.root, plan.root.caller
        record: Record = {"type": "plan", "time": time.time()}
        if caller is None:
            record["inputs"] = _values(root.inputs.values)
        # The outermost recipe is the run itself, and a function's own scope is its step.
        is_bare = isinstance(root, Group) and not root.ref.scatter
        hidden = root if (root.name == caller.name if caller else is_bare) else None
        nodes = (node for node in plan.nodes() if node is not hidden)
        self._write(record | {"nodes": _graph(plan, nodes, hidden)})

    def expanded(self, plan: Plan, scatter: Group) -> None:
        """The slices of a scatter, in place of those that were foreseen."""
        nodes = _graph(plan, scatter.descendants(), None)
        self._write({"type": "plan", "time": time.time(), "under": scatter.name, "nodes": nodes})

    def started(
        self, task: Task, transaction: "Transaction | None", command: str, reason: str | None
    ) -> None:
        """`command` is about to run."""
        self._started.add(task)
        self._starts += 1
        record = {"type": "step-start", "step": task.name, "time": time.time(), "command": command}
        if reason:
            record["reason"] = reason
        if task.resources:
            # A second try may ask for more than the plan did.
            record["declared"] = _values(vars(task.resources))
        if self.job or self.host:
            record.update(job=self.job, host=self.host)
        self._write(_with_definition(record, task, transaction))

    def queued(self, task: Task, sink: Sink) -> Sink:
        """Its job waits on a cluster until the returned sink is first called, even with nothing."""
        is_waiting = True

        def note(status: str) -> None:
            self._write({"type": "queue", "step": task.name, "time": time.time(), "status": status})

        def take(stream: Stream, data: bytes) -> None:
            nonlocal is_waiting
            if is_waiting:
                is_waiting = False
                note("running")
            if data:
                sink(stream, data)

        note("queued")
        return take

    def ended(
        self, task: Task, transaction: "Transaction | None", end: StepFinished, done: Record | None
    ) -> None:
        """`done` is the step's record for reuse, if it succeeded now or before."""
        record: Record = {"type": "step-end", "step": task.name, "time": time.time()}
        record["status"], record["seconds"] = end.status, round(end.seconds, 3)
        if task in self._started:
            self._started.remove(task)
        else:
            _with_definition(record, task, transaction)
            if task.traits.cab and task.inputs.model is not None:
                record["command"] = command_line(task.argv, task.traits.cab.env)
        if end.used:
            record["used"] = end.used
        if end.problem:
            record.update(problem=end.problem, returncode=end.returncode or None)
        if end.job or end.host or self.job or self.host:
            record.update(job=end.job or self.job, host=end.host or self.host)
        if done:
            record["outputs"] = _values(done["outputs"] or {})
            if done["before"] or done["products"] or done["after"]:
                made = {p: v for p, v in moves_of(done).items() if p not in done["after"]}
                record.update(read=done["before"], made=made, changed=done["after"])
        self._write(record)

    def skipped(self, task: Task) -> None:
        """Its loop was over before its round came."""
        self._write(
            {"type": "step-end", "step": task.name, "time": time.time(), "status": "skipped"}
        )

    def abandoned(self, nodes: Iterable[Node]) -> None:
        """Those of these that haven't run now never will."""
        self._write({"type": "abandoned", "time": time.time(), "steps": [n.name for n in nodes]})

    def lost(self, step: str, problem: str, ended: Exit | None = None) -> None:
        """A step has failed outside the pipeline: before it, or with its whole job."""
        record = {"type": "step-end", "step": step, "time": time.time(), "status": "failed"}
        job, host = (ended.job, ended.host) if ended else (self.job, self.host)
        self._write(record | {"problem": problem.partition("\n")[0], "job": job, "host": host})

    def outcome(self, outputs: Mapping[str, Any], problem: str | None) -> None:
        """What the run gave, or the error that ended it."""
        if outputs or problem:
            self._write({"type": "outcome", "outputs": _values(outputs), "problem": problem})

    def close(
        self, status: str, seconds: float, outputs: Mapping[str, Any], problem: str | None
    ) -> None:
        """The last record is short, since a listing reads only the journal's end."""
        self.outcome(outputs, problem)
        end = {"type": "run-end", "status": status, "seconds": round(seconds, 3)}
        self._write(end | {"time": time.time()})


def conceal(secrets: Mapping[str, str]) -> None:
    """Mask these values of `--set` in `sys.argv`, which a run's header keeps."""
    for key, text in secrets.items():
        sys.argv[1:] = [word.replace(f"{key}={text}", f"{key}={MASK}") for word in sys.argv[1:]]


def _graph(plan: Plan, nodes: Iterable[Node], hidden: Node | None) -> list[list[Any]]:
    """For each node: its name, kind, scope, parent and sources, and then anything unusual."""
    rows, kinds = [], {}
    for node in nodes:
        if type(node) is Close:
            continue
        group, ref = node.group, node.ref
        more: Record = {}
        if (key := (id(node.scope), id(ref.func))) not in kinds:
            kinds[key] = node.kind
        outer = (group.caller if group is hidden else group) if group else node.caller
        needs = [other.name for other in node.needs if other is not group]
        if ref.loop:
            prefix = node.name.removesuffix(ref.name)
            more["loops"] = [[prefix + level.loop, level.index] for level in ref.loops()]
        if group and group.ref.scatter:
            more["slice"] = node.index
        if node.resources:
            more["declared"] = _values(vars(node.resources))
        if isinstance(node, Task) and node.accesses:
            if blockers := {other.name for other in plan.hazards.blockers(node)}.difference(needs):
                more["waits_for"] = sorted(blockers)
        kind = "scatter" if ref.scatter else kinds[key]
        if isinstance(node, Group):
            more["is_group"] = True
        rows.append([node.name, kind, node.scope.name, outer and outer.name, needs, more])
    return rows


def _with_definition(record: Record, task: Task, transaction: "Transaction | None") -> Record:
    record["parameters"] = _values(task.inputs.values)
    if transaction:
        if tool := transaction.tool:
            name, program, image, venv = tool
            if image or venv:
                # A step may name an image or a virtualenv that its backend has no use for.
                backend = transaction.session.run.backend(name)
                if isinstance(backend, PairedBackend):
                    image = image if "images" in backend.runtime.capabilities else None
                    venv = venv if "virtualenvs" in backend.runtime.capabilities else None
            record["tool"] = name, program, image, venv, transaction.session.tools.get(tool)
        if code := transaction.manifest["code"]:
            record["code"] = hash_of(code)[:16]
    return record


def _values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value if type(value) is int else _plain(value, _DEPTH)
        for name, value in values.items()
        if value is not None
    }


def _plain(value: Any, depth: int) -> Any:
    """As JSON can hold it. What is cut short ends in a checksum, so that a change still shows."""
    if type(value) in (int, bool, type(None)) or (
        isinstance(value, float) and math.isfinite(value)
    ):
        return value
    if isinstance(value, str | PurePath):
        return _cut(str(value))
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, set | frozenset):
        value = sorted(value, key=_text)
    if not (depth and isinstance(value, list | tuple | dict)):
        return _cut(_text(value))
    if isinstance(value, dict):
        items = {str(k): _plain(v, depth - 1) for k, v in islice(value.items(), _ITEMS)}
        return items | {"...": _rest(value)} if len(value) > _ITEMS else items
    listed = [_plain(each, depth - 1) for each in value[:_ITEMS]]
    return [*listed, _rest(value)] if len(value) > _ITEMS else listed


def _text(value: Any) -> str:
    try:
        return repr(value) if is_known(value) else str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _checksum(text: str) -> str:
    return f"#{zlib.crc32(text.encode(errors='replace')):08x}"


def _cut(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}... {_checksum(text)}"


def _rest(items: Any) -> str:
    return f"and {len(items) - _ITEMS} more {_checksum(_text(items))}"
