"""What a cab says of where it runs: its image, and its settings for each backend."""

from collections.abc import Callable, Mapping
from typing import Any

from shinobi.yaml_text import Section
from shinobi_loaders.entries import Entry
from shinobi_loaders.resolver import CabResolver, Context, Formula
from shinobi_loaders.values import guess

_IMAGE_KEYS = ("registry", "name", "version", "path")
_BIND_KEYS = ("host", "target", "mode", "mkdir", "conditional")


def image_of(entry: Entry, images: Mapping[str, str], default: Callable[[], Entry]) -> str | None:
    """The image's full reference. `default` gives the parts that a mapping leaves out."""
    if isinstance(entry.value, str):
        return images.get(entry.value, str(entry.value))
    entry.only(_IMAGE_KEYS)
    parts = {key: entry.at(key).text() for key in _IMAGE_KEYS}
    if parts["path"] or parts["name"] in images:
        return parts["path"] or images[parts["name"] or ""]
    if None in (parts["registry"], parts["name"], parts["version"]):
        fallback = default()
        parts = {k: fallback.at(k).text() if v is None else v for k, v in parts.items()}
    if not (name := parts["name"]):
        if entry.value:
            raise entry.error("an image needs a name")
        return None
    if parts["registry"] and parts["registry"] != "LOCAL":
        name = f"{parts['registry']}/{name}"
    has_tag = ":" in name.rpartition("/")[2]
    return name if has_tag else f"{name}:{parts['version'] or 'latest'}"


def backend_of(entry: Entry, resolver: CabResolver) -> dict[str, Any]:
    """The arguments of `Cab` that its `backend` gives. Formulas there see only `config`."""
    if not isinstance(entry.value, Section):
        return {"backend": entry.text()}
    context = Context(resolver, {}, files_ready=True)
    settings = {
        name: _settings(section, context)
        for name, section in entry.items()
        if isinstance(section.value, Section)
    }
    return {
        "backend": next(iter(entry.at("select").texts()), None),
        "venv": settings.get("native", {}).get("virtual_env"),
        "backend_settings": settings,
    }


def _settings(section: Entry, context: Context) -> dict[str, Any]:
    def evaluated(entry: Entry, value: Any) -> Any:
        return Formula(value, str(entry)).value(context)

    def data(entry: Entry) -> Any:
        if isinstance(entry.value, Section):
            return {key: data(each) for key, each in entry.items()}
        return evaluated(entry, guess(entry.value))

    settings: dict[str, Any] = data(section)
    if "env" in settings:
        variables = section.at("env").items()
        settings["env"] = {name: str(evaluated(e, e.text() or "")) for name, e in variables}
    for label, entry in section.at("bind_dirs").items():
        entry.only(_BIND_KEYS)
        bind = settings["bind_dirs"][label] or {}
        host = bind.get("host", label)
        settings["bind_dirs"][label] = {"host": host, "target": host, "mode": "rw"} | bind
    return settings
