"""The plan of a target for commands that don't run it, and so need none of its inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shinobi.cli.options import constants_of
from shinobi.engine.api import planner
from shinobi.plan import Plan
from shinobi.schema.annotations import path_fields
from shinobi.schema.params import NO_META
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import StepRef, scope_of
from shinobi.schema.templates import Unknown


def outline(
    target: Scope | StepRef, inputs: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Plan:
    """With each required input that isn't given left open."""
    scope = scope_of(target)
    paths = path_fields(scope.inputs_model)
    # A made-up path still tells which steps share it, where an unknown one could be any.
    unknown = {
        name: Unknown(f"<{name}>", (Path(f"<{name}>"),) if name in paths else ())
        for name, field in scope.inputs_model.model_fields.items()
        if field.is_required() and scope.field_meta.get(name, NO_META).implicit is None
    }
    return planner(target, {**unknown, **constants_of(target), **inputs}, overrides)()


def step_names(target: Scope | StepRef) -> list[str]:
    """Those of its tasks."""
    return [task.name for task in outline(target, {}).tasks()]
