"""Bringing one process up to date with what the other jobs of its run have done."""

import os
from bisect import bisect_right
from collections.abc import Callable
from pathlib import PurePath

from shinobi.backends import get_backend
from shinobi.clusters import LinkingLauncher
from shinobi.detached.submission import Order, Submission
from shinobi.engine.api import Target, planner, with_choices
from shinobi.engine.progress import Progress
from shinobi.engine.run import Call, Run
from shinobi.exceptions import RerunError, StepError
from shinobi.plan import Plan, Task
from shinobi.plan.hazards import by_position
from shinobi.plan.nodes import Position
from shinobi.rerun.choices import Role
from shinobi.rerun.manifest import hash_of
from shinobi.rerun.session import Session
from shinobi.rerun.transaction import stored
from shinobi.results import StepResult
from shinobi.schema.templates import leaves
from shinobi.store.journal import Record
from shinobi.store.owner import Owner

_PLAIN = (str, int, float, PurePath)


class Replay:
    """The plan and session of a detached run, as a process that had run it all would have them."""

    def __init__(
        self,
        submission: Submission,
        order: Order,
        target: Target,
        part: str | None,
        *,
        dry: bool = False,
    ) -> None:
        self.submission, self.order = submission, order
        chosen = with_choices(target, None, order.choices)
        self.make_plan: Callable[[], Plan] = planner(chosen, order.inputs, order.overrides)
        self.plan = self.make_plan()
        self.run = run = Run(
            order.settings,
            submission.run,
            part,
            within=order.engine,
            may_fetch=not dry,
            keeps_manifest=order.provenance,
        )
        self.session = Session(run, self.plan, order.choices, dry=dry)
        self.call = Call(
            run, self.session, order.settings.backend.default, None, False, self.plan.overrides
        )
        self.launcher: LinkingLauncher = vars(get_backend(order.engine))["launcher"]
        self.launcher.attach(run)
        self.launcher.token = submission.run[-8:]
        #: What was known when the run was submitted.
        self.start: Record = {}
        #: Where jobs have taken claims.
        self.claimed: set[str] = set()

    def shape(self) -> str:
        """Of a plan that nothing has run in. It changes if the recipe builds another."""
        nodes = [self.plan.root, *self.plan.tasks()]
        constants = ([v for v in leaves(n.ref.params) if isinstance(v, _PLAIN)] for n in nodes)
        return hash_of([[node.name for node in nodes], *constants])

    def refuse_another_shape(self) -> None:
        """Raise unless the plan is the one that was submitted."""
        if self.shape() != self.submission.load("", "shape")["shape"]:
            raise RerunError(
                "it builds other steps or constants when it is loaded again, as each job must;"
                " make what varies (such as the time) an input"
            )

    def describe_start(self, owner: Owner) -> Record:
        """For `join`, from the process that has claimed the data and opened it."""
        session, claims = self.session, self.session.holdings.claims
        sets = {name: sorted(getattr(session, name)) for name in ("approved", "adopted", "given")}
        return sets | {
            "owner": owner,
            "tick": self.run.start_time(),
            "redo": session.redo,
            "claims": claims.held,
            "read_only": sorted(claims.read_only),
            "chains": self.chain_states(),
        }

    def join(self) -> None:
        """Become a part of the run, under its claims."""
        session, run = self.session, self.run
        self.start = start = self.submission.load("", "start")
        session.approved, session.adopted = set(start["approved"]), set(start["adopted"])
        session.given, session.redo, session.carried = (
            set(start["given"]),
            start["redo"],
            start["chains"],
        )
        run.tick, run.recorder.job = start["tick"], self.launcher.own_job()
        run.recorder.host = os.uname().nodename
        session.holdings.owner = Owner(*start["owner"])
        session.holdings.claims.inherit(start["claims"], start["read_only"])
        self.claimed = set(start["claims"])

    def begin(self, *, quiet: bool) -> None:
        """Start the plan. `quiet` leaves it to others to record what follows from results."""
        self.session.first_verdict = self.submission.first_verdict
        self.progress = Progress(self.plan, self.session, quiet=quiet)
        #: Tasks that could start, and have no good result.
        self.open: list[Task] = []

    def catch_up(self, until: str | None = None, near: Position = (float("inf"),)) -> None:
        """Take the results that there are; only as many as it needs for the task `until`."""
        ready = self.progress.ready
        while ready:
            # Those just before it are the likeliest to be what it waits for.
            task = ready.pop(max(bisect_right(ready, near, key=by_position) - 1, 0))
            if task.name == until:
                self.open.append(task)
                return
            result = self.submission.load("results", task.name)
            if result.get("left") or self.session.selection.role(task) is Role.OMITTED:
                self.progress.leave_out(task)
            elif "outputs" in result:
                self._take(task, result)
            else:
                self.open.append(task)

    def _take(self, task: Task, record: Record) -> None:
        session, scope = self.session, task.scope
        task.key = record["key"]
        session.made.update(dict.fromkeys(record["made"], task))
        session.put_back = session.put_back.difference(record["made"]).union(record["put_back"])
        session.vouched.update(record["vouched"])
        self.adopt_states(record)
        outputs = scope.outputs_model.model_validate(record["outputs"], by_name=True)
        inputs = task.inputs.model or scope.inputs_model.model_construct(**task.inputs.values)
        details = {"cached": record["cached"], "kind": task.kind, "job_id": record["job"]}
        self.progress.finish(task, StepResult(scope.name, 0, outputs, inputs, **details))

    def adopt_states(self, record: Record) -> None:
        """Take the datasets as a job left them, or found them."""
        self.session.carried.update(record.get("chains", ()))
        self.claimed.update(map(os.path.dirname, record.get("chains", ())))

    def chain_states(self) -> dict[str, Record]:
        """Of the datasets that this process has open."""
        return {path: chain.state() for path, chain in list(self.session.chains.items())}

    def result_of(
        self, task: Task, result: StepResult, vouched: set[str], put_back: set[str]
    ) -> Record:
        """What `_take` needs. The sets are the session's from before the task."""
        session = self.session
        if (outputs := stored(result.outputs)) is None:
            raise StepError(
                f"the outputs of step {task.name!r} can't be stored as JSON, so later jobs can't"
                " have them; return plain values, or write a file"
            )
        return {
            "outputs": outputs,
            "key": task.key,
            "cached": result.cached,
            "job": self.run.recorder.job,
            "made": task.made,
            "vouched": sorted(session.vouched - vouched),
            "put_back": sorted(session.put_back - put_back),
        }
