"""The pydantic base of everything that users declare."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from shinobi.exceptions import unknown

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


class Declaration(BaseModel):
    """A model that refuses unknown keys, and builds its validator on first use.

    Defaults are plain values, which pydantic copies. It would inspect a factory at each use.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in data.keys() - cls.__pydantic_fields__.keys():
                raise ValueError(unknown("key", key, cls.__pydantic_fields__))
        return data


def deferred(module: str, name: str) -> Any:
    """Stands in an annotation for a model that most runs never need to import."""

    def validate(value: Any) -> Any:
        return getattr(import_module(module), name).model_validate(value)

    return Annotated[Any, AfterValidator(validate)]


def explain(errors: Iterable["ErrorDetails"]) -> str:
    """Put pydantic's errors in one line, without its codes and links."""
    problems = []
    for error in errors:
        where = ".".join(map(str, error["loc"]))
        if error["type"] == "missing":
            problems.append(f"{where} is required")
            continue
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] != "value_error":
            message = f"{message[:1].lower()}{message[1:]}, not {error['input']!r:.80}"
        problems.append(f"{where}: {message}" if where else message)
    return "; ".join(problems)
