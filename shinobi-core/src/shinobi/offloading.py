"""What keeps a recipe from running as jobs that no process of ours waits for."""

from collections.abc import Iterator

from pydantic import PydanticUserError

from shinobi.datasets import dataset_declarations
from shinobi.schema.annotations import path_fields
from shinobi.schema.decorators import PyFunction
from shinobi.schema.params import Mutability
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.stepref import StepRef
from shinobi.schema.wiring import OutputRef, parts
from shinobi.wranglers import compile_rules, wrangled_outputs


def obstacles(
    target: Scope | StepRef, *, worker: bool = True, strict: bool = True, prefix: str = ""
) -> Iterator[str]:
    """Every reason. Without `worker`, a job could be nothing but a cab's command line."""
    ref = (
        target
        if isinstance(target, StepRef)
        else StepRef.model_construct(name=target.name, step=target)
    )
    if not isinstance(ref.step, Recipe) or ref.func:
        yield from (
            f"step {prefix + ref.name!r} {problem}" for problem in _of_step(ref, worker, strict)
        )
        return
    steps, seen = {each.name: each for each in ref.step.steps}, set()
    for inner in steps.values():
        name = prefix + inner.name
        if not worker:
            yield from (f"step {name!r} {problem}" for problem in _beyond_commands(inner, steps))
        # Each round of a loop has the same steps.
        if (key := (id(inner.step), id(inner.func))) not in seen:
            seen.add(key)
            is_nested = isinstance(inner.step, Recipe) and not inner.func
            yield from obstacles(
                inner, worker=worker, strict=strict, prefix=f"{name}." if is_nested else prefix
            )


def _of_step(ref: StepRef, worker: bool, strict: bool) -> Iterator[str]:
    scope = ref.step
    if ref.func and not isinstance(ref.func, PyFunction):
        yield "has an orchestration function; declare its calls as steps, or make it a pystep"
    for name, mutability in scope.input_mutability.items():
        if mutability is Mutability.MUTABLE and name not in path_fields(scope.inputs_model):
            yield f"changes its input {name}, which is no path; return the new value instead"
    try:
        if scope.outputs_model.model_config.get("arbitrary_types_allowed") and ref.func:
            scope.outputs_model.model_json_schema(mode="serialization")
    except PydanticUserError:
        yield "has outputs that can't be stored as JSON; return plain values, or write a file"
    models = () if strict else (scope.inputs_model, scope.outputs_model)
    if any(map(dataset_declarations, models)):
        yield "has a strict dataset, whose contract only shinobi can enforce"
    if not worker and isinstance(scope, Cab) and scope.flavour != "binary":
        yield f"has the flavour {scope.flavour}, and so no command line"


def _beyond_commands(ref: StepRef, steps: dict[str, StepRef]) -> Iterator[str]:
    if not isinstance(ref.step, Cab):
        yield "is not a Cab"
    for source in parts(ref.wiring):
        if isinstance(source, OutputRef):
            scope = steps[source.step].step
            rules = compile_rules(scope.wranglers) if isinstance(scope, Cab) else []
            if source.field in wrangled_outputs(rules, scope):
                yield f"takes {source.step}.{source.field}, which a wrangler finds"
            elif source.field not in path_fields(scope.outputs_model):
                yield f"takes {source.step}.{source.field}, which is no path"
