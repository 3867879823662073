"""Which tasks may start, as others finish, fail or are skipped."""

from bisect import insort
from collections import deque
from typing import Any

from shinobi import events
from shinobi.engine.gathering import gather
from shinobi.engine.loops import Verdicts
from shinobi.exceptions import ParameterError, in_step
from shinobi.plan import Close, Group, Node, Plan, State, Task
from shinobi.plan.hazards import by_position
from shinobi.rerun.session import Session
from shinobi.results import StepResult
from shinobi.schema.annotations import values_of
from shinobi.schema.templates import is_known
from shinobi.steps.loops import passthrough_result, stand_in

Outcome = StepResult | BaseException


class Progress:
    """The state of one plan. Not thread-safe: the scheduler holds a lock around each call."""

    def __init__(self, plan: Plan, session: Session, *, quiet: bool = False) -> None:
        self.plan, self._run, self._rehearsing = plan, session.run, session.rehearsing
        self._records = not (quiet or session.rehearsing)
        #: Tasks that wait only for a worker and the budget, in order of position.
        self.ready: list[Task] = []
        self.failures: list[tuple[Node, Outcome]] = []
        self._verdicts = Verdicts(session)
        self._due: deque[Node] = deque([plan.root])
        self._blockers: dict[Task, set[Task]] = {}
        self._advance()

    def finish(self, task: Task, outcome: Outcome) -> None:
        """Take note of how `task` ended."""
        if isinstance(outcome, StepResult) and outcome.success:
            task.outputs = values_of(outcome.outputs)
            self._complete(task, outcome)
        else:
            self._fail(task, outcome)
        self._advance()

    def leave_out(self, task: Task) -> None:
        """`task` won't run, and so nothing that needs it can."""
        self._abandon(task, task)
        self._advance()

    def assume(self, task: Task) -> None:
        """In a rehearsal, go on as if `task` had run."""
        task.assumed = True
        self._complete(task, None)
        self._advance()

    def _advance(self) -> None:
        while self._due:
            node = self._due.popleft()
            try:
                if node.state is State.WAITING and not self._skip(node):
                    self._visit(node)
            except Exception as error:
                self._fail(node, error)

    def _visit(self, node: Node) -> None:
        """All that `node` is wired to is done."""
        self.plan.refresh(node, early=True)
        if isinstance(node, Task):
            self._queue(node)
        elif isinstance(node, Group):
            self._open(node)
        elif any(other.assumed for other in node.needs) and self._rehearsing:
            node.assumed = True
            self._complete(node, None)
        elif isinstance(node, Close):
            try:
                result = gather(node, self._run.settings.log)
            except ParameterError as error:
                raise in_step(node.name, error) from None
            node.outputs = values_of(result.outputs)
            self._complete(node, result)

    def _queue(self, task: Task) -> None:
        blockers = self.plan.hazards.blockers(task) if task.accesses else None
        if not blockers:
            insort(self.ready, task, key=by_position)
        elif dead := [other for other in blockers if other.state is State.DEAD]:
            self._abandon(task, dead[0].blamed)
        else:
            self._blockers[task] = blockers
            for other in blockers:
                other.blocked.append(task)

    def _open(self, group: Group) -> None:
        group.assumed = bool(group.unknowns)
        if not group.ref.scatter:
            self.plan.refresh(group, early=self._rehearsing)
        elif group.length is not None:
            if group.length != len(group.members) or any(n.ghost for n in group.members.values()):
                for node in self.plan.expand(group):
                    self._release(node)
                if self._records:
                    self._run.recorder.expanded(self.plan, group)
        self._complete(group, None)

    def _skip(self, node: Node) -> bool:
        """Pass over `node` if it is in a round after the one that converged."""
        group = node.group
        if group is None:
            return False
        name = node.ref.loop and not group.skipped and stand_in(node.ref, group.verdicts)
        if not (name or group.skipped):
            return False
        result = None
        if isinstance(node, Group):
            node.skipped = True
        elif name:
            earlier = group.members[name].end
            node.stand_in, node.assumed = earlier.stand_in or earlier, earlier.assumed
        if node.stand_in and node.stand_in.result:
            inputs = node.scope.inputs_model.model_construct(**_known(node))
            result = passthrough_result(node.ref, node.stand_in.result, inputs)
        if isinstance(node, Task) and self._records:
            self._run.recorder.skipped(node)
            if not node.ghost:
                self._run.emit(events.StepFinished(self._run.id, node.name, "skipped"))
        self._complete(node, result)
        return True

    def _complete(self, node: Node, result: StepResult | None) -> None:
        node.state, node.result = State.DONE, result
        if result and node.ref.loop:
            self._verdicts.judge(node, result)
        if isinstance(node, Task):
            self.plan.hazards.enter(node, ())
            self._release(node)
        for other in node.dependents:
            other.waiting -= 1
            if not other.waiting:
                self._due.append(other)
        for task in self.plan.spread(node):
            self._release(task)

    def _release(self, node: Node) -> None:
        """Let the tasks that wait for a path of `node` look again."""
        if isinstance(node, Task):
            waiters, node.blocked = node.blocked, []
            for task in waiters:
                self._blockers[task].discard(node)
                if not self._blockers[task]:
                    self._due.append(task)

    def _fail(self, node: Node, outcome: Outcome) -> None:
        self.failures.append((node, outcome))
        if isinstance(outcome, StepResult):
            node.result = outcome
        self._abandon(node, node)

    def _abandon(self, first: Node, blamed: Node | None) -> None:
        """What was to be written now won't be, so later users of those paths can't run either."""
        first.state = State.DEAD
        dead = [first]
        for node in dead:
            node.blamed = blamed
            if isinstance(node, Task):
                self.plan.hazards.enter(node, [a for a in node.accesses if a.path and a.writes()])
                self._release(node)
            for other in node.dependents:
                if other.state is State.WAITING:
                    other.state = State.DEAD
                    dead.append(other)
        if self._records:
            self._run.recorder.abandoned(dead)


def _known(node: Node) -> dict[str, Any]:
    return {name: value for name, value in node.inputs.values.items() if is_known(value)}
