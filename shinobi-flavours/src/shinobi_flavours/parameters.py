"""What every flavour here needs: its options, and a step's parameters as plain data."""

import os
import shlex
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from shinobi import Cab
from shinobi.declaration import explain
from shinobi.exceptions import ParameterError
from shinobi.policies import passed_parameters
from shinobi.schema.templates import Unknown
from shinobi.schema.validation import completed

Options = TypeVar("Options", bound=BaseModel)


def options_of(cab: Cab, model: type[Options]) -> Options:
    """The cab's `flavour_options`. One that is None keeps its default."""
    try:
        return model.model_validate({k: v for k, v in cab.flavour_options.items() if v is not None})
    except ValidationError as error:
        raise ParameterError(f"the flavour of {cab.name!r}: {explain(error.errors())}") from None


def words(command: str) -> list[str]:
    """A program and its first arguments."""
    try:
        return shlex.split(command)
    except ValueError:
        raise ParameterError(f"{command!r} has an open quote") from None


def parameters(cab: Cab, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that the code gets, under the names that it has for them."""
    values = completed(cab, values)
    return {
        cab.param_name(name): _data(name, values.get(name))
        for name, _, policies in passed_parameters(cab, values)
        if values.get(name) is not None or policies.pass_missing_as_none
    }


def _data(name: str, value: Any) -> Any:
    try:
        return to_jsonable_python(value, inf_nan_mode="constants", fallback=_text)
    except (TypeError, ValueError):
        raise ParameterError(f"{name}: {value!r:.80} can't be passed as JSON") from None


def _text(value: Any) -> str:
    return value.text if isinstance(value, Unknown) else os.fsdecode(value)
