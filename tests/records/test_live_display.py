"""The display, on a pseudo-terminal and in a pipe."""

import re
import signal
from pathlib import Path

import pytest
from terminal import Terminal

from shinobi.store.journal import Journal

HOLD = "until [ -e $1 ]; do sleep 0.02; done"
NIGHT = f"""
    hold = sh('echo first; printf "10%%\\\\r\\\\033[31m%s at 50%%" $1; {HOLD}', {{"gate": "str"}})
    settle = sh('echo rms=0.25 done=true', {{"n": "int"}}, {{"rms": "float", "done": "bool"}},
                wranglers={{r"rms=(?P<rms>\\S+) done=(?P<done>\\w+)":
                           ["PARSE_OUTPUT:rms:float", "PARSE_OUTPUT:done:bool"]}})
    body = recipe({{"n": "int"}}, {{"done": "bool"}}, name="body")
    body.add_step("image", hold, gate=["a", "b", "c"], scatter=["gate"])
    body.add_step("assess", settle, n=body.inputs.n, after=["image"])
    body.set_output("done", body.outputs.assess.done)
    r = recipe(name="night").add_step("flag", sh("echo quietly"))
    r.add_loop("cal", body, max_iter=3, until="done", carry={{}}, index_input="n")
"""


def release(*gates):
    for gate in gates:
        Path(gate).touch()


@pytest.mark.parametrize("columns", [40, 100])
def test_the_panel_says_what_runs_and_how_far_the_run_is_and_then_goes(ninja, columns):
    ninja.recipe(NIGHT)
    release("a")
    with Terminal("run", "r.py:r", columns=columns) as terminal:
        screen = terminal.wait_for("b at 50%", "2 done · 1 running · 10 waiting", "1/3 slices")
        assert re.search(r"cal\.1\.image\[1\] +\d+\.\d s", screen)
        assert "cal round 1 of 3" in screen
        assert "2/13" in screen
        assert "10%" not in screen
        release("b", "c")
        screen = terminal.finish()
    lines = screen.splitlines()
    steps = ["flag", *(f"cal.1.image[{n}]" for n in range(3)), "cal.1.assess"]
    assert [line.split()[:2] for line in lines[:5]] == [["✓", step] for step in steps]
    assert lines[5:7] == ["loop 'cal' converged in round 1", ""]
    assert lines[7].startswith("night finished in")
    assert ("rms=0.25  done" in screen) == (columns == 100)
    assert not any(text in screen for text in ("quietly", "50%", "waiting"))


def test_cached_steps_are_shown_and_the_others_say_why_they_run(ninja):
    ninja.recipe(
        "r = recipe().add_step('a', sh('true')).add_step('b', sh('true', {'n': ('int', 1)}))"
    )
    ninja("run", "r.py:r", "--cache")
    with Terminal("run", "r.py:r", "--cache", "--set", "b.n=2") as terminal:
        assert re.match(r"↺ a +cached\n✓ b .* n: 1 -> 2\n", terminal.finish())


def test_a_finished_step_has_what_it_used_beside_what_it_declared(ninja):
    ninja.recipe("""
        r = recipe().add_step("a", sh("sleep 0.3"), resources=Resources(cpus=1, memory="200MiB"))
        r.add_step("b", sh("true"))
    """)
    with Terminal("run", "r.py:r", columns=80) as terminal:
        assert re.match(
            r"✓ a +[\d.]+ s +0.0 of 1 cores +[\d.]+.iB of 200.0MiB\n", terminal.finish()
        )


def test_the_time_left_comes_from_an_earlier_run(ninja):
    ninja.recipe(f"""
        r = recipe().add_step("wait", sh('{HOLD}', {{"gate": "str"}}), gate="go")
        r.add_step("long", sh("true"))
    """)
    earlier = {"type": "run", "target": "r", "time": 1, "owner": ["elsewhere", "", "", 1, ""]}
    journal = Journal(".shinobi/journal/20200101-000000-00000000.jsonl", earlier)
    for step, seconds in (("wait", 1), ("long", 600)):
        journal.append({"type": "step-end", "step": step, "status": "ok", "seconds": seconds})
    journal.close()
    with Terminal("run", "r.py:r") as terminal:
        terminal.wait_for("about 10 min left", "1.0 s last time")
        release("go")
        terminal.finish()


def test_more_steps_than_fit_are_counted_and_a_resize_leaves_nothing_behind(ninja):
    ninja.recipe(f"""
        hold = sh('echo 漢字 $(seq 60); {HOLD}', {{"gate": "str", "n": "int"}})
        r = recipe(max_workers=9).add_step("s", hold, gate="go", n=list(range(9)), scatter=["n"])
    """)
    with Terminal("run", "r.py:r", lines=10) as terminal:
        terminal.wait_for("and 5 more running", "漢字 1 2 3")
        terminal.resize(50, 10)
        assert terminal.wait_for("…\n  and 5 more running").count("s[0]") == 1
        release("go")
        lines = terminal.finish().splitlines()
    assert [line[0] for line in lines[:-2]] == ["✓"] * 9


def test_what_functions_and_a_lone_tool_print_stays_on_the_screen(ninja):
    ninja.recipe("""
        import multiprocessing, os, time

        @pystep()
        def talk() -> None:
            print("from Python")
            time.sleep(0.5)
            os.write(1, b"from C\\n1\\n2\\n3\\n")
            child = multiprocessing.get_context("fork").Process(target=print, args=["from a child"])
            child.start(), child.join()
            print(input("name? "))

        r = recipe().add_step("talk", talk).add_step("other", sh("true"))
        t = sh("seq 100; sleep 0.4; echo end")
    """)
    with Terminal("run", "r.py:r") as terminal:
        assert re.search(r"name\? {40,}\S talk \d+ s · 0/2$", terminal.wait_for("name?  "))
        terminal.type("Ada\n")
        screen = terminal.finish()
    for text in ("  talk │ from Python\n", "from C", "\n1\n2\n3\n", "from a child", "name? Ada"):
        assert text in screen
    with Terminal("run", "r.py:t") as terminal:
        expected = [f"[tool] {n}" for n in (*range(1, 101), "end")]
        assert terminal.finish().splitlines()[1:102] == expected


def test_ctrl_c_clears_the_panel_and_says_how_to_go_on(ninja):
    ninja.recipe(NIGHT)
    with Terminal("run", "r.py:r") as terminal:
        terminal.wait_for("a at 50%")
        terminal.type("\x03")
        screen = terminal.finish(128 + signal.SIGINT)
    assert re.search(r"✗ cal.1.image\[0\] .* interrupted\n", screen)
    assert screen.endswith("To continue: ninja run --resume r.py:r")
    assert "waiting" not in screen


HOSTILE = f"""
    name = "[bold red]x[/] \\x1b[2J\\x1b]0;title\\x07"
    loud = sh('printf "[blink]y \\\\033[2J\\\\033]0;title\\\\007\\\\033[31mz\\\\n"; {HOLD}; exit 1',
              {{"gate": "str", "text": "str"}})
    r = recipe().add_step("first", sh("true")).add_step(name, loud, gate="go", text=name)
"""
SHOWN = r"[bold red]x[/] \x1b[2J\x1b]0;title\x07"


def test_markup_and_escape_codes_in_names_parameters_and_logs_are_text(ninja):
    ninja.recipe(HOSTILE)
    with Terminal("run", "r.py:r", columns=200) as terminal:
        terminal.wait_for(SHOWN, "│ [blink]y z")
        release("go")
        terminal.finish(1)
    seen = [terminal]
    for command in ("show", "logs", "logs --follow"):
        with Terminal(*command.split(), columns=200) as terminal:
            assert SHOWN in terminal.finish()
        seen.append(terminal)
    assert not any(b"\x1b[2J" in each.raw or b"\x1b]" in each.raw for each in seen)


def test_a_pipe_gets_plain_lines_and_no_rich(ninja):
    ninja.recipe(HOSTILE)
    release("go")
    environment = ["env", "TERM=xterm", "FORCE_COLOR=1", "PYTHONPROFILEIMPORTTIME=1"]
    output = ninja("run", "r.py:r", code=1, prefix=environment) + ninja("show", prefix=environment)
    assert f"[{SHOWN}] [blink]y z\n" in output
    assert "\x1b" not in output
    assert "| shinobi.echo" in re.sub(" +", " ", output)
    assert " rich" not in output


@pytest.mark.parametrize(
    ("env", "has_colour", "is_live"),
    [
        ({}, True, True),
        ({"NO_COLOR": "1"}, False, True),
        ({"TERM": "dumb"}, False, False),
        ({"SHINOBI_LOG__LIVE": "false"}, False, False),
        ({"PYTHONIOENCODING": "ascii"}, True, True),
    ],
)
def test_the_terminals_wishes_are_honoured(ninja, env, has_colour, is_live):
    ninja.recipe("r = recipe().add_step('a', sh('echo hello')).add_step('b', sh('sleep 0.4'))")
    with Terminal("run", "r.py:r", env=env) as terminal:
        screen = terminal.finish()
    assert bool(re.search(rb"\x1b\[[\d;]*m", terminal.raw)) == has_colour
    assert ("[a] hello" not in screen) == is_live
    assert b"\\u" not in terminal.raw


def test_a_run_can_be_watched_from_another_terminal(ninja):
    ninja.recipe(NIGHT)
    run = ninja.start("run", "r.py:r")
    while "first" not in run.stdout.readline().split():
        pass
    with Terminal("show", "--follow") as terminal:
        terminal.wait_for("a at 50%", "cal round 1 of 3")
        release("a", "b", "c")
        screen = terminal.finish()
    assert screen.startswith("night ok in")
    assert "50%" not in screen
