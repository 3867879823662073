"""The section `slurm` of the settings."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from shinobi.config.clusters import ClusterConfig

#: Long options of sbatch. The value of a flag is "", and None takes an option away.
Options = dict[str, str | None]
_OURS = ("array", "chdir", "clusters", "dependency", "error", "job-name", "output", "wait", "wrap")
_FLAGS: dict[Any, str | None] = {"None": "", "True": "", "true": "", "False": None, "false": None}


def options_from(given: Mapping[str, Any]) -> Options:
    """With names as sbatch spells them. Raises ValueError."""
    options = {}
    if not isinstance(given, Mapping):
        raise ValueError("expected sbatch's options by name, as in {partition: gpu}")
    for key, value in given.items():
        name = str(key).lstrip("-").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise ValueError(f"{key!r} is not the long name of an option of sbatch")
        if name in _OURS:
            raise ValueError(f"shinobi must choose sbatch's --{name} itself; leave it out")
        options[name] = _FLAGS.get(str(value), str(value))
    return options


def _checked(given: Any) -> Any:
    options_from(given)
    return given


_Given = Annotated[dict[str, Any], BeforeValidator(_checked)]


class SlurmConfig(ClusterConfig):
    """`docs/clusters.md` explains them."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    time: str | None = None
    options: _Given = Field(default_factory=dict)
    steps: dict[str, _Given] = Field(default_factory=dict)
    control: _Given = Field(default_factory=dict)
    setup: list[str] = Field(default_factory=list)
    python: str | None = None
