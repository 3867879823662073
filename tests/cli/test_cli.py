import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import shinobi
from engines import need

SHOW = """
    import enum, json
    from typing import Literal

    class Colour(enum.Enum):
        RED = "red"

    @pystep()
    def show(
        n_iter: int, text: str = "x", sizes: list[int] = [], names: list[str] = [],
        flag: bool = True, mode: Literal[1, 2] = 1, colour: Colour | None = None,
        either: int | list[int] = 0, table: dict[str, int] = {}, quiet: str = "",
        backend: str = "",
    ) -> None:
        '''Print the inputs.'''
        Path("inputs.json").write_text(json.dumps(locals(), default=str))
        print("visible")

    show.step.field_meta["text"] = ParamMeta(abbreviation="tx", info="Any text.")
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--n_iter", "-3"], {"n_iter": -3}),
        (["-tx", "010"], {"text": "010"}),
        (["--text=--help $HOME 'a b'"], {"text": "--help $HOME 'a b'"}),
        (["--sizes", "1", "--sizes", "2"], {"sizes": [1, 2]}),
        (["--sizes", "[1, 2]"], {"sizes": [1, 2]}),
        (["--names", "[a]"], {"names": ["[a]"]}),
        (["--no-flag", "--mode", "2"], {"flag": False, "mode": 2}),
        (["--colour", "red", "--either", "4"], {"colour": "Colour.RED", "either": 4}),
        (["--table", '{"a": 1}'], {"table": {"a": 1}}),
    ],
)
def test_options_come_from_the_schema(ninja, arguments, expected):
    ninja.recipe(SHOW)
    ninja("run", "r.py:show", "--n-iter", 1, *arguments)
    assert json.loads(Path("inputs.json").read_text()).items() >= expected.items()


def test_options_before_the_target_are_ours_and_after_it_the_targets(ninja):
    ninja.recipe(SHOW)
    after = ["--n-iter", 1, "--quiet", "very", "--backend", "gpu"]
    assert "visible" in ninja("run", "r.py:show", *after)
    assert "visible" not in ninja("run", "--quiet", "--backend", "native", "r.py:show", *after)
    inputs = json.loads(Path("inputs.json").read_text())
    assert (inputs["quiet"], inputs["backend"]) == ("very", "gpu")


def test_help_describes_the_target(ninja):
    ninja.recipe(SHOW)
    text = " ".join(ninja("run", "r.py:show", "--help").split())
    for expected in (
        "Print the inputs.",
        "--n-iter INTEGER [required]",
        "-tx, --text TEXT Any text. [default: x]",
        "--flag / --no-flag",
        "--mode [1|2]",
        "--dryrun",
    ):
        assert expected in text


def test_dynamic_names_are_options(ninja):
    ninja.recipe("""
        attrs = {"time_interval": ParamMeta(dtype="int"), "solve": ParamMeta(dtype="bool")}
        pattern = ParamPattern(segments=[ParamSegment(regex="[A-Z]+"), ParamSegment(attrs=attrs)])
        t = sh('echo "$@"', input_patterns=[pattern])
    """)
    output = ninja("run", "r.py:t", "--G.time-interval=4", "--K.solve")
    assert "[tool] --G.time_interval 4 --K.solve" in output
    assert "--NAME.time_interval" in ninja("run", "r.py:t", "--help")
    assert "--G.solve" in ninja.fails("run", "r.py:t", "--G.slove", code=2)


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        ("rnu", 2, "did you mean 'run'"),
        ("run r.py:shwo", 1, "did you mean 'show'"),
        ("run rr.py:show", 1, "did you mean 'r.py'"),
        ("run r.py", 1, "it has show"),
        ("run r.py:Colour", 1, "not a Cab"),
        ("run kitt:show", 1, "did you mean 'kit'"),
        ("run r.py:show --n-itre 1", 2, "--n-iter"),
        ("run r.py:show", 1, "n_iter is required"),
        ("run r.py:show --n-iter many", 1, "n_iter: input should be a valid integer"),
        ("run r.py:show --n-iter 1 --mode 3", 1, "1 or 2"),
        ("--backend nativ run r.py:show --n-iter 1", 1, "did you mean 'native'"),
        ("--config absent.yml run r.py:show --n-iter 1", 1, "absent.yml: No such file"),
        ("run r.py:show --n-iter 1 --set show.txet=a", 1, "did you mean 'text'"),
        ("run r.py:show --n-iter 1 --set show.text", 2, "has no value"),
        ("--log-level loud run r.py:show --n-iter 1", 1, "'DEBUG'"),
    ],
)
def test_a_mistake_gets_the_nearest_right_name(ninja, arguments, code, expected):
    ninja.recipe(SHOW)
    assert expected in ninja.fails(*arguments.split(), code=code)
    assert not Path("inputs.json").exists()


def test_a_target_may_be_in_a_package(ninja):
    Path("pkg").mkdir()
    ninja.recipe("t = sh('echo hello')", "pkg/mod.py")
    assert "[tool] hello" in ninja("run", "pkg.mod:t")


PIPELINE = """
    make = sh('echo $2 > "$1"', {"out": "File", "n": ("int", 1)}, {"out": "File"},
              meta={"out": {"write_path": True}})
    use = sh('cat "$1"', {"path": "File"})
    r = recipe(outputs={"out": "File"}).add_step("make", make, out="a b.txt")
    r.add_step("left", use, path=r.outputs.make.out).add_step("right", use, path="a b.txt")
    r.add_step("apart", sh("true")).set_output("out", r.outputs.make.out)
"""


def test_a_dry_run_shows_the_graph_and_the_commands_and_touches_nothing(ninja):
    ninja.recipe(PIPELINE)
    output = ninja("run", "r.py:r", "--dryrun", "--set", "make.n=5")
    assert output.startswith("[ make ]\n    |\n    v\n[ left ]  [ right ]\n\n[ apart ]\n")
    assert """# make\nsh -c 'echo $2 > "$1"' tool 'a b.txt' 5\n""" in output
    assert [path.name for path in Path().iterdir()] == ["r.py"]


def test_a_run_ends_by_saying_what_ran_and_what_it_made(ninja):
    ninja.recipe(PIPELINE)
    summary = r"r finished in [\d.]+ s: 4 steps ran\n  made: a b.txt\n  out = a b.txt\n"
    assert re.fullmatch(summary, ninja("run", "r.py:r", "--quiet"))


def test_runs_and_logs(ninja):
    assert "No run" in ninja("runs")
    ninja.recipe(PIPELINE + "    bad = sh('echo oops; exit 3')")
    ninja("run", "r.py:r")
    ninja("run", "r.py:bad", code=1)
    newest, first = (line.split() for line in ninja("runs").splitlines()[1:])
    assert (newest[3:5], first[3:5]) == (["tool", "failed"], ["r", "ok"])
    assert "returncode 3" in ninja("logs")
    assert ninja("logs", "tool").endswith("oops\n")
    assert ninja("logs", first[0][-8:], "left").endswith("'a b.txt'\n1\n")
    assert "did you mean 'left'" in ninja.fails("logs", first[0], "lfet")


def test_a_torn_journal_still_opens_and_a_newer_one_is_refused(ninja):
    import zlib

    ninja.recipe(PIPELINE)
    ninja("run", "r.py:r")
    (journal,) = Path(".shinobi/journal").iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])
    assert "killed" in ninja("runs")
    assert ninja("logs").count(" ok ") == 4
    journal.write_bytes(b"%08x %s\n" % (zlib.crc32(b'{"format":99}'), b'{"format":99}'))
    assert "newer shinobi" in ninja.fails("runs")


def test_any_step_name_gets_a_log_inside_the_store_and_no_secret_is_recorded(ninja, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    ninja.recipe("r = recipe().add_step('../../x', sh('echo 1')).add_step('.._.._x', sh('echo 2'))")
    ninja("run", "r.py:r")
    assert ninja("logs", "../../x").endswith("\n1\n")
    files = [path for path in Path(".shinobi").rglob("*") if path.is_file()]
    assert len(list(Path(".shinobi/logs").glob("*/*.log"))) == 2
    assert not any(b"hunter2" in path.read_bytes() for path in files)


def test_the_log_of_a_whole_run(ninja):
    ninja.recipe("t = sh('echo hello; exit 1')")
    ninja("--log-file", "all.log", "--log-dir", "out", "run", "r.py:t", code=1)
    assert re.search(r"\d\d:\d\d INFO \[tool\] hello\n", Path("out/all.log").read_text())
    ninja("run", "r.py:t", "--log-file", "bad.log", "--log-level", "error", code=1)
    assert {line.split()[2] for line in Path("bad.log").read_text().splitlines()} == {"ERROR"}


def test_version(ninja):
    assert ninja("version") == f"{shinobi.__version__}\n"


def test_help_imports_nothing_heavy(ninja):
    imported = ninja("--help", prefix=["env", "PYTHONPROFILEIMPORTTIME=1"])
    assert "click" in imported
    assert "pydantic" not in imported


def test_the_readmes_first_recipe_works(ninja):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    source = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    Path("first.py").write_text(source)
    output = ninja("run", "first.py:count", "--path", "first.py")
    assert f"lines = {len(source.splitlines())}\n" in output


@pytest.mark.parametrize("typed", [["--login", "hunter2"], ["--login=hunter2"], ["-lhunter2"]])
def test_a_secret_typed_as_an_option_is_not_recorded_and_is_asked_for_again(ninja, typed):
    ninja.recipe("""
        from pydantic import Field, SecretStr

        @pystep()
        def fetch(login: SecretStr = Field(json_schema_extra={"abbreviation": "l"})) -> None:
            Path("got").write_text(login.get_secret_value())
            Path("archive").read_text()
    """)
    ninja("run", "r.py:fetch", *typed, "--cache", code=1)
    assert Path("got").read_text() == "hunter2"
    assert not [
        p for p in Path(".shinobi").rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()
    ]
    again = shlex.split(json.loads(ninja("show", "--json"))["continue"])
    assert "--login is a secret" in ninja.fails(*again[1:], code=2)


def test_a_secret_typed_as_an_option_reaches_another_host(ninja):
    host = need("TESTBED_SSH_HOST", "sshd")
    with tempfile.TemporaryDirectory(dir=os.environ["TESTBED_SSH_HOME"]) as far:
        Path(far, ".venv").symlink_to(sys.prefix)
        shutil.chown(far, Path(far).parent.owner())
        Path("r.py").write_text(
            "import pydantic, shinobi\n@shinobi.pystep()\n"
            "def fetch(login: pydantic.SecretStr) -> None:\n"
            "    assert len(login.get_secret_value()) == 7\n"
        )
        ninja("run", "--remote", f"{host}:{far}", "r.py:fetch", "--login", "hunter2")
        assert "hunter2" not in ninja("status", "--watch", "--json")
