"""What `ninja run --dryrun` shows: the order of the steps, and each one's command line."""

from collections.abc import Callable
from itertools import groupby

from shinobi.config import Settings
from shinobi.engine.api import prepare
from shinobi.engine.functions import call_text
from shinobi.engine.preflight import check_backends
from shinobi.engine.rehearsal import Forecast, rehearse
from shinobi.exceptions import shortlist
from shinobi.graph import without_shortcuts
from shinobi.plan import Close, Mode, Node, Plan, Task
from shinobi.plan.hazards import by_position
from shinobi.policies import command_line
from shinobi.rerun.choices import Choices

_WIDTH = 100
# How many steps back an edge is recognised as implied by others. It keeps the cost linear.
_MEMORY = 512
_ACTIONS = {"run": "would run", "reuse": "cached", "leave": "left out", "skip": "skipped"}
_Tasks = frozenset[Task]


def describe(make_plan: Callable[[], Plan], settings: Settings, choices: Choices) -> str:
    """The text. For a cab by itself, that is its command line and any remarks on it."""
    call = prepare(plan := make_plan(), settings, choices, dry=True)
    session, lines = call.session, []
    check_backends(plan, call, tools=False)
    if not isinstance(plan.root, Task):
        lines += [*_diagram(plan), ""]
    session.claim()
    forecasts = None
    if session.rewinds or session.needs_rehearsal():
        plan, forecasts = rehearse(make_plan, call)
    for task in plan.tasks():
        forecast = None if forecasts is None else forecasts.get(task.name, Forecast("skip"))
        if (remarks := _remarks(task, forecast)) or task is not plan.root:
            lines.append(f"# {task.name}{remarks}")
        if forecast is None or forecast.action == "run":
            lines.append(_command(task))
    lines += _advice(plan)
    return "\n".join([*lines, *(f"# The run would stop: {why}" for why in session.refusals or ())])


def _advice(plan: Plan) -> list[str]:
    fields = {
        f"{task.scope.name}'s {access.field}": None
        for task in plan.tasks()
        for access in task.accesses
        if access.mode is Mode.USE and access.writes()
    }
    text = (
        "counts as changed, being a table: it is saved first, and no other step uses it meanwhile."
        " If the tool only reads it, declare ParamMeta(writable=False)."
    )
    return [f"# Note: {field} {text}" for field in fields]


def _command(task: Task) -> str:
    cab = task.traits.cab
    return command_line(task.argv, cab.env) if cab else call_text(task)


def _remarks(task: Task, forecast: Forecast | None) -> str:
    notes = []
    if forecast and (forecast.reason or forecast.action != "run"):
        notes.append(": ".join(filter(None, (_ACTIONS[forecast.action], forecast.reason))))
    if forecast and forecast.action != "run":
        return f" ({notes[0]})"
    node: Node | None = task
    while node is not None:
        notes += [
            f"unless {level.loop} has converged" for level in node.ref.loops() if level.prev_step
        ]
        node = node.group
    if task.ghost:
        notes.append("once for each item")
    return f" ({'; '.join(notes)})" if notes else ""


def _diagram(plan: Plan) -> list[str]:
    """Steps that wait for the same steps share a row. An arrow means "after the row above"."""
    before = predecessors(plan)
    lines: list[str] = []
    above: _Tasks = frozenset()
    for needed, row in groupby(plan.tasks(), key=before.__getitem__):
        tasks = list(row)
        if above and above <= needed:
            lines += ["    |", "    v"]
        elif lines:
            lines.append("")
        boxes = _wrapped([f"[ {task.name} ]" for task in tasks])
        if others := needed - above if above <= needed else needed:
            names = shortlist(task.name for task in sorted(others, key=by_position))
            boxes[-1] += f"  {'also ' * (others != needed)}after {names}"
        lines += boxes
        above = frozenset(tasks)
    return lines


def predecessors(plan: Plan) -> dict[Task, _Tasks]:
    """The tasks that each waits for, by wiring or for a path, bar those that others imply."""
    before: dict[Node, _Tasks] = {}
    for node in plan.nodes():
        needs = node.needs
        if isinstance(node, Close):
            # The last steps of a group stand for all of it.
            needs = [other for other in needs if len(other.dependents) == 1]
        elif len(needs) > 1:
            needs = needs[1:]
        sets = [frozenset([n]) if isinstance(n, Task) else before[n] for n in needs]
        if isinstance(node, Task) and (blockers := plan.hazards.blockers(node)):
            sets.append(frozenset(blockers))
        before[node] = sets[0] if len(sets) == 1 else frozenset().union(*sets)
    tasks = plan.tasks()
    place = {task: index for index, task in enumerate(tasks)}
    direct = without_shortcuts(([place[other] for other in before[t]] for t in tasks), _MEMORY)
    return {task: frozenset(tasks[other] for other in direct[place[task]]) for task in tasks}


def _wrapped(boxes: list[str]) -> list[str]:
    lines = [boxes[0]]
    for box in boxes[1:]:
        if len(lines[-1]) + len(box) + 2 > _WIDTH:
            lines.append(box)
        else:
            lines[-1] += f"  {box}"
    return lines
