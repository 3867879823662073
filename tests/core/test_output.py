"""What tools print: shown live, logged, wrangled, and kept in bounded memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from kit import is_alive, recipe, sh, wait_until, words
from shinobi.config import AppConfig
from shinobi.exceptions import CabRunError, ParameterError
from shinobi.wranglers import apply_wranglers, parse_output_action

RMS = {r"rms=(?P<rms>[\d.]+)": ["PARSE_OUTPUT:rms:float"]}


def measuring(script):
    return sh(script, outputs={"rms": "float"}, wranglers=RMS)


def only_log():
    (log,) = Path(".shinobi/logs").glob("*/*.log")
    return log.read_bytes()


@pytest.mark.parametrize(
    "script",
    [
        r"printf '\377\376 rms=1.5 \200\n'",
        r"printf '10%%\rrms=9\r50%%\rrms=1.5\r100%%\r\n'",
        "printf rms=1.5",
        "printf rms=1.; sleep 0.1; echo 5",
        "echo rms=1.5 >&2",
        "seq 100000; echo rms=1.5; seq 100000",
        "(sleep 0.3; echo rms=1.5) &",
    ],
)
def test_a_value_is_found_however_it_is_printed(script):
    assert measuring(script)().rms == 1.5


def test_the_log_begins_with_a_command_that_can_be_pasted_and_keeps_raw_bytes():
    sh(r'printf "\377%s|$A" "$1"', {"text": "str"}, env={"A": "b c"})(text="it's $HOME")
    command, output = only_log().split(b"\n")
    assert output == b"\xffit's $HOME|b c"
    assert subprocess.check_output(command, shell=True) == output


def test_a_background_child_that_holds_the_output_does_not_hang_the_step(capsys):
    assert measuring("sleep 300 & echo $! > pid; echo rms=1.5")().rms == 1.5
    wait_until(lambda: not is_alive(int(words("pid")[0])))
    assert "background" in capsys.readouterr().err


def test_a_chattering_background_child_does_not_hang_the_step():
    assert measuring("echo rms=1.5; (while :; do echo x; sleep 0.01; done) &")().rms == 1.5


def test_a_line_of_a_gigabyte_takes_little_memory_and_loses_no_value(ninja):
    ninja.recipe(f"""
        t = sh("head -c 500M /dev/zero; printf rms=1.5; head -c 500M /dev/zero",
               outputs={{"rms": "float"}}, wranglers={RMS!r})
    """)
    # No record, so that the test doesn't write a gigabyte.
    Path(".shinobi").touch()
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True);"
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    output = ninja("run", "r.py:t", "--quiet", prefix=[sys.executable, "-c", peak])
    assert "rms = 1.5" in output
    assert int(output.split()[-1]) < 150 * 1024


def test_a_result_keeps_only_the_two_ends():
    config = AppConfig(log={"capture_head_lines": 2, "capture_tail_lines": 3, "stream": False})
    lines = sh("seq 100000")(config=config).stdout.splitlines()
    assert lines[:2] + lines[3:] == ["1", "2", "99998", "99999", "100000"]
    assert "99995 lines" in lines[2]
    assert only_log().count(b"\n") == 100001
    assert sh("seq 5")(config=config).stdout == "1\n2\n3\n4\n5\n"


def test_output_shows_live_even_before_a_line_ends(ninja):
    ninja.recipe("t = sh('printf 10%%; until [ -e go ]; do sleep 0.02; done')")
    process = ninja.start("run", "r.py:t", stderr=subprocess.DEVNULL)
    assert os.read(process.stdout.fileno(), 100) == b"[tool] 10%"
    Path("go").touch()
    assert process.wait(timeout=30) == 0


def test_lines_of_parallel_steps_keep_their_own_labels(capsys):
    r = recipe(max_workers=2)
    for name in "ab":
        r.add_step(name, sh(f"yes {name} | head -n 20000"))
    r()
    lines = capsys.readouterr().out.splitlines()
    assert {line for line in lines if line[4:]} == {"[a] a", "[b] b"}
    assert lines.count("[a] a") == 20000


def test_a_reader_that_goes_away_does_not_stop_the_run(ninja):
    ninja.recipe("r = recipe().add_step('a', sh('seq 200000')).add_step('b', sh('touch done'))")
    process = ninja.start("run", "r.py:r")
    process.stdout.close()
    assert process.wait(timeout=30) == 0
    assert Path("done").exists()


def test_a_tool_that_asks_a_question_gets_no_terminal(ninja):
    ninja.recipe("t = sh('read answer || echo no answer')")
    process = ninja.start("run", "r.py:t", stdin=subprocess.PIPE)
    assert process.wait(timeout=30) == 0
    assert "[tool] no answer" in process.stdout.read()


def test_an_error_wrangler_fails_a_step_that_exits_with_0():
    casa = sh("echo 'SEVERE flagdata: no such column'", wranglers={"SEVERE": ["ERROR"]})
    assert not casa().success
    with pytest.raises(CabRunError, match="printed an error: SEVERE flagdata: no such column"):
        recipe().add_step("flag", casa)()


def test_a_value_of_the_wrong_type_fails_the_step():
    assert "'1.2.3' for the output 'rms'" in measuring("echo rms=1.2.3")().failure_report


def test_a_wrangled_output_that_never_comes_fails_the_step():
    with pytest.raises(ParameterError, match="rms is required"):
        measuring("echo nothing")()


@pytest.mark.parametrize(
    ("wranglers", "message"),
    [
        ({"(": ["ERROR"]}, "unterminated"),
        ({"x": ["EROR"]}, "did you mean 'ERROR'"),
        ({"(?P<rms>x)": ["PARSE_OUTPUT:rsm:float"]}, "did you mean 'rms'"),
        ({"(?P<rms>x)": ["PARSE_OUTPUT:rms:flaot"]}, "did you mean 'float'"),
    ],
)
def test_a_bad_wrangler_is_refused_before_anything_runs(wranglers, message):
    r = recipe().add_step("a", sh("touch ran")).add_step("b", sh("true", wranglers=wranglers))
    with pytest.raises(ParameterError, match=message):
        r()
    assert not Path("ran").exists()


def test_parse_output_action():
    assert parse_output_action("PARSE_OUTPUT:n:int") == ("n", "int")
    assert parse_output_action("ERROR") is None


PATTERNS = [r"^a(?P<v>\d)", r"(?P<v>\d)b$", r"ab(?P<v>\d)?", r"(?i)AB(?P<v>\d)", r"a|(?P<v>\d)"]


@given(
    st.lists(st.sampled_from(PATTERNS), min_size=1, max_size=3, unique=True),
    st.lists(st.text("ab12 ", max_size=5), max_size=8),
)
def test_wrangling_in_blocks_equals_wrangling_line_by_line(patterns, lines):
    import re

    expected = {}
    for line in lines:
        for match in filter(None, (re.search(pattern, line) for pattern in patterns)):
            expected |= {"v": int(match["v"])} if match["v"] else {}
    assert apply_wranglers({p: ["PARSE_OUTPUT:v:int"] for p in patterns}, lines) == expected
