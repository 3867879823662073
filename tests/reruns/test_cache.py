"""What is a cache hit, what is not, and what happens to earlier products."""

import os
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest

from kit import BaseModel, recipe, sh
from reduction import RECIPE_FILE, edit, observe, ran, reader, text
from shinobi import Cab, Mutability, ParamMeta, Policies, pystep
from shinobi.backends import register
from shinobi.builtin.native import NativeRuntime
from shinobi.config import AppConfig
from shinobi.exceptions import CabRunError, ParameterError

WRITES = {"out": {"write_path": True}}
COPY = sh(
    'cat "$1" > "$2"; echo copy >> ran; [ ! -e fail ]',
    {"source": "File", "out": ("File", "out.txt")},
    {"out": "File"},
    meta=WRITES,
)


@pytest.fixture(autouse=True)
def source(workspace):
    Path("in.txt").write_text("one")


def copy(cab=COPY, **options):
    return cab(**{"source": "in.txt", "cache": True} | options)


def overwrite_unseen(path, content):
    """An edit that keeps the size and the modification time."""
    status = os.stat(path)
    with open(path, "r+b") as file:
        file.write(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def kept():
    return {
        path.name: path.read_text() for path in Path(".shinobi/kept").rglob("*") if path.is_file()
    }


def test_the_cache_is_off_by_default_and_each_level_can_turn_it_on():
    assert [copy(cache=None).cached for _ in range(2)] == [False, False]
    assert copy().cached
    assert copy(cache=None, config=AppConfig(cache={"enabled": True})).cached
    always = COPY.model_copy(update={"cache": True})
    assert copy(always, cache=None).cached
    assert not copy(always, cache=False).cached
    assert not copy(cache_dir="elsewhere").cached
    assert Path("elsewhere").is_dir()


def test_a_step_may_opt_out():
    r = recipe().add_step("a", sh("echo a >> ran", cache=False)).add_step("b", sh("echo b >> ran"))
    for options in ({"cache": True}, {"cache": True}, {"resume": True}):
        r(**options)
    assert ran() == "a b a a"


def test_a_touched_or_copied_input_is_still_a_hit():
    copy()
    Path("in.txt").unlink()
    Path("in.txt").write_text("one")
    assert copy().cached


@pytest.mark.parametrize("size", [3, 65 << 20])
def test_an_edit_that_keeps_size_and_mtime_is_no_hit(size):
    os.truncate("in.txt", size)
    head = sh('head -c 3 "$1"', {"source": "File"})
    copy(head)
    assert copy(head).cached
    overwrite_unseen("in.txt", b"two")
    assert copy(head).stdout == "two"


def test_a_new_observation_at_the_same_path_is_no_hit():
    for word in ("old", "new"):
        observe(data=word)
        reader("look")(ms="obs.ms", out="seen.txt", cache=True)
    assert text("seen.txt") == "new"


def test_a_change_inside_a_symlinked_subdirectory_is_no_hit():
    Path("far").mkdir()
    Path("far/x").write_text("one")
    Path("sky").mkdir()
    Path("sky/link").symlink_to("../far")
    Path("sky/loop").symlink_to(".")
    cat = sh('cat "$1/link/x"', {"source": "Directory"})
    assert [copy(cat, source="sky").cached for _ in range(2)] == [False, True]
    overwrite_unseen("far/x", b"two")
    assert copy(cat, source="sky").stdout == "two"


def test_a_directory_that_is_read_and_receives_the_product_is_still_watched():
    Path("d").mkdir()
    Path("d/x").write_text("one")
    meta = {"out": {"implicit": "{source}/out"}}
    cab = sh('cat "$1/x" > "$1/out"', {"source": "Directory"}, {"out": "File"}, meta=meta)
    assert [copy(cab, source="d").cached for _ in range(2)] == [False, True]
    Path("d/x").write_text("two")
    copy(cab, source="d")
    assert text("d/out") == "two"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda: os.truncate("out.txt", 1),
        lambda: overwrite_unseen("out.txt", b"xyz"),
        lambda: os.unlink("out.txt"),
    ],
)
def test_a_truncated_overwritten_or_deleted_output_is_no_hit(spoil):
    copy()
    spoil()
    assert not copy().cached
    assert text("out.txt") == "one"


def test_a_half_written_output_is_no_hit_and_is_taken_away():
    Path("fail").touch()
    assert ".shinobi/failed" in copy().failure_report
    assert not Path("out.txt").exists()
    Path("fail").unlink()
    assert not copy().cached


@pytest.mark.parametrize(
    "change",
    [
        {"policies": Policies(prefix="-")},
        {"env": {"MODE": "fast"}},
        {"wranglers": {"x": ["ERROR"]}},
        {"field_meta": {"out": ParamMeta(implicit="b{n}.txt")}},
    ],
)
def test_a_changed_definition_is_no_hit(change):
    cab = sh("touch a1.txt b1.txt", {"n": ("int", 1)}, {"out": "File"})
    cab.field_meta = {"out": ParamMeta(implicit="a{n}.txt")}
    assert [cab(cache=True).cached for _ in range(2)] == [False, True]
    assert not cab.model_copy(update=change)(cache=True).cached


@pytest.mark.parametrize("command", ["tool", "./bin/tool", "sh bin/tool"])
def test_a_changed_tool_or_script_is_no_hit(command, monkeypatch, workspace):
    Path("bin").mkdir()
    Path("bin/tool").write_text("#!/bin/sh\necho one\n")
    Path("bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    cab = Cab(**{**dict(sh("true")), "command": command})
    assert [cab(cache=True).cached for _ in range(2)] == [False, True]
    overwrite_unseen("bin/tool", b"#!/bin/sh\necho two\n")
    assert cab(cache=True).stdout == "two\n"


def test_a_new_image_behind_the_same_tag_is_no_hit():
    @register
    class Tagged(NativeRuntime):
        name = "tagged"

        def identify(self, job):
            return Path(job.image).read_text()

    Path("latest").write_text("sha256:1")
    cab = sh("true", image="latest", backend="tagged")
    assert [cab(cache=True).cached for _ in range(2)] == [False, True]
    Path("latest").write_text("sha256:2")
    assert not cab(cache=True).cached


CODE = """
    import helpers
    from helpers import Scale

    LIMIT = 1
    BANDS = {"L": 1}

    def local():
        return BANDS["L"]

    @pystep()
    def work(n: int = 1) -> None:
        from lazy import late  # Imported when it runs.
        print("ran", [LIMIT + local() + helpers.outer() + Scale().get() + late() for _ in "x"])
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("r.py", "LIMIT = 1", "LIMIT = 22", "LIMIT changed"),
        ("r.py", '"L": 1', '"L": 22', "BANDS changed"),
        ("r.py", 'BANDS["L"]', '-BANDS["L"]', "local changed"),
        ("r.py", '"ran"', '"went"', "work changed"),
        ("helpers.py", "return 1", "return 22", "inner changed"),
        ("helpers.py", "return 3", "return 33", "Scale.get changed"),
        ("lazy.py", "return 4", "return 44", "the module lazy changed"),
        ("r.py", "# Imported when it runs.", "# A comment.\n\n", None),
        ("helpers.py", "return 5", "return 55", None),
    ],
)
def test_a_changed_helper_or_constant_is_no_hit(ninja, file, old, new, reason):
    ninja.recipe(CODE)
    Path("lazy.py").write_text("def late(): return 4")
    Path("helpers.py").write_text(
        "def inner(): return 1\ndef outer(): return inner()\ndef unused(): return 5\n"
        "class Scale:\n    def get(self): return 3\n"
    )
    ninja("run", "r.py:work")
    Path(file).write_text(Path(file).read_text().replace(old, new))
    expected = f"[work] runs: {reason}" if reason else "[work] cached"
    assert expected in ninja("run", "r.py:work", "--cache")


class Value(BaseModel):
    values: list[float]
    where: Path | None = None


def test_a_functions_outputs_come_back_and_its_own_state_is_no_reason_to_run():
    calls = []

    @pystep()
    def measure(n: int) -> Value:
        calls.append(n)
        Path("made.txt").write_text(str(n))
        return Value(values=[n, 0.1], where=Path("made.txt"))

    first, second = measure(n=1, cache=True), measure(n=1, cache=True)
    assert (second.cached, second.outputs, calls) == (True, first.outputs, [1])
    edit("made.txt")
    assert not measure(n=1, cache=True).cached
    assert kept() == {"made.txt": "1hand\n"}


def test_an_input_that_cannot_be_compared_is_never_a_hit():
    @pystep()
    def use(thing: object) -> None:
        pass

    thing = threading.Lock()
    use.step.input_mutability["thing"] = Mutability.MUTABLE
    assert [use(thing=thing, cache=True).cached for _ in range(2)] == [False, False]


def test_only_what_depends_on_a_change_runs_through_recipes_and_scatters():
    def say(name):
        return sh(f"echo {name}$1 >> ran", {"n": "int"}, {"n": "int"})

    inner = recipe({"a": "int", "b": "int"}, {"a": "int", "b": "int"}, name="inner")
    for name in "ab":
        inner.add_step(name, say(name), n=inner.inputs(name)).set_output(
            name, inner.outputs(name, "n")
        )
    r = recipe({"b": "int", "all": "List[int]"}, {"a": "int", "each": "List[int]"})
    r.add_step("inner", inner, a=1, b=r.inputs.b).add_step("next", say("next"), n=r.outputs.inner.a)
    r.add_step("then", say("then"), n=0, after=["inner"])
    r.add_step("x", say("x"), scatter=["n"], n=r.inputs.all)
    r.add_step("y", say("y"), scatter=["n"], n=r.outputs.x.n)
    r.set_output("a", r.outputs.inner.a).set_output("each", r.outputs.y.n)
    first = r(b=1, all=[1, 2], cache=True)
    ran()
    second = r(b=2, all=[1, 3], cache=True)
    assert ran() == "b2 then0 x3 y3"
    key = second.provenance_key("a")
    assert (key, key.producer_field) == (first.provenance_key("a"), "n")
    pairs = zip(first.provenance_key("each"), second.provenance_key("each"), strict=True)
    assert [old == new for old, new in pairs] == [True, False]
    assert r(b=2, all=[]).provenance_key("a") is None


def test_a_cached_sentinel_ends_the_loop_in_the_same_round():
    meta = {"done": {"implicit": "done"}}
    check = sh(
        "echo $1 >> ran; [ $1 != 2 ] || touch done", {"n": "int"}, {"done": "File"}, meta=meta
    )
    r = recipe()
    r.add_loop("L", check, max_iter=4, until="done", carry={}, index_input="n")
    r(cache=True)
    result = r(cache=True)
    assert ran() == "1 2"
    assert [each.skipped for each in result.sub_results.values()] == [False, False, True, True]


def test_many_runs_leave_few_segments_and_lose_no_record():
    cab = sh("echo $1 >> ran", {"n": "int"})
    for n in [*range(45), *range(45)]:
        cab(n=n, cache=True)
    assert ran() == " ".join(map(str, range(45)))
    assert len(list(Path(".shinobi/cache").glob("*/*"))) <= 21


def test_content_sample_reads_the_ends_of_a_file_whose_times_say_nothing(monkeypatch):
    from shinobi.store import fingerprints

    # A file system whose times never move.
    real = fingerprints._entry
    monkeypatch.setattr(
        fingerprints, "_entry", lambda p: (e := real(p)) and e._replace(mtime=1, ctime=1)
    )
    for sample, word in ((False, b"two"), (True, b"six")):
        config = AppConfig(cache={"content_sample": sample})
        copy(config=config)
        overwrite_unseen("in.txt", word)
        assert copy(config=config).cached != sample


def test_the_dry_run_and_the_real_run_give_the_same_reasons(ninja):
    observe()
    ninja.recipe(RECIPE_FILE)
    assert "# flag (would run: it has not run before)" in ninja(
        "run", "r.py:r", "--cache", "--dryrun"
    )
    ninja("run", "r.py:r", "--cache")
    Path("dirty.txt").unlink()
    dry = ninja("run", "r.py:r", "--cache", "--cal", 2, "--dryrun")
    assert text("obs.ms/data") == "raw flag1 cal1"
    real = ninja("run", "r.py:r", "--cache", "--cal", 2)
    reasons = {"dirty": "dirty.txt is missing", "cal": "n: 1 -> 2", "image": "step 'cal' changed"}
    for name, reason in reasons.items():
        assert f"# {name} (would run: {reason})" in dry
        assert f"[{name}] runs: {reason}" in real
    assert "# flag (cached)" in dry
    assert "3 steps ran, 1 cached" in real
    edit()
    dry = ninja("run", "r.py:r", "--cache", "--cal", 2, "--dryrun")
    assert "# flag (would run: obs.ms changed outside shinobi)" in dry
    assert "The run would stop" in dry


def test_a_failed_rerun_leaves_the_earlier_product():
    copy()
    Path("in.txt").write_text("two")
    Path("fail").touch()
    assert "the earlier out.txt was put back" in copy().failure_report
    assert text("out.txt") == "one"
    Path("in.txt").write_text("one")
    assert copy().cached


@pytest.mark.parametrize("cache", [False, True])
def test_an_earlier_product_is_deleted_only_if_it_is_as_it_was_left(cache, capsys):
    copy(cache=cache)
    Path("in.txt").write_text("two")
    copy(cache=cache)
    assert kept() == {}
    edit("out.txt")
    copy(cache=cache)
    assert (kept(), text("out.txt")) == ({"out.txt": "twohand\n"}, "two")
    assert "kept as .shinobi/kept/" in capsys.readouterr().err


def test_adopt_leaves_an_edited_product_in_place_and_runs_what_follows():
    r = recipe().add_step("mask", COPY, source="in.txt", out="mask.txt")
    r.add_step("image", COPY, source=r.outputs.mask.out)
    r(cache=True)
    edit("mask.txt")
    assert [each.cached for each in r(adopt=True).sub_results.values()] == [True, False]
    assert text("out.txt") == "onehand"
    assert r(cache=True).cached
    r(force="mask")
    assert kept() == {"mask.txt": "onehand\n"}


def test_a_tool_that_will_not_overwrite_can_run_again():
    cab = sh(
        'mkdir "$1" && date +%N > "$1/x"', {"out": "Directory"}, {"out": "Directory"}, meta=WRITES
    )
    assert [cab(out="gains").success for _ in range(3)] == [True] * 3
    assert kept() == {}
    assert not cab(out="gains", config=AppConfig(execution={"clear_stale_outputs": False})).success


@pytest.mark.parametrize("target", ["data", "sibling", "sky.txt", ".", "link"])
@pytest.mark.parametrize("code", [0, 1])
def test_an_output_template_that_names_something_else_deletes_nothing(target, code):
    for path in ("data/in", "sibling/notes", "sky.txt"):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text("precious")
    Path("link").symlink_to("sibling")
    meta = {"out": {"implicit": "{name}"}}
    cab = sh(f"exit {code}", {"source": "File", "name": "str"}, {"out": ("File", None)}, meta=meta)
    r = recipe().add_step("a", cab, source="data/in", name=target)
    r.add_step("later", COPY, source="sky.txt")
    for _ in range(2):
        with pytest.raises(CabRunError) if code else nullcontext():
            r()
    assert {text(path) for path in ("data/in", "sibling/notes", "sky.txt")} == {"precious"}


def test_a_directory_that_other_steps_write_into_is_not_moved():
    make = sh(
        'mkdir -p "$1"; echo $2 > "$1/a"',
        {"out": "Directory", "n": "int"},
        {"out": "Directory"},
        meta=WRITES,
    )
    r = recipe({"n": "int"})
    r.add_step("make", make, out="out", n=r.inputs.n).add_step(
        "copy", COPY, source="in.txt", out="out/b"
    )
    assert [r(n=n, cache=True).cached for n in (1, 1, 2)] == [False, True, False]
    assert (ran(), text("out/a"), text("out/b"), kept()) == ("copy", "2", "one", {})


def test_a_link_that_a_step_makes_is_the_product_and_not_its_target():
    link = sh('ln -s out.txt "$1"', {"out": "File"}, {"out": "File"}, meta=WRITES)
    r = (
        recipe()
        .add_step("copy", COPY, source="in.txt")
        .add_step("link", link, out="latest", after=["copy"])
    )
    assert [r(**options).success for options in ({}, {}, {"force": "link"})] == [True] * 3
    assert (text("latest"), kept()) == ("one", {})


HARVESTING = sh(
    'for n in $(seq $2); do echo $2 > "$1-$n.fits"; done; echo junk > junk.log; pwd; [ $2 != 9 ]',
    {"prefix": "str", "count": "int"},
    harvest=["{prefix}-*.fits"],
)


@pytest.mark.parametrize("sandbox", [False, True])
def test_harvested_files_are_products(sandbox):
    def image(count):
        return HARVESTING(prefix="img[1]", count=count, cache=True, sandbox=sandbox)

    Path("img1-7.fits").write_text("not ours")
    assert [image(3).cached for _ in range(2)] == [False, True]
    assert not image(9).success
    assert image(3).cached
    image(2)
    names = sorted(path.name for path in Path().glob("*.fits"))
    assert names == ["img1-7.fits", "img[1]-1.fits", "img[1]-2.fits"]
    assert Path("junk.log").exists() != sandbox


def test_a_sandbox_sees_its_inputs_gives_up_its_products_and_goes():
    Path("sub").mkdir()
    result = copy(sandbox=True, out="sub/out.txt")
    assert (result.sandboxed, result.out, text("sub/out.txt")) == (True, Path("sub/out.txt"), "one")
    assert not Path("ran").exists()
    assert os.listdir(".shinobi/work") == []
    assert copy(sandbox=False, out="sub/out.txt").cached


def test_a_failed_steps_sandbox_is_kept():
    result = HARVESTING(prefix="img", count=9, sandbox=True)
    assert result.sandbox_path in result.failure_report
    assert Path(result.sandbox_path, "img-1.fits").exists()
    assert not list(Path().glob("*.fits"))


def test_scratch_directories_are_there_in_the_sandbox_and_are_not_harvested():
    assert sh("touch tmp/x", scratch=["tmp/*"])(sandbox=True).success
    assert not Path("tmp").exists()


@pytest.mark.parametrize("victim", ["in.txt", "out.txt"])
def test_a_harvest_glob_never_overwrites_an_input_or_another_steps_product(victim):
    greedy = sh(f"echo clobbered > {victim}; touch own.txt", {"source": "File"}, harvest=["*.txt"])
    r = recipe().add_step("copy", COPY, source="in.txt")
    with pytest.raises(Exception, match=f"harvesting {victim} would overwrite"):
        r.add_step("greedy", greedy, source="in.txt")(sandbox=True)
    assert text(victim) == "one"
    assert not Path("own.txt").exists()


def test_a_missing_required_product_is_not_satisfied_by_an_old_one():
    copy()
    lazy = COPY.model_copy(update={"command": "true"})
    with pytest.raises(ParameterError, match="didn't make"):
        copy(lazy)
    assert text("out.txt") == "one"
