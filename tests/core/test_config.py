from pathlib import Path

import pytest
from pydantic import BaseModel

from shinobi.config import AppConfig, load_settings
from shinobi.exceptions import ConfigLoadError
from shinobi.hooks import hookimpl
from shinobi.plugins import manager


def load(text):
    Path("c.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return AppConfig.load("c.yml")


def test_each_layer_beats_the_one_below(monkeypatch):
    Path("~/.shinobi").expanduser().mkdir()
    Path("~/.shinobi/config.yml").expanduser().write_text(
        "log: {dir: file, file: file, level: error}\nexecution: {resources: {memory: 2GiB}}"
    )
    monkeypatch.setenv("SHINOBI_LOG__DIR", "environment")
    monkeypatch.setenv("SHINOBI_LOG__FILE", "environment")
    config = AppConfig.load(log={"dir": "argument"})
    assert (config.log.dir, config.log.file, config.log.level) == (
        "argument",
        "environment",
        "ERROR",
    )
    assert (config.execution.resources.memory, config.execution.max_workers) == (2**31, 1)


@pytest.mark.parametrize("typed", ["12:30:00", "010", "no", "1e3"])
def test_the_declared_type_decides_what_a_value_means(typed):
    config = load(f"log:\n  dir: {typed}\n  stream: no\n  capture_head_lines: 010\ncache:\n")
    assert (config.log.dir, config.log.stream, config.log.capture_head_lines) == (typed, False, 10)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_crlf_change_nothing(encoding):
    assert load("log:\r\n  dir: café\r\n".encode(encoding)).log.dir == "café"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log:\n  levle: INFO", "c.yml:2: unknown setting 'levle'; did you mean 'level'"),
        ("log:\n  dir: a\n  dir: b", "c.yml:3: the key 'dir' is given twice"),
        ("log: {}\nexecution:\n  max_workers: 0", "c.yml:3: execution.max_workers"),
        ("log:\n\tdir: a", "c.yml:2"),
        ("- a", "expected sections"),
        (b"log: {dir: caf\xe9}", "UTF-8"),
        (BOMB, "expands to more than"),
        ("- " * 100_000, "levels deep"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_reported_with_its_line(text, message):
    with pytest.raises(ConfigLoadError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SHINOBI_LOG_LEVEL", "INFO", "did you mean 'SHINOBI_LOG__LEVEL'"),
        ("SHINOBI_EXECUTION__MAX_WORKER", "2", "did you mean 'SHINOBI_EXECUTION__MAX_WORKERS'"),
        ("SHINOBI_EXECUTION__MAX_WORKERS", "many", "from SHINOBI_EXECUTION__MAX_WORKERS"),
        ("SHINOBI_BACKEND", "native", "name one setting"),
    ],
)
def test_a_bad_variable_stops_a_run(ninja, monkeypatch, name, value, message):
    ninja.recipe("t = sh('true')")
    monkeypatch.setenv(name, value)
    assert message in ninja.fails("run", "r.py:t")


def test_a_plugin_brings_a_section_that_is_read_and_checked_like_the_rest(monkeypatch):
    class Mail(BaseModel, extra="forbid"):
        to: str | None = None
        tries: int = 1

    class Plugin:
        @hookimpl
        def shinobi_settings(self):
            return {"mail": Mail}

    manager().register(plugin := Plugin())
    try:
        assert load_settings().section(Mail) == Mail()
        Path("c.yml").write_text("mail:\n  to: 010\n  tries: 2\n")
        monkeypatch.setenv("SHINOBI_MAIL__TRIES", "3")
        assert load_settings("c.yml").section(Mail) == Mail(to="010", tries=3)
        Path("c.yml").write_text("mail:\n  tries: many\n")
        with pytest.raises(ConfigLoadError, match=r"c\.yml:2.*mail\.tries"):
            load_settings("c.yml")
        monkeypatch.setenv("SHINOBI_MAIL__TRYES", "3")
        with pytest.raises(ConfigLoadError, match="SHINOBI_MAIL__TRIES"):
            load_settings()
    finally:
        manager().unregister(plugin)
