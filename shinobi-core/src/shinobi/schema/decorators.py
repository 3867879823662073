"""`@step` and `@pystep`: steps that are Python functions."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, get_type_hints

from pydantic import BaseModel

from shinobi.exceptions import DefinitionError, unknown
from shinobi.resources import Resources
from shinobi.schema.annotations import alternatives
from shinobi.schema.modelgen import model_of
from shinobi.schema.params import ParamMeta
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import Scatter, StepRef, bind

if TYPE_CHECKING:
    from shinobi.dataset_access import DatasetAccess

Decorator = Callable[[Callable[..., Any]], StepRef]


def step(
    scope: Scope,
    *,
    backend: str | None = None,
    name: str | None = None,
    scatter: Scatter = None,
    resources: Resources | None = None,
    **params: Any,
) -> Decorator:
    """Put a function in charge of `scope`. It gets an `ExecContext`, and calls `ctx.run()`.

    It returns a `StepResult`. If it returns None, the step's result is that of its last
    `ctx.run()`, which is called for it if it never did.
    """

    def decorate(func: Callable[..., Any]) -> StepRef:
        options: Any = {"backend": backend, "scatter": scatter, "resources": resources}
        return bind(name or func.__name__, scope, dict(params), func=func, **options)

    return decorate


class PyFunction:
    """The function of a pystep, which takes its inputs as arguments and returns its outputs."""

    def __init__(self, function: Callable[..., Any], wants_context: bool) -> None:
        self.__wrapped__ = function
        self.wants_context = wants_context

    def __call__(self, context: Any) -> Any:
        leading = (context,) if self.wants_context else ()
        return self.__wrapped__(*leading, **context.prepare_inputs())


def pystep(
    *,
    name: str | None = None,
    info: str | None = None,
    image: str | None = None,
    venv: str | None = None,
    backend: str | None = None,
    cache: bool | None = None,
    cache_dir: str | None = None,
    sandbox: bool | None = None,
    harvest: Sequence[str] | None = None,
    write_paths: Sequence[str] | None = None,
    dataset_accesses: "Sequence[DatasetAccess] | None" = None,
    **params: Any,
) -> Decorator:
    """Make a step of a function with type hints that returns a pydantic model or None.

    A first parameter called `ctx` receives the `ExecContext`. `write_paths` names the
    parameters that the function creates and doesn't read. `params` are constant inputs.
    """

    def decorate(func: Callable[..., Any]) -> StepRef:
        label = name or func.__name__
        parameters = list(inspect.signature(func).parameters.values())
        wants_context = bool(parameters) and parameters[0].name == "ctx"
        inputs, outputs = _models(label, func, parameters[wants_context:])
        for field in set(write_paths or ()).difference(inputs.model_fields):
            where = f"in the write_paths of pystep {label!r}"
            raise DefinitionError(unknown("parameter", field, inputs.model_fields, where))
        scope = Scope(
            name=label,
            info=info or inspect.getdoc(func),
            inputs_model=inputs,
            outputs_model=outputs,
            image=image,
            venv=venv,
            backend=backend,
            cache=cache,
            cache_dir=cache_dir,
            sandbox=sandbox,
            harvest=list(harvest or ()),
            field_meta={field: ParamMeta(write_path=True) for field in write_paths or ()},
            dataset_accesses=list(dataset_accesses or ()),
        )
        return bind(label, scope, dict(params), func=PyFunction(func, wants_context))

    return decorate


def _models(
    label: str, func: Callable[..., Any], parameters: list[inspect.Parameter]
) -> tuple[type[BaseModel], type[BaseModel]]:
    if inspect.iscoroutinefunction(func) or inspect.isgeneratorfunction(func):
        raise DefinitionError(f"pystep {label!r} must be a plain function, not async or yielding")
    try:
        # The context's annotation may be imported for type checkers only.
        hints = get_type_hints(func, localns={"ExecContext": Any}, include_extras=True)
    except NameError as error:
        raise DefinitionError(f"pystep {label!r}: in its type hints, {error}") from None
    fields = {}
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DefinitionError(f"pystep {label!r}: {parameter} can't be passed by name")
        if parameter.name not in hints:
            raise DefinitionError(f"pystep {label!r}: {parameter.name!r} needs a type hint")
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[parameter.name] = (hints[parameter.name], default)
    title = label.title().replace("_", "")
    inputs = model_of(f"{title}Inputs", fields, arbitrary_types_allowed=True)
    match alternatives(hints.get("return", type(None))):
        case []:
            return inputs, model_of(f"{title}Outputs", {})
        case [type() as outputs] if issubclass(outputs, BaseModel):
            return inputs, outputs
    raise DefinitionError(
        f"pystep {label!r} must return a pydantic model or None, so that its outputs have names"
    )
