"""What the page says of each step."""

import shlex
import time
from collections.abc import Mapping
from typing import Any

from shinobi.resources import format_size
from shinobi.store import words
from shinobi.store.history import History, Step, origin_of
from shinobi_report.hiding import HIDDEN, is_secret
from shinobi_report.previews import Previews

# Each search may read every earlier run.
_SEARCHES = 8


def origins_of(history: History) -> dict[str, History]:
    """For cached steps, the run that did the work, and so has the log."""
    found: dict[str, History] = {}
    wanted = [step for step in history.steps() if step.status == "cached"]
    for _ in range(_SEARCHES):
        if wanted and (origin := origin_of(history, wanted[-1])):
            found |= {s.name: origin for s in wanted if _did_the_work(origin.nodes.get(s.name), s)}
        wanted = [step for step in wanted[:-1] if step.name not in found]
    return found


def _did_the_work(step: Step | None, cached: Step) -> bool:
    def work(each: Step) -> tuple[object, ...]:
        return each.parameters, each.code, each.outputs, each.read, each.made, each.changed

    return step is not None and step.status == "ok" and work(step) == work(cached)


def rows_of(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """As text, since JavaScript would round a long integer."""
    return [
        (name, HIDDEN if is_secret(name, value) else words.format_value(value))
        for name, value in values.items()
    ]


def describe(
    history: History, step: Step, origin: History | None, previews: Previews
) -> dict[str, Any]:
    """Without its log, and without what it doesn't have."""
    seconds = step.seconds if step.started else None
    if step.status == "running" and step.started:
        seconds = max(time.time() - step.started, 0)
    memory = step.used and step.used.peak_memory
    paths = {"read": step.read, "changed": step.changed, "made": step.made}
    fields = {
        "name": step.name,
        "scope": step.scope,
        "status": step.status,
        "round": step.loops[-1].number if step.loops else None,
        "start": step.started and round(max(step.started - history.run.started, 0), 3),
        "seconds": seconds,
        "took": words.format_duration(seconds),
        "memory": memory,
        "peak": memory and format_size(memory),
        "reason": step.reason,
        "origin": origin and origin.run.id,
        "whole": shlex.join(["ninja", "logs", (origin or history).run.id, step.name]),
        "problem": step.problem,
        "command": words.call(step.command),
        "parameters": rows_of(step.parameters),
        "outputs": rows_of(step.outputs),
        "resources": _resources(origin.nodes[step.name] if origin else step),
        "paths": [(kind, "\n".join(own)) for kind, own in paths.items() if own],
        "previews": [
            {"path": path, **previews.found[step.name, path]}
            for path in step.made | step.changed
            if (step.name, path) in previews.found
        ],
    }
    return {name: value for name, value in fields.items() if value not in (None, [], "")}


def _resources(step: Step) -> list[tuple[str, str]]:
    """What it used, of what it declared, and where."""
    facts = {
        "wall time": step.starts and words.format_duration(step.seconds),
        "CPU time": step.used and words.format_duration(step.used.cpu_seconds),
        "cores": words.cores(step.used, step.seconds, step.declared)[0],
        "peak memory": words.memory(step.used, step.declared)[0],
        "GPUs": step.declared.get("gpus"),
        "tool": words.tool(step.tool),
        "job": step.job,
        "host": step.host,
        "attempts": step.starts > 1 and step.starts,
    }
    return [(name, str(value)) for name, value in facts.items() if value]
