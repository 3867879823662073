"""`ExecContext`: what a step's function is given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shinobi.engine.attempt import Attempt
from shinobi.exceptions import DatasetLifecycleUnavailableError, DefinitionError
from shinobi.remote.runner import Importer
from shinobi.results import StepResult
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import with_lists
from shinobi.schema.validation import private_copy

#: Runs a scope with these inputs, under that name, as a call of the attempt's function.
Caller = Callable[[Attempt, Scope, dict[str, Any], str], StepResult]


class ExecContext(Importer):
    """The step's `scope`, its validated `inputs`, and in `outputs` its last `run`'s result."""

    def __init__(self, attempt: Attempt, inputs: BaseModel, caller: Caller) -> None:
        self.scope = attempt.task.scope
        self.inputs = inputs
        self.outputs: StepResult | None = None
        self._attempt = attempt
        self._caller = caller

    def prepare_inputs(self) -> dict[str, Any]:
        """The inputs by name. Each is a copy, except that a MUTABLE one is the caller's object."""
        return private_copy(self.scope, self._attempt.task.inputs.values)

    def resolve_backend_name(self, override: str | None = None) -> str:
        """`override`, else the call's backend, the scope's, the recipe's or the configured one."""
        return override or self._attempt.call.backend_name(self._attempt.task)

    def validate_contained_inputs(self, prepared: dict[str, Any] | None = None) -> None:
        """Raise unless the strict datasets in `prepared`, or the inputs, are the step's own."""
        task = self._attempt.task
        if contracts := task.traits.contracts:
            own = {(access.path, access.mode) for access in task.accesses}
            for access in contracts.accesses(self.scope, task.inputs.values | (prepared or {})):
                if (access.path, access.mode) not in own:
                    raise DatasetLifecycleUnavailableError(
                        f"{access.field} names {access.shown}, which this step hasn't claimed;"
                        " give it as the step's input, or through ctx.run()"
                    )

    def workflow_dataset_resources(self) -> set[Path]:
        """The tables of all the strict datasets that the run knows of, made or still to be made."""
        tasks = {self._attempt.task, *self._attempt.call.session.plan.tasks()}
        return {
            path
            for task in tasks
            if task.traits.contracts
            for path in task.traits.contracts.resources(task.scope, task.inputs.values)
        }

    def dataset_backend_plan(
        self, backend_name: str, prepared: dict[str, Any] | None = None
    ) -> Any | None:
        """What that backend must mount for the step's strict datasets; None if it has none."""
        self.validate_contained_inputs(prepared)
        task = self._attempt.task
        contracts, values = task.traits.contracts, task.inputs.values | (prepared or {})
        return contracts.backend_plan(self.scope, values, backend_name) if contracts else None

    def run(self, *, backend: str | None = None, **overrides: Any) -> StepResult:
        """Run the step's cab or recipe, with `overrides` in place of some of its inputs."""
        scope, attempt = self.scope, self._attempt
        if not isinstance(scope, Cab | Recipe):
            raise DefinitionError(
                f"{scope.name!r} is no Cab or Recipe, so ctx.run() has nothing to run;"
                " return the result from the function"
            )
        name = attempt.name_call(scope.name if isinstance(scope, Cab) else "")
        inputs = attempt.task.given | with_lists(scope, overrides)
        self.outputs = self._caller(attempt, scope.with_backend(backend), inputs, name)
        return self.outputs
