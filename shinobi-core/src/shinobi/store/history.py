"""All that is known of one run, finished or not: `read_run(find_run(None))`."""

import os
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import merge
from operator import itemgetter
from typing import Any, NamedTuple

from shinobi.events import Usage
from shinobi.store.journal import Record, records_in
from shinobi.store.owner import Owner
from shinobi.store.runs import RunRecord, earlier_runs, journal_paths, log_path

#: The states of a step that went wrong.
TROUBLE = ("failed", "killed", "interrupted")
#: Those of a step that has yet to end.
UNFINISHED = ("waiting", "queued", "running")


class Round(NamedTuple):
    """A place in a loop, counted from 1."""

    loop: str
    number: int


class Tool(NamedTuple):
    """What ran a step. `identity` changes when the program, the image or the virtualenv does."""

    backend: str
    program: str
    image: str | None
    venv: str | None
    identity: str | None


@dataclass
class Step:
    """A step of a run or, if `is_group`, a recipe or scatter that holds steps.

    Paths are relative to the workspace if they are in it. Times are seconds since 1970.
    """

    name: str
    #: cab, pyfunc, recipe or scatter; None if the journal has no graph.
    kind: str | None = None
    #: The name of its cab, function or recipe.
    scope: str | None = None
    is_group: bool = False
    #: The group that it is in, or the step whose function called it.
    parent: str | None = None
    #: Those with the same parent that it is wired to. They may be groups.
    needs: list[str] = field(default_factory=list)
    #: Other steps, anywhere, that it follows because one of the two writes a path of the other.
    waits_for: list[str] = field(default_factory=list)
    #: Every loop that it is in, outermost first.
    loops: list[Round] = field(default_factory=list)
    #: Its place in the scatter that is its parent. `NAME[*]` stands for slices not yet known.
    slice: int | None = None
    #: Any of cpus, memory (in bytes) and gpus.
    declared: dict[str, Any] = field(default_factory=dict)

    #: waiting, queued, running, ok, cached, skipped, failed, interrupted, killed or not run.
    #: A group's means nothing.
    status: str = "waiting"
    #: How often it started. The fields below are those of the last time.
    starts: int = 0
    started: float | None = None
    ended: float | None = None
    seconds: float | None = None
    #: Why it was not reused, in a run that reuses steps.
    reason: str | None = None
    #: Those that were set. Long values are cut short, and "nan" and "inf" are text.
    parameters: dict[str, Any] = field(default_factory=dict)
    #: For a function, its call after "# ".
    command: str | None = None
    tool: Tool | None = None
    #: A digest of its function, with the helpers and constants that this uses.
    code: str | None = None
    job: str | None = None
    host: str | None = None
    used: Usage | None = None
    outputs: dict[str, Any] = field(default_factory=dict)
    #: Paths, each with its version. A cached step has those of the run that it was taken from.
    read: dict[str, str] = field(default_factory=dict)
    made: dict[str, str] = field(default_factory=dict)
    changed: dict[str, str] = field(default_factory=dict)
    #: Only if it went wrong.
    returncode: int | None = None
    problem: str | None = None
    log: str | None = None


_GRAPH = (
    "kind", "scope", "is_group", "parent", "needs", "waits_for", "loops", "slice", "declared",
)  # fmt: skip
_WORK = ("parameters", "code", "outputs", "read", "made", "changed")
_PAUSE, _ASK_EVERY = 0.15, 2.0
_FIELDS = frozenset(Step.__dataclass_fields__)


class History:
    """A run, built up from its records."""

    def __init__(self, run: RunRecord) -> None:
        self.run = run
        #: Steps and groups by name, and the names within each; those at the top are under None.
        self.nodes: dict[str, Step] = {}
        self.children: dict[str | None, dict[str, None]] = defaultdict(dict)
        #: The target as the command was given it, and all the command's arguments.
        self.origin: str | None = None
        self.argv: list[str] | None = None
        self.host: str | None = None
        #: As HOST:DIRECTORY, where the products are if the run was sent to another host.
        self.remote: str | None = None
        self.version: str | None = None
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] = {}
        #: The error that ended the run, as it was shown.
        self.problem: str | None = None
        self._is_planned = False
        self._foreseen: dict[str, list[str]] = defaultdict(list)

    def walk(self, parent: str | None = None) -> Iterator[Step]:
        """The steps and groups within `parent`, at any depth, in the order of the plan."""
        for name in self.children.get(parent, ()):
            yield self.nodes[name]
            if name in self.children:
                yield from self.walk(name)

    def steps(self) -> list[Step]:
        """In that order, without the groups."""
        return [node for node in self.walk() if not node.is_group]

    def take(self, record: Record) -> None:
        """Add the next record."""
        kind = record.get("type")
        if kind in ("step-start", "step-end"):
            self._take_step(record, kind == "step-start")
        elif kind == "plan":
            self._take_plan(record)
        elif kind == "abandoned":
            for step in filter(None, map(self.nodes.get, record["steps"])):
                step.status = "not run" if step.status == "waiting" else step.status
        elif kind == "run":
            self.origin, self.argv = record.get("origin"), record.get("argv")
            self.host, self.version = self.host or record["owner"][0], record.get("version")
            if {"host", "path"} <= (address := Owner(*record["owner"]).address or {}).keys():
                self.host, self.remote = address["host"], "{host}:{path}".format(**address)
        elif kind == "queue":
            step = self._node(record["step"])
            step.status, step.started = record["status"], record["time"]
        elif kind == "products" and not self._is_planned:
            # All that the first journals say of what a step made, and with no version.
            paths = (*record["new"], *record["moved"])
            self._foreseen[record["step"]] += [p.removeprefix(f"{os.getcwd()}/") for p in paths]
        elif kind == "outcome":
            self.outputs, self.problem = record["outputs"], record["problem"]

    def _node(self, name: str, parent: str | None = None) -> Step:
        if name not in self.nodes:
            self.nodes[name] = Step(name, parent=parent)
            self.children[parent][name] = None
        return self.nodes[name]

    def _take_step(self, record: Record, is_start: bool) -> None:
        step = self._node(record["step"])
        if step.status not in ("waiting", "not run") and (is_start or "parameters" in record):
            graph = {name: getattr(step, name) for name in _GRAPH}
            vars(step).update(vars(Step(step.name, starts=step.starts, log=step.log, **graph)))
        known = vars(step)
        for name in _FIELDS.intersection(record):
            known[name] = record[name]
        if "tool" in record:
            step.tool = Tool(*record["tool"][: len(Tool._fields)])
        if "used" in record:
            step.used = Usage(*record["used"][: len(Usage._fields)])
        if is_start:
            step.status, step.started, step.starts = "running", record["time"], step.starts + 1
        elif "time" in record:
            step.ended = record["time"]
        elif step.started and step.seconds is not None:
            step.ended = step.started + step.seconds
            if step.status == "ok":
                step.made = dict.fromkeys(self._foreseen.pop(step.name, ()), "")

    def _take_plan(self, record: Record) -> None:
        self.inputs, self._is_planned = record.get("inputs", self.inputs), True
        if under := record.get("under"):
            kept = {row[0] for row in record["nodes"]}
            for old in [node for node in self.walk(under) if node.name not in kept]:
                del self.nodes[old.name]
                self.children.pop(old.name, None)
                self.children.get(old.parent, {}).pop(old.name, None)
        for name, kind, scope, parent, needs, more in record["nodes"]:
            node = self._node(name, parent)
            if node.kind is None:
                # By the clock of another host, it may have started before it was planned.
                del self.children[node.parent][name]
                self.children[parent][name] = None
            vars(node).update(more, kind=kind, scope=scope, parent=parent, needs=needs)
            if ((outer := self.nodes.get(parent)) and outer.loops) or "loops" in more:
                own = (Round(*level) for level in more.get("loops", ()))
                node.loops = [*(outer.loops if outer else ()), *own]


def _timed(path: str) -> list[tuple[float, Record]]:
    """A record that has no time of its own has that of the one before."""
    now: Any = 0.0
    with open(path, "rb") as file:
        return [(now := record.get("time", now), record) for record in records_in(file)]


def read_run(run: RunRecord) -> History:
    """From every file of its journal."""
    history = History(run)
    for _, record in merge(*map(_timed, journal_paths(run.id)), key=itemgetter(0)):
        history.take(record)
    for step in history.steps():
        if run.status != "running" and step.status in UNFINISHED:
            stopped = "interrupted" if run.status == "interrupted" else "killed"
            step.status = stopped if step.starts else "not run"
        if step.starts:
            step.log = log_path(run.id, step.name)
            step.command = step.command or _first_line(step.log)
    return history


def following(run: RunRecord) -> Iterator[History]:
    """The run as it is, several times a second, until it has ended."""
    seen, history, pause, due = None, None, _PAUSE, 0.0
    while True:
        sizes, began = [_size(path) for path in journal_paths(run.id)], time.monotonic()
        # Whether a run lives may be a question to a cluster, so it is not asked each time.
        if began > due or not seen or sizes[0] != seen[0]:
            run, due = RunRecord.read(run.id), began + _ASK_EVERY
        if history is None or sizes != seen or run != history.run:
            seen, history = sizes, read_run(run)
            pause = max(_PAUSE, 5 * (time.monotonic() - began))
        yield history
        if run.status != "running":
            return
        time.sleep(pause)


def _size(path: str) -> int:
    # NFS gives a fresh size only for a file that is opened.
    with open(path, "rb") as file:
        return file.seek(0, os.SEEK_END)


def origin_of(history: History, cached: Step) -> History | None:
    """The run that did the work of a cached step, if that is still on record."""
    for other in map(read_run, earlier_runs(history.run)):
        step = other.nodes.get(cached.name)
        if step and step.status == "ok" and all(vars(step)[n] == vars(cached)[n] for n in _WORK):
            return other
    return None


def continuation(history: History) -> str | None:
    """The command that goes on with a run that the command began, and that stopped part-way."""
    words = history.argv or []
    # Each of the options before the subcommand has a value.
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 1 if "=" in words[at] else 2
    if history.run.status in ("ok", "running") or words[at : at + 1] not in (["run"], ["compile"]):
        return None
    target = words.index(history.origin or "", at + 1)
    ours = [f"--{name}" for name in ("restart", "resume")]
    before = [word for word in words[at + 1 : target] if word not in ours]
    after = [word for word in words[target:] if word not in ours or word[2:] in history.inputs]
    program = "shinobi" if os.path.basename(sys.argv[0]) == "shinobi" else "ninja"
    return shlex.join([program, *words[: at + 1], "--resume", *before, *after])


def _first_line(path: str) -> str | None:
    """The first journals left the command to the log."""
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.readline(1 << 20)).removesuffix("\n")
    return None
