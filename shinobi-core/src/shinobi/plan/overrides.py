"""`--set STEP.PARAMETER=VALUE`: new values for the constants of steps."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

from shinobi.exceptions import ParameterError, unknown
from shinobi.plan.nodes import Node
from shinobi.schema.scope import Cab, Scope
from shinobi.schema.text import annotation_of, from_texts, split_types
from shinobi.secrets import MASK, is_masked

_SLICE = r"(?:\[[\d*]+\])?"


@lru_cache(maxsize=256)
def step_pattern(glob: str) -> re.Pattern[str]:
    """Matches steps' dotted names. `*` and `?` are wild; a scatter's name means every slice."""
    parts = []
    for part in glob.split("."):
        regex = re.escape(part).replace(r"\*", ".*").replace(r"\?", ".")
        # A slice of a list that isn't known yet is called [*].
        parts.append(re.sub(r"\\\[(\d+)\\\]", r"\\[(?:\1|\\*)\\]", regex) + _SLICE)
    return re.compile(r"\.".join(parts))


class Overrides:
    """The values to set, by "STEP.PARAMETER". Where two apply, the later wins."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self.values = dict(values or {})
        #: The texts among them that went to a `SecretStr`.
        self.secrets: dict[str, str] = {}
        self._used: set[str] = set()
        self._near: dict[str, tuple[Node, str]] = {}
        self._steps: list[str] = []

    def apply(self, node: Node) -> None:
        """Give `node` the values that are meant for it."""
        if not self.values:
            return
        self._steps.append(node.name)
        # A slice has the wiring of its scatter, which keeps the lists that it fans out.
        is_slice = node.group is not None and node.group.ref.scatter is not None
        ref = node.group.ref if node.group and is_slice else node.ref
        fanned = ref.scatter.fields if ref.scatter else ()
        for key, value in self.values.items():
            field = self._field(key, node)
            if field is None or (ref.scatter and (field in fanned) == is_slice):
                continue
            if field in ref.wiring:
                raise ParameterError(
                    f"can't set {key}: in step {node.name!r}, {field} is wired to another value;"
                    " set that one"
                )
            if isinstance(value, str):
                annotation = annotation_of(node.scope, field)
                if any(map(is_masked, chain(*split_types(annotation)))):
                    if value == MASK:
                        raise ParameterError(f"{key} is a secret, and isn't recorded; set it again")
                    self.secrets[key] = value
                annotation = list[annotation] if field in fanned else annotation  # type: ignore[valid-type]
                node.overrides[field] = from_texts(annotation, [value], brackets=True)
            else:
                node.overrides[field] = value
            self._used.add(key)

    def _field(self, key: str, node: Node) -> str | None:
        for glob, parameter in _splits(key):
            if step_pattern(glob).fullmatch(node.name):
                if field := _spelled(node.scope, parameter):
                    return field
                if key not in self._near or len(parameter) < len(self._near[key][1]):
                    self._near[key] = node, parameter
        return None

    def refuse_unused(self) -> None:
        """Raise ParameterError if one of the values is for no step."""
        for key in [key for key in self.values if key not in self._used]:
            if key in self._near:
                node, parameter = self._near[key]
                names = node.scope.input_names(parameter)
                problem = unknown("parameter", parameter, names, f"of step {node.name!r}")
            elif "." in key:
                problem = unknown("step", key.rpartition(".")[0], self._steps)
            else:
                problem = f"name the step too, as in STEP.{key}, or *.{key} for all that have it"
            raise ParameterError(f"can't set {key}: {problem}")


def _splits(key: str) -> Iterator[tuple[str, str]]:
    """Steps and parameters may both have dots in their names, so try each, last first."""
    parts = key.split(".")
    for count in range(len(parts) - 1, 0, -1):
        yield ".".join(parts[:count]), ".".join(parts[count:])


def _spelled(scope: Scope, parameter: str) -> str | None:
    """The input that goes by this name: its own, its option's or the tool's."""
    fields = scope.inputs_model.model_fields
    if parameter in fields:
        return parameter
    if isinstance(scope, Cab):
        for field in fields:
            if scope.param_name(field) == parameter:
                return field
    if (plain := parameter.replace("-", "_")) in fields:
        return plain
    return parameter if scope.accepts(parameter) else None
