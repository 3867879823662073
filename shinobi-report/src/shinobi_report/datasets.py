"""The versions that each dataset went through in a run."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import Any

from shinobi.config import Settings
from shinobi.exceptions import ShinobiError
from shinobi.resources import format_size
from shinobi.store.dataset import Dataset
from shinobi.store.history import History, Step


def dataset_histories(
    history: History, settings: Settings, numbers: dict[str, int]
) -> list[dict[str, Any]]:
    """For each path that a step changed in place: its versions, with who made and who read each."""
    steps = history.steps()
    # A function's record repeats those of the steps that it calls.
    steps = [step for step in steps if not history.children.get(step.name)] + [
        step for step in steps if history.children.get(step.name) and _changed_itself(history, step)
    ]
    users = defaultdict(list)
    for step in sorted(steps, key=lambda step: numbers[step.name]):
        for path in {*step.read, *step.changed, *step.made}:
            users[path].append(step)
    paths = dict.fromkeys(path for step in steps for path in step.changed)
    return [
        {"path": path, "versions": _versions(path, users[path], settings, numbers)}
        for path in paths
    ]


def _changed_itself(history: History, step: Step) -> bool:
    inner = {each for call in history.walk(step.name) for each in call.changed.items()}
    return not inner.issuperset(step.changed.items())


def _versions(
    path: str, users: list[Step], settings: Settings, numbers: dict[str, int]
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for step in users:
        if (found := step.read.get(path)) and not (rows and rows[-1]["version"] == found):
            rows.append({"version": found, "readers": []})
        if left := step.changed.get(path) or step.made.get(path):
            rows.append({"version": left, "step": numbers[step.name], "readers": []})
        elif rows:
            rows[-1]["readers"].append(numbers[step.name])
    # The dataset's own record may be gone, or lie where it can't be read from here.
    with suppress(OSError, ShinobiError):
        dataset = Dataset(
            os.path.abspath(path), settings, lambda *_: lambda _: None, writable=False
        )
        for row in rows:
            if version := dataset.version(key := row["version"]):
                marks = {"latest": key == dataset.head, "saved": key in dataset.snapshots.saved}
                row.update(size=format_size(version.size), marks=[*filter(marks.get, marks)])
                row["origin"] = version.step
    return rows
