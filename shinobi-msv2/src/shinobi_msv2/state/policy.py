"""How much precision a derived MSv4 may lose."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from shinobi.declaration import Declaration
from shinobi_msv2.state.errors import StateError


class PrecisionPolicy(Declaration):
    """Round `arrays` to `keep_bits` of mantissa, if no number x moves by over atol + rtol |x|."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    schema_version: Literal["shinobi-precision-policy/v1"] = "shinobi-precision-policy/v1"
    #: Each is a path in the MSv4, or the name of an array in every partition that has it.
    arrays: tuple[str, ...] = Field(min_length=1)
    keep_bits: int = Field(ge=0, le=51)
    atol: float = Field(ge=0)
    rtol: float = Field(ge=0)

    @field_validator("arrays", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("arrays")
    @classmethod
    def _canonical(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({name.strip().strip("/") for name in names}))


def policy_in(file: str | Path) -> dict[str, Any]:
    """The settings in a YAML or JSON file."""
    from shinobi.yaml_text import YamlError, read_yaml

    try:
        settings = read_yaml(Path(file))
    except YamlError as error:
        raise StateError("invalid-argument", str(error)) from None
    if not isinstance(settings, dict):
        wanted = "it needs the keys arrays, keep_bits, atol and rtol"
        raise StateError("invalid-argument", f"{file} is no precision policy: {wanted}")
    return settings
