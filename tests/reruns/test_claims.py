"""Runs that go on at the same time."""

import json
import zlib
from pathlib import Path

import pytest

from kit import wait_until
from reduction import RECIPE_FILE, data, observe

WAITING = (
    RECIPE_FILE
    + """
GATE = 'touch "in-$2"; until [ -e "go-$2" ]; do sleep 0.02; done'
hold = changes(f'echo "$2" >> "$1/data"; {GATE}', tag="str")
look = sh(GATE, {"ms": "MS", "tag": "str"}, meta={"ms": {"writable": False}})
nested = changes('ninja run r.py:other')
"""
)


@pytest.fixture
def enter(ninja):
    observe()
    observe("b.ms")
    ninja.recipe(WAITING)

    def enter(target, ms, tag):
        process = ninja.start("run", f"r.py:{target}", "--ms", ms, "--tag", tag)
        wait_until(Path(f"in-{tag}").exists)
        return process

    return enter


def leave(process, tag):
    Path(f"go-{tag}").touch()
    assert process.wait(timeout=30) == 0


@pytest.mark.parametrize(("target", "other"), [("hold", "b.ms"), ("look", "obs.ms")])
def test_runs_on_different_datasets_and_readers_of_one_both_proceed(enter, target, other):
    first, second = enter(target, "obs.ms", "a"), enter(target, other, "b")
    leave(first, "a")
    leave(second, "b")


@pytest.mark.parametrize("target", ["hold", "look"])
def test_a_writer_waits_and_says_for_whom(ninja, enter, target, tmp_path):
    first = enter(target, "obs.ms", "a")
    second = ninja.start("run", f"{Path.cwd()}/r.py:other", "--ms", "work/obs.ms", cwd=tmp_path)
    line = second.stdout.readline()
    assert "waiting: work/obs.ms is held by run" in line
    assert f"process {first.pid}" in line
    assert "peel" not in data()
    if target == "hold":
        assert "is held by" in ninja.fails("restore", "obs.ms", "--to", "start")
    leave(first, "a")
    assert second.wait(timeout=30) == 0
    assert data().endswith("peel0")


def test_many_runs_on_one_dataset_take_turns(ninja):
    observe()
    ninja.recipe("""t = changes('n=$(wc -l < "$1/data"); sleep 0.05; echo $n >> "$1/data"')""")
    processes = [ninja.start("run", "r.py:t", "--ms", "obs.ms") for _ in range(5)]
    assert [process.wait(timeout=120) for process in processes] == [0] * 5
    assert data() == "raw 1 2 3 4 5"


def test_a_run_inside_a_step_fails_and_does_not_wait_for_its_parent(ninja, enter):
    assert "would wait for ever" in ninja.fails("run", "r.py:nested", "--ms", "obs.ms")


def test_a_claim_from_another_host_stands_until_it_is_released(ninja, enter):
    first = enter("hold", "obs.ms", "a")
    (claim,) = Path(".shinobi/claims").iterdir()
    assert "still running" in ninja.fails("workspace", "release", claim.stem)
    first.kill()
    first.wait()
    record = json.loads(claim.read_bytes()[9:])
    record["owner"][0] = "node7"
    body = json.dumps(record).encode()
    claim.write_bytes(b"%08x %s\n" % (zlib.crc32(body), body))
    assert "on node7) holds obs.ms" in ninja("workspace", "inspect")
    second = ninja.start("run", "r.py:other")
    assert f"ninja workspace release {claim.stem}" in second.stdout.readline()
    ninja("workspace", "release", claim.stem)
    assert second.wait(timeout=30) == 0
    assert data() == "raw peel0"


def test_reconcile_cleans_up_after_a_killed_run(ninja, enter):
    first = enter("hold", "obs.ms", "a")
    first.kill()
    first.wait()
    assert "an unfinished write by tool" in ninja("workspace", "inspect")
    assert "rolled back" in ninja("workspace", "reconcile")
    assert data() == "raw"
    assert "holds" not in ninja("workspace", "inspect")
