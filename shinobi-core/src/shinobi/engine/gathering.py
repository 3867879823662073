"""The result of a recipe or a scatter, from those of its steps."""

from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from shinobi.backends.capture import Capture
from shinobi.backends.pairing import STREAMS
from shinobi.cache import ProvenanceKey
from shinobi.config import LogConfig
from shinobi.plan import Close, Group, Node
from shinobi.results import StepResult
from shinobi.schema.modelgen import model_of
from shinobi.schema.recipe import Recipe
from shinobi.schema.validation import validate_outputs
from shinobi.schema.wiring import OutputRef, parts


def gather(close: Close, log: LogConfig) -> StepResult:
    """The result of the group that `close` ends. A scatter's outputs are lists."""
    scope, members = close.scope, close.opening.members
    results = {name: result for name, node in members.items() if (result := node.end.result)}
    if close.ref.scatter:
        outputs = _as_lists(scope.outputs_model).model_construct(**close.outputs)
    else:
        outputs = validate_outputs(scope, close.outputs)
    texts = []
    for stream in STREAMS:
        capture = Capture(log.capture_head_lines, log.capture_tail_lines)
        for result in results.values():
            if text := getattr(result, stream):
                capture.write(text.encode(errors="replace"))
        texts.append(capture.result()[0])
    return StepResult(
        scope.name,
        0,
        outputs,
        close.inputs.model or scope.inputs_model.model_construct(**close.inputs.values),
        stdout=texts[0],
        stderr=texts[1],
        cached=bool(results) and all(each.cached or each.skipped for each in results.values()),
        kind=close.kind,
        sub_results=results,
        output_keys=_output_keys(close),
    )


def _output_keys(close: Close) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for field in close.scope.outputs_model.__pydantic_fields__:
        if close.ref.scatter:
            results = (node.end.result for node in close.opening.members.values())
            keys[field] = [result and result.provenance_key(field) for result in results]
        elif isinstance(close.scope, Recipe):
            source = close.scope.output_wiring.get(field)
            if isinstance(source, OutputRef):
                result = close.opening.members[source.step].end.result
                keys[field] = result and result.provenance_key(source.field)
                if source.selection and isinstance(key := keys[field], str):
                    keys[field] = ProvenanceKey(key, source.field, None, source.selection)
    return keys


def partial_result(root: Node) -> StepResult:
    """That of a run whose choice of steps stopped it short. Outputs that it lacks are None."""
    scope, members = root.scope, root.members if isinstance(root, Group) else {}
    values: dict[str, Any] = dict.fromkeys(scope.outputs_model.model_fields)
    if isinstance(root, Group) and isinstance(scope, Recipe) and not root.ref.scatter:
        for field, source in scope.output_wiring.items():
            steps = (part.step for part in parts(source) if isinstance(part, OutputRef))
            if all(members[step].end.result for step in steps):
                values[field] = root.resolve(source, None)
    return StepResult(
        scope.name,
        0,
        scope.outputs_model.model_construct(**values),
        root.inputs.model or scope.inputs_model.model_construct(**root.inputs.values),
        kind=root.kind,
        sub_results={name: node.end.result for name, node in members.items() if node.end.result},
    )


@lru_cache(maxsize=256)
def _as_lists(model: type[BaseModel]) -> type[BaseModel]:
    return model_of(f"{model.__name__}List", dict.fromkeys(model.model_fields, (list[Any], ...)))
