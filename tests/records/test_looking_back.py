"""`ninja runs`, `show`, `logs`, `diff` and `why`."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from kit import changes, make_table, recipe, sh, wait_until

FIRST_JOURNALS = Path(__file__).parent.parent / "data/first-journals"
WRITE = {"out": {"write_path": True}}


def as_json(ninja, *arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(ninja(*arguments, "--json"), parse_constant=refuse)


def pipeline(n=1, **options):
    make = sh('echo $2 > "$1"', {"out": "File", "n": "int"}, {"out": "File"}, meta=WRITE)
    count = sh(
        'cp "$1" "$2"; echo total=$(cat "$1")',
        {"source": "File", "out": "File"},
        {"out": "File", "total": "int"},
        meta=WRITE,
        wranglers={r"total=(?P<total>\d+)": ["PARSE_OUTPUT:total:int"]},
    )
    r = recipe().add_step("make", make, out="a.txt", n=n).add_step("apart", sh("true"))
    return r.add_step("count", count, source=r.outputs.make.out, out="b.txt")(**options)


def test_one_command_finds_the_failure_among_200_steps_and_the_run_can_be_continued(ninja):
    ninja.recipe("""
        step = sh('echo $1 >> ran; [ $1 != 137 -o -e mended ] || { echo no column >&2; exit 3; }',
                  {"n": "int"})
        r = recipe({"note": "str"})
        for n in range(200):
            r.add_step(f"s{n}", step, n=n)
    """)
    message = ninja.fails("--log-level", "info", "run", "r.py:r", "--restart", "--note", "it's $x")
    shown = ninja("show")
    assert len(shown.splitlines()) < 40
    assert "137 done · 1 failed · 62 not run" in shown
    assert re.search(r"\ns137 failed .*\n  command +sh -c .* tool 137\n.*returncode 3", shown)
    assert re.search(r"last lines +no column\n", shown)
    assert message.splitlines()[-1] == shown.splitlines()[-1]
    assert ninja("show", "--all").count(" not run") == 63
    Path("mended").touch()
    program, *arguments = shlex.split(message.splitlines()[-1].removeprefix("To continue: "))
    assert program == "ninja"
    assert "63 steps ran, 137 cached" in ninja(*arguments)
    assert Path("ran").read_text().split() == [str(n) for n in [*range(138), *range(137, 200)]]
    assert "To continue" not in ninja("show")


def test_a_run_that_was_refused_shows_why_and_offers_nothing(ninja):
    ninja.recipe(
        "r = recipe({'p': 'File'}); r.add_step('a', sh('true', {'p': 'File'}), p=r.inputs.p)"
    )
    assert "To continue" not in ninja.fails("run", "r.py:r", "--p", "absent")
    assert re.search("error .*absent, which doesn't exist", ninja("show"))


def test_listings_as_json(ninja):
    pipeline()
    sh("echo $1", {"x": "float"})(x=float("nan"))
    newest, first = as_json(ninja, "runs")
    assert (newest["target"], first["target"], first["status"]) == ("tool", "r", "ok")
    assert as_json(ninja, "show", "tool")["parameters"] == {"x": "nan"}
    count = as_json(ninja, "show", first["id"])["steps"][-1]
    assert (count["needs"], count["outputs"]["total"]) == (["make"], 1)
    assert (count["tool"]["program"], list(count["made"])) == ("sh", ["b.txt"])
    assert count["log"] in [step["log"] for step in as_json(ninja, "logs", first["id"][-8:])]
    assert as_json(ninja, "logs", first["id"], "count")["text"].endswith("\ntotal=1\n")


def test_a_cached_step_leads_to_the_run_that_did_its_work(ninja):
    for n in (1, 2, 1):
        pipeline(n, cache=True)
    pipeline(1, cache=True)
    origin = as_json(ninja, "why", "b.txt")["run"]["id"]
    assert re.search(f"taken from +{origin}", ninja("show", "count"))
    assert ninja("logs", "count").endswith("total=1\n")


def test_following_logs(ninja):
    ninja.recipe("""
        r = recipe().add_step("a", sh("echo one; until [ -e go ]; do sleep 0.02; done; echo two"))
        r.add_step("b", sh("echo three"))
    """)
    ninja.start("run", "r.py:r")
    wait_until(lambda: list(Path(".shinobi/logs").glob("*/a.log")))
    everything, later = ninja.start("logs", "-f"), ninja.start("logs", "b", "-f")
    everything.stdout.readline()
    assert everything.stdout.readline() == "[a] one\n"
    Path("go").touch()
    assert everything.stdout.read() == "[a] two\n[b] sh -c 'echo three' tool\n[b] three\n"
    assert later.stdout.read() == "sh -c 'echo three' tool\nthree\n"
    assert everything.wait() == later.wait() == 0


def test_following_ends_when_the_run_is_killed(ninja):
    ninja.recipe("t = sh('echo started; sleep 100')")
    run = ninja.start("run", "r.py:t")
    wait_until(lambda: list(Path(".shinobi/logs").glob("*/*.log")))
    follower = ninja.start("logs", "tool", "--follow")
    follower.stdout.readline()
    run.kill()
    assert follower.wait(timeout=20) == 0
    assert "tool killed" in ninja("show")


def test_diff(ninja):
    pipeline(1)
    assert "only once" in ninja.fails("diff")
    pipeline(1)
    assert "They don't differ" in ninja("diff")
    sh("true")()
    pipeline(2)
    shown = ninja("diff")
    assert re.search(r"\nmake\n  parameter +n: 1 -> 2\n  wrote +a.txt \(differs\)\n", shown)
    assert re.search(r"\ncount\n  output +total: 1 -> 2\n  read +a.txt \(differs\)\n", shown)
    assert "apart" not in shown
    newest, other, *_ = (run["id"] for run in as_json(ninja, "runs"))
    change = {"step": "tool", "kind": "status", "name": "", "first": "ok", "second": None}
    assert change | {"is_certain": True} in as_json(ninja, "diff", other, newest)["changes"]


def test_diff_sees_through_sandboxes(ninja):
    for options in ({"sandbox": True, "cache": True}, {"sandbox": True}, {"cache": True}):
        pipeline(**options)
    newest, middle, oldest = (run["id"] for run in as_json(ninja, "runs"))
    for pair in ((oldest, middle), (middle, newest)):
        assert "command" not in {c["kind"] for c in as_json(ninja, "diff", *pair)["changes"]}


def test_diff_does_not_guess_at_a_large_file(ninja):
    large = sh('truncate -s 65M "$1"', {"out": "File"}, {"out": "File"}, meta=WRITE)
    for _ in range(2):
        large(out="cube.fits")
    assert "cube.fits (rewritten; too large to compare)" in ninja("diff")


def test_diff_shows_another_tool_and_its_time(ninja):
    for script in ("true", "sleep 1.2"):
        Path("solver").write_text(f"#!/bin/sh\n{script}\n")
        Path("solver").chmod(0o755)
        sh("").model_copy(update={"command": "./solver"})()
    assert re.search(r"  tool +identity: .+ -> .+\n  took +0.\d s -> \d.\d s\n", ninja("diff"))


def test_why_names_the_step_its_command_and_where_its_inputs_came_from(ninja):
    pipeline(cache=True)
    Path("link").symlink_to("b.txt")
    shown = ninja("why", "link")
    assert shown.startswith("b.txt was made by step count\n")
    assert re.search(r"command +sh -c .* a.txt b.txt\n(.*\n)+  inputs +a.txt, from make\n", shown)
    assert "since" not in shown
    Path("b.txt").write_text("by hand")
    assert as_json(ninja, "why", "./b.txt")["state"] == "changed since"
    Path("b.txt").unlink()
    assert "It is gone now" in ninja("why", "b.txt")
    assert "no run recorded" in ninja.fails("why", "r.py")


def test_why_follows_a_dataset_through_its_changes_and_a_restore(ninja):
    make_table("obs.ms")
    r = recipe()
    for name in ("flag", "solve", "apply"):
        r.add_step(name, changes(f'echo {name} >> "$1/table.dat"'), ms="obs.ms")
    r(cache=True)
    answer = as_json(ninja, "why", "obs.ms/table.dat")
    assert (answer["path"], answer["step"]["name"]) == ("obs.ms", "apply")
    assert [each["step"] for each in answer["earlier"]] == ["solve", "flag"]
    ninja("restore", "obs.ms", "--to", "solve")
    answer = as_json(ninja, "why", "obs.ms")
    assert (answer["step"]["name"], answer["state"]) == ("solve", "as it was left")


@pytest.mark.parametrize("command", ["show", "logs", "diff", "why x"])
def test_an_empty_directory_is_explained(ninja, command):
    assert "go to where it was started" in ninja.fails(*command.split())


def test_the_journals_of_the_first_release_open_in_every_command(ninja):
    shutil.copytree(FIRST_JOURNALS, ".shinobi")
    failed, killed, cached, fine = (run["id"] for run in as_json(ninja, "runs"))
    steps = as_json(ninja, "show", fine)["steps"]
    assert [step["status"] for step in steps] == ["ok"] * 5 + ["skipped", "ok"]
    assert re.search(
        r"command +sh -c .* tool fail\n.*returncode 3.*\n.*no such column", ninja("show")
    )
    assert re.search(r"\nlast +(running|killed)", ninja("show", killed))
    assert ninja("logs", cached, "each[1]").endswith("field b\n")
    assert re.search(r"make\n  command .* 1 -> .* 2\n", ninja("diff", fine, failed))
    assert "made by step make" in ninja("why", "/tmp/night/model.txt")
    pipeline()
    assert "absent -> ok" in ninja("diff", fine)
