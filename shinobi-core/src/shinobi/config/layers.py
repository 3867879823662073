"""`AppConfig`: the settings, read from their layers."""

import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self, get_origin

from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from shinobi.config.places import ENV_PREFIX, default_file
from shinobi.config.sections import Settings, plugin_sections
from shinobi.declaration import explain
from shinobi.exceptions import ConfigLoadError, unknown

_chosen_file: ContextVar[Path | None] = ContextVar("config_file", default=None)


class AppConfig(Settings, BaseSettings):
    """Settings from arguments, else `SHINOBI_SECTION__KEY`, else the config file."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_nested_delimiter="__", extra="allow"
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The layers, strongest first."""
        whole, path = with_plugin_sections(), _chosen_file.get() or default_file()
        _refuse_unknown_variables(whole)
        in_file = _read(path, whole) if path else {}
        return init_settings, EnvSettingsSource(whole), InitSettingsSource(cls, in_file)

    @classmethod
    def load(cls, config_file: str | Path | None = None, **cli_overrides: Any) -> Self:
        """Read the layers. `config_file` stands in for `~/.shinobi/config.yml`, and must exist."""
        token = _chosen_file.set(None if config_file is None else Path(config_file).expanduser())
        try:
            return cls(**cli_overrides)
        except ValidationError as error:
            variables = [_variable(each["loc"]) for each in error.errors()]
            blamed = "".join(f" (from {name})" for name in variables if name in os.environ)
            raise ConfigLoadError(f"bad setting {explain(error.errors())}{blamed}") from None
        except SettingsError as error:
            raise ConfigLoadError(f"{error}; name one setting, as in SHINOBI_LOG__LEVEL") from None
        finally:
            _chosen_file.reset(token)


def with_plugin_sections() -> type[AppConfig]:
    """A model with a field for every section, the plugins' too."""
    fields: dict[str, Any] = {
        name: (model, Field(default_factory=model)) for name, model in plugin_sections().items()
    }
    return create_model("AllSettings", __base__=AppConfig, **fields)


def _read(path: Path, whole: type[BaseModel]) -> dict[str, Any]:
    from shinobi.yaml_text import Section, YamlError, read_yaml

    try:
        document = read_yaml(path) or Section()
    except YamlError as error:
        raise ConfigLoadError(f"config file {error}") from None
    if not isinstance(document, Section):
        raise ConfigLoadError(f"config file {path}: expected sections, such as 'backend:'")
    values = _given(whole, document)
    try:
        Settings.model_validate(values)
    except ValidationError as error:
        first, section, place = error.errors()[0], document, str(path)
        for key in first["loc"]:
            if isinstance(section, Section) and key in section:
                place, section = section.places[str(key)], section[str(key)]
        raise ConfigLoadError(f"config file {place}: {explain([first])}") from None
    return values


def _given(model: type[BaseModel], section: Any) -> dict[str, Any]:
    """The settings in `section`. A key with nothing after it keeps its default."""
    values = {}
    for key, value in section.items():
        if key not in model.model_fields:
            problem = unknown("setting", key, model.model_fields)
            raise ConfigLoadError(f"config file {section.places[key]}: {problem}")
        inner = _subsection(model, key)
        if value is not None:
            values[key] = _given(inner, value) if inner and isinstance(value, dict) else value
    return values


def _subsection(model: type[BaseModel], key: str) -> type[BaseModel] | None:
    annotation: Any = model.model_fields[key].annotation
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return annotation if is_model else None


def _variable(keys: tuple[Any, ...]) -> str:
    return ENV_PREFIX + "__".join(map(str, keys)).upper()


def _variables(model: type[BaseModel], *above: str) -> Iterator[tuple[str, bool]]:
    """Each variable's name, and whether it is a mapping whose keys may follow it."""
    for key, field in model.model_fields.items():
        yield _variable((*above, key)), get_origin(field.annotation) is dict
        if inner := _subsection(model, key):
            yield from _variables(inner, *above, key)


def _refuse_unknown_variables(whole: type[BaseModel]) -> None:
    known = dict(_variables(whole))
    mappings = tuple(f"{name}__" for name, is_mapping in known.items() if is_mapping)
    for name in map(str.upper, os.environ):
        if name.startswith(ENV_PREFIX) and name not in known and not name.startswith(mappings):
            raise ConfigLoadError(unknown("setting", name, known, "in the environment"))
