import json
from pathlib import Path

from plugin_kit import install_plugin


def shown(ninja, *arguments, before=()):
    rows = json.loads(ninja(*before, "config", "show", "--json", *arguments))
    return {name: (row["value"], row["from"]) for name, row in rows.items()}


def test_each_value_names_its_layer(ninja, monkeypatch):
    Path("c.yml").write_text(
        "execution:\n  max_workers: 2\nlog:\n  level: debug\n  dir:\n"
        "backend:\n  default: a\n  venv:\n    envs: {old: /x}\n"
    )
    monkeypatch.setenv("SHINOBI_EXECUTION__MAX_WORKERS", "3")
    monkeypatch.setenv("SHINOBI_BACKEND__VENV", '{"envs": {"new": "/y"}}')
    assert shown(ninja, "--changed", "--backend", "b", before=["--config", "c.yml"]) == {
        "backend.default": ("b", "--backend"),
        "backend.venv.envs.old": ("/x", "c.yml:9"),
        "backend.venv.envs.new": ("/y", "$SHINOBI_BACKEND__VENV"),
        "execution.max_workers": (3, "$SHINOBI_EXECUTION__MAX_WORKERS"),
        "log.level": ("DEBUG", "c.yml:4"),
    }
    assert ninja("config", "show", "log.dir").split()[3:] == ["log.dir", ".", "default"]
    assert "did you mean 'cache'" in ninja.fails("config", "show", "cahce")


def test_variables_for_containers_are_hidden_unless_asked_for(ninja):
    Path("../.shinobi").mkdir()
    Path("../.shinobi/config.yml").write_text("backend: {containers: {env: {KEY: hunter2}}}")
    output = ninja("config", "show")
    assert "backend.containers.env.KEY" in output
    assert "hunter2" not in output
    assert "hunter2" in ninja("config", "show", "--secrets")


def test_a_plugins_section_is_listed(ninja, monkeypatch):
    install_plugin("""
        from pydantic import BaseModel

        class Site(BaseModel):
            queue: str = "short"
            nodes: int = 1

        @hookimpl
        def shinobi_settings():
            return {"site": Site}
    """)
    assert shown(ninja, "site")["site.nodes"] == (1, "default")
    monkeypatch.setenv("SHINOBI_SITE__NODES", "4")
    assert shown(ninja, "site") == {
        "site.queue": ("short", "default"),
        "site.nodes": (4, "$SHINOBI_SITE__NODES"),
    }
