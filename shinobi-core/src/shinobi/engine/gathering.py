"""The result of a recipe or a scatter, from those of its steps."""

from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from shinobi.backends.capture import Capture
from shinobi.backends.pairing import STREAMS
from shinobi.config import LogConfig
from shinobi.plan import Close
from shinobi.results import StepResult
from shinobi.schema.decorators import PyFunction
from shinobi.schema.modelgen import model_of
from shinobi.schema.recipe import Recipe
from shinobi.schema.validation import validate_outputs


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
    is_function = isinstance(close.ref.func, PyFunction)
    return StepResult(
        scope.name,
        0,
        outputs,
        close.inputs.model or scope.inputs_model.model_construct(**close.inputs.values),
        stdout=texts[0],
        stderr=texts[1],
        kind="recipe" if isinstance(scope, Recipe) else "pyfunc" if is_function else "cab",
        sub_results=results,
    )


@lru_cache(maxsize=256)
def _as_lists(model: type[BaseModel]) -> type[BaseModel]:
    return model_of(f"{model.__name__}List", dict.fromkeys(model.model_fields, (list[Any], ...)))
