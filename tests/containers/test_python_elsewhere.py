"""Virtualenvs, and Python steps where neither shinobi nor pydantic is installed."""

import enum
import functools
import importlib.util
import re
import sysconfig
import threading
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from engines import ENGINES, use_engine
from kit import BaseModel, recipe, sh
from shinobi import pystep
from shinobi.config import AppConfig
from shinobi.exceptions import BackendError, CabRunError, DefinitionError, ParameterError

SCALE = {"gain": 2}
DIGITS = re.compile(r"\d+")


class Band(enum.Enum):
    L = "l"


@dataclass
class Pair:
    left: int
    right: "BaseModel | None" = None


class Options(BaseModel):
    offset: int = 1


class Report(BaseModel):
    total: int
    has_pydantic: bool
    written: Path
    band: Band = Band.L


@functools.cache
def scaled(n: int) -> int:
    return n if n < 2 else scaled(n - 1) + SCALE["gain"] - 1


@pytest.fixture
def environment(workspace, tmp_path):
    venv.create(tmp_path / "env")
    return tmp_path / "env"


@pytest.fixture(params=["venv", *ENGINES])
def where(request, environment, monkeypatch):
    if request.param == "venv":
        return {"backend": "venv", "venv": str(environment)}
    return {"backend": request.param, "image": use_engine(request.param, monkeypatch).python_image}


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_function_runs_there_with_its_helpers(where, sandbox, tmp_path, capsys):
    (tmp_path / "far").mkdir()
    (tmp_path / "far/n.txt").write_text("n = 4")
    enclosed = 100

    @pystep(**where)
    def work(ctx, source: Path, options: Options, band: Band = Band.L) -> Report:
        root = ctx.import_callable("sqrt", "math")(int(DIGITS.search(source.read_text())[0]))
        print(
            "half-way", ctx.import_module("os.path").basename(source), ctx.import_func("len")("ab")
        )
        Path("out.txt").write_text(band.value)
        Path("junk").touch()
        pair = max([Pair(scaled(int(root)))], key=lambda each: each.left)
        total = pair.left + options.offset + enclosed
        found = importlib.util.find_spec("pydantic")
        return Report(total=total, has_pydantic=bool(found), written=Path("out.txt").absolute())

    arguments = {"source": tmp_path / "far/n.txt", "options": {}, "sandbox": sandbox, "cache": True}
    result = work(**arguments)
    assert result.success, result.failure_report
    assert (result.total, result.has_pydantic, result.written.read_text()) == (103, False, "l")
    assert "[work] half-way n.txt 2" in capsys.readouterr().out
    assert Path("junk").exists() != sandbox
    assert work(**arguments).cached


def test_its_traceback_shows_the_users_lines(where):
    def helper():
        return {}["missing"]

    @pystep(**where)
    def broken() -> None:
        helper()

    with pytest.raises(CabRunError) as caught:
        recipe().add_step("a", broken)()
    assert re.findall(r'File ".*/(.*)", line \d+, in (.*)', str(caught.value)) == [
        ("test_python_elsewhere.py", "broken"),
        ("test_python_elsewhere.py", "helper"),
    ]
    assert 'return {}["missing"]' in str(caught.value)


def test_it_may_import_its_neighbours_and_its_recipe_file_is_not_run_there(where, ninja, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/early.py").write_text("import pydantic\ndef word(): return 'early'")
    (tmp_path / "code/late.py").write_text("WORD = 'late'")
    source = f"""
        import early

        @pystep(**{where!r})
        def work() -> None:
            import late
            print(early.word(), late.WORD)
    """
    ninja.recipe(source, tmp_path / "code/r.py")
    assert "[work] early late" in ninja("run", f"{tmp_path}/code/r.py:work")


def test_mistakes_in_such_a_function_are_named(environment):
    lock, there = threading.Lock(), pystep(backend="venv", venv=str(environment))

    @there
    def locked() -> None:
        print(lock)

    @there
    def wrong() -> Options:
        return Options(offset="many")

    with pytest.raises(DefinitionError, match="can't be sent"):
        locked()
    with pytest.raises(ParameterError, match="offset: input should be a valid integer"):
        wrong()


def test_a_cab_gets_the_virtualenvs_programs_and_not_the_hosts_python_path(environment):
    config = AppConfig(backend={"default": "venv", "venv": {"envs": {"tools": str(environment)}}})
    cab = sh('python -c "import sys; print(sys.prefix); import kit"', venv="tools")
    result = cab(config=config)
    assert (result.stdout, result.venv) == (f"{environment}\n", str(environment))
    assert "No module named 'kit'" in result.stderr
    assert sh("true")(config=config).venv is None
    with pytest.raises(BackendError, match="did you mean 'tools'"):
        sh("true", venv="tols")(config=config)


def test_a_package_that_is_installed_in_it_is_no_cache_hit(environment):
    cab = sh("true", venv=str(environment), backend="venv")
    first = cab(cache=True)
    assert cab(cache=True).cached
    info = Path(sysconfig.get_path("purelib", vars={"base": environment}), "tool-2.dist-info")
    info.mkdir()
    (info / "RECORD").write_text("tool.py,sha256=abc,3\n")
    second = cab(cache=True)
    assert (second.cached, second.venv_digest == first.venv_digest) == (False, False)


def add_up(pair, options):
    return Pair(pair.left + options.offset)


def test_a_function_may_give_its_helpers_and_values_to_a_pool(environment):
    @pystep(venv=str(environment), backend="venv")
    def spread(options: Options) -> None:
        import multiprocessing

        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.starmap(add_up, [(Pair(1), options), (Pair(2), options)]))

    assert spread(options=Options()).stdout == (
        "[Pair(left=2, right=None), Pair(left=3, right=None)]\n"
    )
