"""`ExecContext`: what a step's function is given."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from shinobi.engine.attempt import Attempt
from shinobi.exceptions import DefinitionError
from shinobi.remote.runner import Importer
from shinobi.results import StepResult
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Cab, Scope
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

    def run(self, *, backend: str | None = None, **overrides: Any) -> StepResult:
        """Run the step's cab or recipe, with `overrides` in place of some of its inputs."""
        scope, attempt = self.scope, self._attempt
        if not isinstance(scope, Cab | Recipe):
            raise DefinitionError(
                f"{scope.name!r} is no Cab or Recipe, so ctx.run() has nothing to run;"
                " return the result from the function"
            )
        name = attempt.name_call(scope.name if isinstance(scope, Cab) else "")
        inputs = attempt.task.given | overrides
        self.outputs = self._caller(attempt, scope.with_backend(backend), inputs, name)
        return self.outputs
