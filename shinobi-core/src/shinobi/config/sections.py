"""Every setting, with its default. `docs/configuration.md` explains them.

Defaults are made by `model_construct`, since building validators would be most of a short run.
"""

import os
from typing import Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    create_model,
    field_validator,
    model_validator,
)

from shinobi.declaration import Declaration
from shinobi.exceptions import PluginError, unknown
from shinobi.plugins import offers
from shinobi.resources import ResourceBudget, parse_size

_Section = TypeVar("_Section", bound=BaseModel)


class VenvConfig(Declaration):
    """The virtualenv of steps that name none, and short names for others."""

    default: str | None = None
    envs: dict[str, str] = Field(default={})


class ImagesConfig(Declaration):
    """Where images come from."""

    overrides: dict[str, str] = Field(default={})
    dirs: list[str] = Field(default=[])
    cache_dir: str = "~/.cache/shinobi/images"
    pull: Literal["newer", "missing", "never"] = "newer"

    def chosen(self, step: str, cab: str, image: str | None) -> str | None:
        """The image to use, after any override by the step's name, the cab's or the image's."""
        overrides = self.overrides
        return overrides.get(step) or overrides.get(cab) or overrides.get(image or "") or image


class ContainersConfig(Declaration):
    """What every container gets besides what its step declares."""

    mounts: list[str] = Field(default=[])
    env: dict[str, str] = Field(default={})
    pass_env: list[str] = Field(default=[])
    arguments: dict[str, list[str]] = Field(default={})


class BackendConfig(Declaration):
    """Where steps run, unless they say otherwise."""

    default: str = "native"
    run_as_host_user: bool = True
    scratch_dir: str = ".shinobi/tmp"
    venv: VenvConfig = VenvConfig.model_construct()
    images: ImagesConfig = ImagesConfig.model_construct()
    containers: ContainersConfig = ContainersConfig.model_construct()

    def scratch_directory(self) -> str:
        """`scratch_dir`, as a real path."""
        return os.path.realpath(os.path.expanduser(self.scratch_dir))


class ExecutionConfig(Declaration):
    """How much runs at once."""

    max_workers: PositiveInt = 1
    resources: ResourceBudget = ResourceBudget.model_construct()
    enforce_resources: Literal["auto", "always", "never"] = "auto"
    clear_stale_outputs: bool = True


class SnapshotConfig(Declaration):
    """How data is saved before a step changes it in place."""

    mode: Literal["auto", "copy", "off"] = "auto"
    max_size: Literal["auto"] | int = "auto"
    free_share: float = Field(default=0.5, ge=0, le=1)

    @field_validator("max_size", mode="before")
    @classmethod
    def _parse_size(cls, value: Any) -> Any:
        return value if value == "auto" else parse_size(value)


class CacheConfig(Declaration):
    """Reuse of steps that haven't changed."""

    enabled: bool = False
    dir: str = ".shinobi/cache"
    snapshots: SnapshotConfig = SnapshotConfig.model_construct()
    content_sample: bool = False


class StateConfig(Declaration):
    """Where named dataset states are kept."""

    dir: str = ".shinobi/states"


class LogConfig(Declaration):
    """Live output, the optional log of the whole run, and how much a result keeps."""

    dir: str = "."
    file: str | None = None
    level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] = "INFO"
    stream: bool = True
    live: bool = True
    capture_head_lines: NonNegativeInt = 5000
    capture_tail_lines: NonNegativeInt = 5000

    @field_validator("level", mode="before")
    @classmethod
    def _any_case(cls, level: Any) -> Any:
        return level.upper() if isinstance(level, str) else level


class SandboxConfig(Declaration):
    """A private working directory for each step."""

    enabled: bool = False
    dir: str = ".shinobi/work"


class ProvenanceConfig(Declaration):
    """Manifests from which a run can be repeated."""

    enabled: bool = False
    dir: str = ".shinobi/runs"


class Settings(Declaration):
    """All the sections. `AppConfig` fills them from a file and the environment."""

    # The extras are the plugins' sections.
    model_config = ConfigDict(extra="allow")

    backend: BackendConfig = BackendConfig.model_construct()
    execution: ExecutionConfig = ExecutionConfig.model_construct()
    log: LogConfig = LogConfig.model_construct()
    cache: CacheConfig = CacheConfig.model_construct()
    state: StateConfig = StateConfig.model_construct()
    provenance: ProvenanceConfig = ProvenanceConfig.model_construct()
    sandbox: SandboxConfig = SandboxConfig.model_construct()

    def section(self, model: type[_Section]) -> _Section:
        """The section that a plugin offers as `model`, through `shinobi_settings`."""
        given = (each for each in (self.model_extra or {}).values() if isinstance(each, model))
        return next(given, None) or model()

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not (extra := data.keys() - Settings.model_fields.keys()):
            return data
        sections = plugin_sections()
        for key in extra - sections.keys():
            raise ValueError(unknown("key", key, [*Settings.model_fields, *sections]))
        fields: dict[str, Any] = {key: sections[key] for key in extra}
        model = create_model("Sections", **fields)
        return data | dict(model(**{key: data[key] for key in extra}))


def plugin_sections() -> dict[str, type[BaseModel]]:
    """The model of each section that a plugin brings, by name."""
    sections = offers("shinobi_settings")
    for name in sections.keys() & Settings.model_fields.keys():
        raise PluginError(f"a plugin offers the settings {name!r}, which are shinobi's own")
    return sections
