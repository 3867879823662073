"""Putting the page together."""

import json
import shlex
import time
from base64 import b64encode
from collections import Counter
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader

from shinobi.config import Settings
from shinobi.resources import format_size
from shinobi.store import words
from shinobi.store.history import TROUBLE, History, continuation
from shinobi_report.datasets import dataset_histories
from shinobi_report.folding import fold
from shinobi_report.hiding import Hider
from shinobi_report.layout import lay_out
from shinobi_report.logs import fit_logs, pack
from shinobi_report.loops import Series, by_loop, product_of, series_of
from shinobi_report.previews import Previews, has_preview
from shinobi_report.steps import describe, origins_of, rows_of

_SCRIPTS = ("common", "graph", "loops", "steps", "details", "main")
# The page's own words, which no secret may be allowed to rewrite.
_OURS = frozenset({"status", "kind", "picture", "version"})
# What the list of logs takes for each step, beside the log itself.
_PER_LOG = 40


def render(history: History, settings: Settings, max_size: int) -> tuple[bytes, list[str]]:
    """The page, and remarks on what it lacks."""
    hide, steps = Hider(history, settings), history.steps()
    previews, origins = Previews(max_size // 3, history.remote), origins_of(history)
    model = _hidden(_model(history, settings, previews, origins), hide)
    assets = files("shinobi_report") / "assets"
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    environment = Environment(loader=PackageLoader("shinobi_report", "assets"), autoescape=True)
    fields = {
        "run": _hidden(_summary(history), hide),
        "model": pack(json.dumps(model, separators=(",", ":"))),
        "style": (assets / "style.css").read_text("utf-8"),
        "script": script,
        "script_hash": b64encode(sha256(script.encode()).digest()).decode(),
    }

    def page(logs: list[Any]) -> bytes:
        text = environment.get_template("page.html").render(fields, logs=json.dumps(logs))
        return text.encode(errors="replace")

    workers = [origins.get(step.name, history).nodes[step.name] for step in steps]
    logs = fit_logs(workers, max_size - len(page([])) - _PER_LOG * len(steps), hide)
    remarks = list(previews.remarks)
    if shortened := sum(log.cut > 0 for log in logs.values()):
        remarks.append(f"{shortened} of {len(logs)} logs are shortened; ninja logs has them whole")
    rows = [
        (log := logs.get(step.name)) and [log.packed, format_size(log.size), log.cut > 0]
        for step in steps
    ]
    if len(whole := page(rows)) > max_size:
        remarks.append("the record of the run is larger than --max-size by itself")
    return whole, remarks


def _hidden(value: Any, hide: Hider) -> Any:
    if isinstance(value, dict):
        return {key: each if key in _OURS else _hidden(each, hide) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_hidden(each, hide) for each in value]
    return hide(value) if isinstance(value, str) else value


def _summary(history: History) -> dict[str, Any]:
    """What can be read even where scripts don't run, as in a mail program's preview."""
    run, steps = history.run, history.steps()
    return {
        "id": run.id,
        "target": run.target,
        "status": run.status,
        "started": _moment(run.started),
        "written": _moment(time.time()),
        "took": words.format_duration(run.seconds),
        "counts": [{"status": s, "steps": n} for s, n in Counter(s.status for s in steps).items()],
        "command": history.argv and shlex.join(["ninja", *history.argv]),
        "problem": history.problem,
        "continuation": continuation(history),
        "inputs": rows_of(history.inputs),
        "outputs": rows_of(history.outputs),
        "shinobi": history.version,
    }


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))


def _model(
    history: History, settings: Settings, previews: Previews, origins: dict[str, History]
) -> dict[str, Any]:
    steps = history.steps()
    numbers = {step.name: number for number, step in enumerate(steps)}
    root, boxes = fold(history)
    series = series_of(history, boxes)
    results = set(map(words.format_value, history.outputs.values()))
    named = [
        (step, path)
        for step in steps
        for value in step.outputs.values()
        if has_preview(value) and (path := product_of(step, value))
    ]
    strips = [each for each in series if has_preview(each.points[0][2])]
    strips.sort(key=lambda each: results.isdisjoint(path for *_, path in each.points))
    for strip in strips:
        previews.add((step, path) for _, step, path in strip.points)
    in_strips = set(previews.found)
    made = [
        (step, path) for step in steps for path in step.made | step.changed if has_preview(path)
    ]
    for product in [*sorted(named, key=lambda each: each[1] not in results), *made]:
        previews.add([product])
    shown = dict.fromkeys((step.name, path) for step, path in named or made)
    plots = [each for each in series if not isinstance(each.points[-1][2], str)]
    failures = [step for step in steps if step.status in TROUBLE]
    first = min(failures, key=lambda s: (s.status != "failed", s.ended or 0), default=None)
    return {
        "steps": [describe(history, step, origins.get(step.name), previews) for step in steps],
        "failure": first and numbers[first.name],
        "graph": lay_out(root, numbers),
        "loops": [
            {"label": ".".join(box.label for box in loop.lineage()[1:]), **_loop(own, numbers)}
            for loop, own in by_loop(strips + plots).items()
        ],
        "products": [
            (numbers[name], path) for name, path in shown if (name, path) not in in_strips
        ],
        "datasets": dataset_histories(history, settings, numbers),
    }


def _loop(series: list[Series], numbers: dict[str, int]) -> dict[str, Any]:
    loop: dict[str, Any] = {"strips": [], "plots": []}
    for each in series:
        points = [(number, numbers[step.name], value) for number, step, value in each.points]
        kind = "strips" if isinstance(points[-1][2], str) else "plots"
        loop[kind].append({"title": each.title, "line": each.line, "points": points})
    return loop
