"""Unrolling a loop into ordinary steps."""

from typing import Any, NamedTuple

from pydantic import ValidationError

from shinobi.declaration import explain
from shinobi.exceptions import RecipeGraphError, unknown
from shinobi.schema.annotations import alternatives, field_adapter, is_path
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import LoopIteration, StepRef
from shinobi.schema.wiring import InputRef, OutputRef, is_wired, parts, split_arguments, substitute

_INHERITED = ("backend", "cache", "cache_dir", "sandbox", "resources")


class Body(NamedTuple):
    """The steps of one round, and where its outputs come from."""

    steps: list[StepRef]
    outputs: dict[str, Any]


def unroll(
    loop: StepRef,
    body: Body | None,
    max_iter: int,
    until: str,
    carry: dict[str, str],
    index_input: str | None,
) -> tuple[list[StepRef], dict[str, Any]]:
    """The steps of every round, and the outputs of the last.

    `loop` binds the body to the first round's inputs. `body` is None if it is a single step.
    """
    scope, where = loop.step, f"in loop {loop.name!r}"
    if max_iter < 1:
        raise RecipeGraphError(f"max_iter must be at least 1 {where}")
    given = {**loop.params, **loop.wiring}
    fed = [*given, *carry.values(), *([index_input] if index_input else [])]
    for field in fed:
        if not scope.accepts(field):
            raise RecipeGraphError(unknown("input", field, scope.input_names(field), where))
    if index_input in [*loop.wiring, *carry.values()]:
        raise RecipeGraphError(f"{index_input!r} is the index_input {where}; it can't be wired too")
    if body is None:
        body = _single_step(loop, fed)
    else:
        given = _complete(scope, given, index_input, where)
    for field in (until, *carry):
        if field not in body.outputs:
            raise RecipeGraphError(unknown("output", field, body.outputs, where))
    sentinel = _sentinel(body, until, where)

    steps: list[StepRef] = []
    outputs: dict[str, Any] = {}
    for index in range(1, max_iter + 1):
        given |= {carry[field]: source for field, source in outputs.items() if field in carry}
        if index_input:
            given[index_input] = index
        this = _Round(loop, index, index == max_iter, given, sentinel)
        steps += map(this.place, body.steps)
        outputs = substitute(body.outputs, this.rewire)
    return steps, outputs


def _single_step(loop: StepRef, fed: list[str]) -> Body:
    """A body of one nameless step, so that its rounds are called `loop.1`, `loop.2` and so on."""
    wiring = {field: InputRef(field=field) for field in fed}
    step = loop.model_copy(update={"name": "", "wiring": wiring, "params": {}, "after": []})
    fields = loop.step.outputs_model.model_fields
    return Body([step], {field: OutputRef(step="", field=field) for field in fields})


def _complete(
    scope: Scope, given: dict[str, Any], index_input: str | None, where: str
) -> dict[str, Any]:
    """Give a flattened recipe's inputs their defaults and types, as running it would."""
    completed = dict(given)
    for name, field in scope.inputs_model.model_fields.items():
        if name not in given and not field.is_required():
            completed[name] = field.get_default(call_default_factory=True, validated_data=completed)
        elif name not in given and name != index_input:
            raise RecipeGraphError(f"the input {name!r} is required {where}")
        elif name in given and not is_wired(given[name]):
            try:
                adapter = field_adapter(scope.inputs_model, name)
                completed[name] = adapter.validate_python(given[name])
            except ValidationError as error:
                raise RecipeGraphError(f"{name} {where}: {explain(error.errors())}") from None
    return completed


def _sentinel(body: Body, until: str, where: str) -> OutputRef:
    source = body.outputs[until]
    for ref in body.steps:
        if isinstance(source, OutputRef) and ref.name == source.step and ref.scatter is None:
            field = ref.step.outputs_model.model_fields.get(source.field)
            types = alternatives(field.annotation) if field else []
            if types and all(each is bool or is_path(each) for each in types):
                return source
    raise RecipeGraphError(f"until={until!r} {where} must be one step's boolean or path output")


class _Round(NamedTuple):
    loop: StepRef
    number: int
    final: bool
    inputs: dict[str, Any]
    sentinel: OutputRef

    def name(self, step: str, back: int = 0) -> str:
        return f"{self.loop.name}.{self.number - back}" + (f".{step}" if step else "")

    def rewire(self, ref: InputRef | OutputRef) -> Any:
        if isinstance(ref, OutputRef):
            return ref.model_copy(update={"step": self.name(ref.step)})
        return self.inputs.get(ref.field, _ABSENT)

    def place(self, ref: StepRef) -> StepRef:
        """`ref` as a step of this round."""
        sources = substitute(ref.wiring, self.rewire)
        wiring, params = split_arguments({k: v for k, v in sources.items() if v is not _ABSENT})
        later = self.number > 1
        level = LoopIteration(
            loop=self.loop.name,
            index=self.number,
            prev_step=self.name(ref.name, back=1) if later else None,
            sentinel_step=self.name(self.sentinel.step, back=1) if later else None,
            sentinel_field=self.sentinel.field,
            decides=ref.name == self.sentinel.step,
            final=self.final,
            inner=self._rename(ref.loop),
        )
        after = [*map(self.name, ref.after), level.prev_step]
        if not ref.after and not any(isinstance(part, OutputRef) for part in parts(ref.wiring)):
            after += [level.sentinel_step] if later else self.loop.after
        unset = [key for key in _INHERITED if getattr(ref.step, key) is None]
        inherited = {k: v for k in unset if (v := getattr(self.loop.step, k)) is not None}
        return ref.model_copy(
            update={
                "name": self.name(ref.name),
                "step": ref.step.model_copy(update=inherited) if inherited else ref.step,
                "wiring": wiring,
                "params": {**ref.params, **params},
                "after": list(dict.fromkeys(filter(None, after))),
                "loop": level,
            }
        )

    def _rename(self, level: LoopIteration | None) -> LoopIteration | None:
        if level is None:
            return None
        names = {key: getattr(level, key) for key in ("loop", "prev_step", "sentinel_step")}
        renamed = {key: name and self.name(name) for key, name in names.items()}
        return level.model_copy(update={**renamed, "inner": self._rename(level.inner)})


# An input of a single-step body that is carried, but not given to the first round.
_ABSENT = object()
