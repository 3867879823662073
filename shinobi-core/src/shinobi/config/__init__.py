"""Configuration: defaults, then a YAML file, then `SHINOBI_*` variables, then explicit values."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shinobi.config.places import (
    DEFAULT_CONFIG_FILE as DEFAULT_CONFIG_FILE,
    ENV_PREFIX as ENV_PREFIX,
    default_file as default_file,
)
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
