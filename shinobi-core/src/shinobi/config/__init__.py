"""Configuration: defaults, then a YAML file, then `SHINOBI_*` variables, then explicit values."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shinobi.config.sections import (
    BackendConfig as BackendConfig,
    CacheConfig as CacheConfig,
    ExecutionConfig as ExecutionConfig,
    LogConfig as LogConfig,
    ProvenanceConfig as ProvenanceConfig,
    SandboxConfig as SandboxConfig,
    Settings as Settings,
    SnapshotConfig as SnapshotConfig,
    StateConfig as StateConfig,
    VenvConfig as VenvConfig,
)

DEFAULT_CONFIG_FILE = Path("~/.shinobi/config.yml")
ENV_PREFIX = "SHINOBI_"


def default_file() -> Path | None:
    """The user's config file, if there is one."""
    path = os.path.expanduser(DEFAULT_CONFIG_FILE)
    return Path(path) if os.path.lexists(path) else None


def load_settings(config_file: str | Path | None = None, **overrides: Any) -> Settings:
    """`AppConfig.load`, which is not even imported when there is nothing to load."""
    in_environment = any(name.upper().startswith(ENV_PREFIX) for name in os.environ)
    if config_file is None and not (overrides or in_environment or default_file()):
        return Settings.model_construct()
    from shinobi.config.layers import AppConfig

    return AppConfig.load(config_file, **overrides)


if TYPE_CHECKING:
    from shinobi.config.layers import AppConfig as AppConfig
else:

    def __getattr__(name: str) -> Any:
        if name != "AppConfig":
            raise AttributeError(f"module 'shinobi.config' has no attribute {name!r}")
        from shinobi.config.layers import AppConfig

        return AppConfig
