"""Steps that touch one path are ordered, whatever the wiring and the number of workers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from kit import BaseModel, changes, make_table, recipe, sh, words
from shinobi import pystep, step
from shinobi.exceptions import StepError

SCRIPT = 'echo "start-$2" >> trace; sleep 0.1; echo "end-$2" >> trace'
WRITER = changes(SCRIPT, tag="str")
# Ends only if the step tagged $3 runs beside it.
MEETS = 'touch "$2"; for _ in $(seq 1000); do [ -e "$3" ] && exit; sleep 0.01; done; exit 1'


def in_turn(*tags):
    return [f"{moment}-{tag}" for tag in tags for moment in ("start", "end")]


class Found(BaseModel):
    path: Path


@pystep()
def find(name: str) -> Found:
    import time

    time.sleep(0.2)
    return Found(path=Path(name))


@pytest.mark.parametrize("alias", ["obs.ms", "./obs.ms/", "link.ms", "obs.ms/ANTENNA", "."])
def test_two_writers_never_overlap_however_the_path_is_spelt(alias):
    make_table("obs.ms/ANTENNA")
    Path("link.ms").symlink_to("obs.ms")
    r = recipe().add_step("a", WRITER, ms="obs.ms", tag="a")
    r.add_step("b", WRITER, ms=alias, tag="b")(max_workers=4)
    assert words("trace") == in_turn("a", "b")


def test_a_table_counts_as_written_unless_it_is_declared_read_only():
    make_table("obs.ms")
    silent = sh(SCRIPT, {"ms": "MS", "tag": "str"})
    recipe().add_step("s", silent, scatter=["tag"], ms="obs.ms", tag=["a", "b"])(max_workers=2)
    assert words("trace") == in_turn("a", "b")


@pytest.mark.parametrize(("path", "meta"), [("obs.ms", {"ms": {"writable": False}}), ("sky", {})])
def test_readers_run_side_by_side_between_writers(path, meta):
    make_table("obs.ms")
    Path("sky").touch()
    reader = sh(f"echo read >> trace; {MEETS}", {"ms": "MS", "me": "str", "you": "str"}, meta=meta)
    r = recipe().add_step("first", WRITER, ms=path, tag="a")
    r.add_step("read", reader, scatter=["me", "you"], ms=path, me=["x", "y"], you=["y", "x"])
    r.add_step("last", WRITER, ms=path, tag="b")(max_workers=4)
    assert words("trace") == [*in_turn("a"), "read", "read", *in_turn("b")]


def test_writers_of_different_datasets_run_side_by_side():
    meets = changes(MEETS, me="str", you="str")
    lists = {"ms": [make_table("a.ms"), make_table("a.ms2")], "me": [*"xy"], "you": [*"yx"]}
    assert recipe().add_step("s", meets, scatter=[*lists], **lists)(max_workers=2).success


def test_a_step_waits_while_an_earlier_unknown_path_could_be_its_own():
    make_table("obs.ms")
    r = recipe().add_step("find", find, name="obs.ms")
    r.add_step("a", WRITER, ms=r.outputs.find.path, tag="a")
    r.add_step("b", WRITER, ms="obs.ms", tag="b")(max_workers=4)
    assert words("trace") == in_turn("a", "b")


def test_it_stops_waiting_as_soon_as_that_path_is_known_to_be_another():
    make_table("a.ms")
    make_table("b.ms")
    r = recipe().add_step("find", find, name="a.ms")
    r.add_step("slow", sh(MEETS, {"pad": ("str", "-"), "me": "str", "you": "str"}), me="x", you="y")
    r.add_step("a", WRITER, ms=r.outputs.find.path, tag="a", after=["slow"])
    r.add_step("b", changes(MEETS, me="str", you="str"), ms="b.ms", me="y", you="x")
    assert r(max_workers=4).success


def test_nested_recipes_and_driven_recipes_are_ordered_with_the_rest():
    make_table("obs.ms")

    def inner(tag):
        r = recipe(name="inner").add_step("wait", sh("sleep 0.1"))
        return r.add_step("write", WRITER, ms="obs.ms", tag=tag, after=["wait"])

    r = recipe().add_step("a", inner("a")).add_step("b", step(inner("b"))(lambda ctx: None))
    r.add_step("c", WRITER, ms="obs.ms", tag="c")(max_workers=4)
    assert words("trace") == in_turn("a", "b", "c")


def test_calls_that_functions_make_never_overlap():
    make_table("obs.ms")

    @pystep()
    def hidden(tag: str) -> None:
        WRITER(ms="obs.ms", tag=tag)

    recipe().add_step("s", hidden, scatter=["tag"], tag=["a", "b"])(max_workers=2)
    assert words("trace") in (in_turn("a", "b"), in_turn("b", "a"))


def test_functions_that_need_each_others_dataset_fail_and_do_not_hang():
    import threading

    both_hold = threading.Barrier(2)

    @pystep()
    def crossing(mine: Path, other: str) -> None:
        both_hold.wait(10)
        WRITER(ms=f"{other}.ms", tag="x")

    lists = {"mine": [make_table("a.ms"), make_table("b.ms")], "other": ["b", "a"]}
    with pytest.raises(StepError, match="is waiting for"):
        recipe().add_step("s", crossing, scatter=[*lists], **lists)(max_workers=2)


@pytest.mark.parametrize("alias", ["link", "linked/out", "real/../real/out", "new/../link"])
def test_a_path_in_a_list_is_known_by_any_of_its_names(alias):
    Path("real").mkdir()
    Path("linked").symlink_to("real")
    Path("link").symlink_to("real/out")
    cab = sh("true", {"made": "List[File]"}, meta={"made": {"write_path": True}})
    r = recipe().add_step("a", cab, made=["x", "real/out"]).add_step("b", cab, made=["y", alias])
    with pytest.raises(ValueError, match="would each create"):
        r()


class Setup(BaseModel):
    files: dict[str, list[Path]]


@dataclass
class Plain:
    file: Path


@pytest.mark.parametrize(
    ("kind", "holding"),
    [
        (dict[str, Path], lambda path: {"a": path}),
        (Setup, lambda path: Setup(files={"a": [path]})),
        (list[Plain], lambda path: [Plain(path)]),
        (Any, lambda path: path),
    ],
)
def test_a_path_within_a_structure_is_an_input(kind, holding):
    @pystep(cache=True)
    def read(given: kind) -> None: ...

    (path := Path("sky.txt")).write_text("old")
    read(given=holding(path))
    assert read(given=holding(path)).cached
    path.write_text("newer")
    assert not read(given=holding(path)).cached


def test_a_path_within_an_output_is_a_product():
    class Made(BaseModel):
        setup: Setup

    @pystep(cache=True)
    def make() -> Made:
        Path("mask").write_text("made")
        return Made(setup=Setup(files={"a": ["mask"]}))

    make()
    assert make().cached
    Path("mask").unlink()
    assert not make().cached


def test_a_table_within_a_structure_is_rolled_back():
    @pystep()
    def spoil(setup: Setup) -> None:
        (setup.files["ms"][0] / "junk").touch()
        raise ValueError("half-way")

    make_table("obs.ms")
    with pytest.raises(ValueError, match="half-way"):
        spoil(setup=Setup(files={"ms": ["obs.ms"]}))
    assert not Path("obs.ms/junk").exists()
