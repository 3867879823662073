"""The actions of wranglers, on a real process."""

import os
import pty
from contextlib import suppress
from pathlib import Path

import pytest

from kit import sh
from published import write
from shinobi.exceptions import ParameterError
from shinobi.wranglers import compile_rules

CAB = r"""
    cabs:
      c:
        command: sh tool.sh
        outputs: {n-x: int, k-y: int, l: "List[int]"}
        management:
          wranglers:
            'one (\d)': PARSE_OUTPUT:n-x:1:int
            noise: SUPPRESS
            th(r)ee: ['REPLACE:<\1>', SEVERITY:WARNING]
            'four (?P<what>\w+)': ["WARNING:look out for {what}", "HIGHLIGHT:bold green"]
            J (.*): PARSE_JSON_OUTPUT_DICT
            K (?P<l>.*): PARSE_JSON_OUTPUTS
            done: DECLARE_SUCCESS
            bad (?P<code>\d+): ERROR:it said {code}
"""
TOOL = """
    echo one 5; printf 'some noi'; sleep 0.05; echo se; echo three; echo four ducks
    echo 'J {"k-y": 3}'; echo 'K [1, 2]'; echo $LAST; printf 'no newline'; exit 3
"""


@pytest.fixture(autouse=True)
def files(workspace):
    write("c.yml", CAB)
    write("tool.sh", TOOL)


def test_all_the_actions(ninja, monkeypatch):
    monkeypatch.setenv("LAST", "done")
    output = ninja("run", "c.yml")
    assert "[c] one 5\n[c] warning: <r>\n[c] four ducks\n" in output
    assert "[c] no newline\nwarning: step 'c': look out for ducks\n" in output
    assert "n_x = 5\n  k_y = 3\n  l = [1, 2]\n" in output
    assert "some noise\nthree\n" in next(Path(".shinobi").rglob("c.log")).read_text()


def test_without_a_declared_success_the_exit_code_counts_and_an_error_always_does(
    ninja, monkeypatch
):
    assert "returncode 3" in ninja.fails("run", "c.yml")
    monkeypatch.setenv("LAST", "bad 7 done")
    assert "failed: it said 7: bad 7 done" in ninja.fails("run", "c.yml")


def test_highlighting_needs_a_terminal(ninja, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    ours, theirs = pty.openpty()
    ninja.start("run", "c.yml", stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while block := terminal.read(4096):
            shown += block
    assert b"[c] \x1b[1;32mfour ducks\x1b[0m" in shown


@pytest.mark.parametrize("action", ["PARSE_JSON_OUTPUTS", "PARSE_JSON_OUTPUT_DICT"])
def test_malformed_json_fails_the_step(action):
    result = sh(
        "echo 'J {oops'", outputs={"n": ("int", None)}, wranglers={"J (?P<n>.*)": [action]}
    )()
    assert "it printed '{oops'" in result.failure_report


@pytest.mark.parametrize(
    "action",
    [
        "PARSE_OUTPUT:n:1:int",
        "PARSE_JSON_OUTPUTS",
        "PARSE_JSON_OUTPUT_DICT",
        r"REPLACE:\1",
        "SEVERITY:LOUD",
    ],
)
def test_an_action_that_does_not_suit_its_regex_is_refused(action):
    with pytest.raises(ParameterError, match="the wrangler 'plain'"):
        compile_rules({"plain": [action]})
