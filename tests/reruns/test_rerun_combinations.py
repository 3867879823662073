"""Re-runs where features meet: functions, globs, links, scatters, and several recipes."""

import gc
import os
import shutil
import time
from pathlib import Path

import pytest

import shinobi
from kit import BaseModel, changes, recipe, sh
from reduction import data, edit, fail_at, observe, ran, reader, reduction, text, writer
from shinobi.exceptions import ShinobiError


class Made(BaseModel):
    made: Path


def splitter():
    meta = {"out": {"write_path": True}, "ms": {"writable": False}}
    return sh(
        'cp -r "$1" "$2"; echo split >> ran', {"ms": "MS", "out": "MS"}, {"out": "MS"}, meta=meta
    )


def test_another_recipes_work_on_a_split_dataset_is_no_reason_to_run():
    observe()
    first = recipe(name="split").add_step("split", splitter(), ms="obs.ms", out="target.ms")
    second = recipe(name="selfcal").add_step("cal", writer("cal"), ms="target.ms", n=1)
    first(cache=True), second(cache=True), ran()
    first(cache=True)
    assert (ran(), data("target.ms")) == ("", "raw cal1")


def test_a_steps_earlier_product_may_be_its_input():
    @shinobi.pystep()
    def smooth(image: Path, out: Path) -> Made:
        out.write_text(image.read_text() + " smooth")
        return Made(made=out)

    Path("a").write_text("raw")
    smooth(image="a", out="b")
    smooth(image="b", out="c")
    assert (text("b"), text("c")) == ("raw smooth", "raw smooth smooth")


def test_a_cabs_earlier_product_that_is_now_its_input_is_not_deleted():
    script = 'mkdir "$2"; touch "$2/table.dat"; cat "$1/data" | sed s/$/-avg/ > "$2/data"'
    average = sh(
        script,
        {"ms": "MS", "out": "MS"},
        {"ms": ("MS", None), "out": "MS"},
        meta={"out": {"write_path": True}},
    )
    observe()
    average(ms="obs.ms", out="avg.ms")
    average(ms="avg.ms", out="avg2.ms")
    assert (data("avg.ms"), data("avg2.ms")) == ("raw-avg", "raw-avg-avg")


def test_a_function_that_overwrites_a_file_which_was_there_is_no_false_hit():
    @shinobi.pystep()
    def plot(n: int, out: Path) -> Made:
        out.write_text(str(n))
        return Made(made=out)

    Path("plot.txt").write_text("1")
    for n in (2, 1, 2):
        plot(n=n, out="plot.txt", cache=True)
        assert text("plot.txt") == str(n)


def test_a_failed_function_leaves_its_earlier_recorded_product():
    @shinobi.pystep()
    def table(name: str, n: int) -> Made:
        with open(f"{name}.txt", "w") as file:
            file.write(str(1 / n))
        return Made(made=f"{name}.txt")

    table(name="a", n=1)
    with pytest.raises(ZeroDivisionError):
        table(name="a", n=0)
    assert text("a.txt") == "1.0"


def test_a_text_file_called_table_dat_does_not_make_the_workspace_a_dataset():
    observe()
    Path("table.dat").write_text("# ra dec flux\n")
    reduction()(cache=True)
    Path("notes.txt").write_text("looks fine")
    reduction()(cal=2, cache=True)
    assert data() == "raw flag1 cal2"


def imaging():
    image = sh(
        "echo $2 > $1-image.fits; echo $2 > $1-model.fits",
        {"prefix": "str", "n": "int"},
        {"image": "File"},
        meta={"image": {"implicit": "{prefix}-image.fits"}},
        harvest=["{prefix}-*.fits"],
    )
    use = sh('cat "$1" > used', {"model": "File"})
    r = recipe({"n": ("int", 1)})
    r.add_step("image", image, prefix="img", n=r.inputs.n)
    return r.add_step("use", use, model="img-model.fits", after=["image"])


def test_a_harvested_file_that_a_later_step_reads_is_still_a_product():
    imaging()(cache=True)
    Path("img-model.fits").write_text("")
    imaging()(cache=True)
    assert text("used") == "1"


def test_a_harvested_file_that_a_later_step_reads_can_be_made_again_in_a_sandbox():
    imaging()(sandbox=True)
    imaging()(n=2, sandbox=True)
    assert text("img-model.fits") == "2"


def test_restore_goes_to_what_the_step_last_left(ninja):
    observe()
    for flag in (1, 2, 1):
        reduction()(flag=flag, cache=True)
    ninja("restore", "obs.ms", "--to", "flag")
    assert data() == "raw flag1"


def test_a_step_that_opts_out_runs_though_a_function_is_in_charge_of_its_recipe():
    inner = recipe(name="inner").add_step("fetch", sh("echo fetch >> ran", cache=False))

    @shinobi.step(inner)
    def driven(ctx):
        return ctx.run()

    driven(cache=True), driven(cache=True)
    assert ran() == "fetch fetch"


def test_a_new_dataset_at_the_head_of_a_scatter_does_not_rerun_the_others():
    for name in "abc":
        observe(f"{name}.ms")
    r = recipe({"ms": "List[MS]"})
    r.add_step("flag", writer("flag"), ms=r.inputs.ms, n=1, scatter=["ms"])
    r(ms=["b.ms", "c.ms"], cache=True), ran()
    r(ms=["a.ms", "b.ms", "c.ms"], cache=True)
    assert ran() == "flag"


def test_a_sandboxed_product_may_lie_above_the_workspace():
    image = sh(
        "echo 1 > $1-image.fits",
        {"prefix": "str"},
        {"image": "File"},
        meta={"image": {"implicit": "{prefix}-image.fits"}},
    )
    Path("../images").mkdir()
    assert image(prefix="../images/a", sandbox=True).success
    assert text("../images/a-image.fits") == "1"


def test_a_step_that_deletes_an_intermediate_is_no_reason_to_run():
    observe()
    r = recipe().add_step("split", splitter(), ms="obs.ms", out="tmp.ms")
    r.add_step("image", reader("image"), ms=r.outputs.split.out, out="image.txt")
    remove = sh('rm -r "$1"', {"ms": "MS"}, meta={"ms": {"writable": True}})
    r.add_step("tidy", remove, ms=r.outputs.split.out, after=["image"])
    r(cache=True), ran()
    r(cache=True)
    assert ran() == ""


def test_a_function_that_changes_directory_does_not_move_the_run(workspace):
    @shinobi.pystep()
    def plots() -> None:
        os.chdir("old")

    observe(), observe("old/obs.ms")
    r = recipe().add_step("plots", plots)
    r.add_step("flag", writer("flag"), ms="obs.ms", n=1, after=["plots"])
    r()
    assert (data(workspace / "obs.ms"), data(workspace / "old/obs.ms")) == ("raw flag1", "raw")


@pytest.mark.parametrize("how", ["", "contextvars.copy_context().run, "])
def test_calls_from_a_functions_threads_join_the_run_or_fail_but_never_hang(ninja, how):
    observe()
    ninja.recipe(f"""
        import contextvars
        from concurrent.futures import ThreadPoolExecutor
        from reduction import reader
        @pystep()
        def images(ms: Path) -> None:
            with ThreadPoolExecutor(2) as pool:
                calls = [pool.submit({how}reader("image"), ms=ms, out=out) for out in "ab"]
                assert all(call.result().success for call in calls)
    """)
    process = ninja.start("run", "r.py:images", "--ms", "obs.ms")
    output = process.communicate(timeout=60)[0]
    assert (process.returncode, "copy_context" in output) == ((0, False) if how else (1, True))


def test_flag_versions_beside_a_link_are_rolled_back():
    observe("store/obs.ms")
    Path("obs.ms").symlink_to("store/obs.ms")
    changes('mkdir "$1.flagversions"; echo x >> "$1/data"; false')(ms="obs.ms")
    assert not Path("obs.ms.flagversions").exists()


def test_a_harvest_glob_never_deletes_what_the_step_made_for_other_inputs():
    image = sh("echo x > $1-image.fits", {"prefix": "str"}, harvest=["{prefix}-*.fits"])
    image(prefix="obs-deep"), image(prefix="obs")
    assert Path("obs-deep-image.fits").exists()


def test_a_file_that_a_step_adds_to_is_not_deleted():
    add = sh("echo $2 >> $1", {"catalogue": "File", "n": "int"}, {"catalogue": "File"})
    add(catalogue="all.txt", n=1), add(catalogue="all.txt", n=2)
    assert text("all.txt") == "1 2"


def test_a_dataset_that_another_recipe_made_anew_is_a_new_input():
    def first(n):
        r = recipe(name="split").add_step("flag", writer("flag"), ms="obs.ms", n=n)
        return r.add_step("split", splitter(), ms="obs.ms", out="target.ms")

    second = recipe(name="selfcal").add_step("cal", writer("cal"), ms="target.ms", n=1)
    observe()
    first(1)(cache=True), second(cache=True), first(2)(cache=True), second(cache=True)
    assert data("target.ms") == "raw flag2 cal1"


def test_a_failed_function_with_an_open_table_is_rolled_back():
    tables = pytest.importorskip("casacore.tables", reason="no python-casacore")
    description = tables.maketabdesc([tables.makescacoldesc("X", 0.0)])
    with tables.table("obs.ms", description, nrow=10, ack=False) as table:
        table.putcol("X", [1.0] * 10)

    @shinobi.pystep()
    def scale(ms: Path) -> None:
        table = tables.table(str(ms), readonly=False, ack=False)
        table.putcol("X", table.getcol("X") * 2)
        raise ValueError("oops")

    with pytest.raises(ShinobiError):
        recipe().add_step("scale", scale, ms="obs.ms")()
    gc.collect()
    with tables.table("obs.ms", ack=False) as table:
        assert table.getcol("X")[0] == 1


def test_a_second_cached_call_of_a_cab_replaces_the_first_and_says_so(capsys):
    observe()
    flag = writer("flag")
    flag(ms="obs.ms", n=1, cache=True), flag(ms="obs.ms", n=2, cache=True)
    assert data() == "raw flag2"
    assert "putting obs.ms back" in capsys.readouterr().err


def test_a_harvested_file_that_was_never_shinobis_is_kept():
    Path("a-psf.fits").write_text("by hand")
    sh("echo 1 > $1-psf.fits", {"prefix": "str"}, harvest=["{prefix}-*.fits"])(prefix="a")
    assert "by hand" in map(text, Path().rglob("a-psf.fits"))


@pytest.mark.parametrize("kind", ["harvest", "directory"])
def test_a_failed_rerun_leaves_a_product_whose_path_was_there_before_the_first_run(kind):
    script = 'echo $2 > "$1/g"; [ $2 != 3 ]'
    if kind == "harvest":
        tool = sh(script, {"out": "str", "n": "int"}, harvest=["{out}/*"])
    else:
        tool = sh(script, {"out": "Directory", "n": "int"}, meta={"out": {"write_path": True}})
    Path("out").mkdir(), Path("out/g").write_text("by hand")
    for n in (1, 2, 3):
        tool(out="out", n=n)
    assert text("out/g") == "2"


def test_a_function_that_names_its_own_dataset_can_run_again():
    @shinobi.pystep()
    def copy(ms: Path) -> Made:
        return Made(made=shutil.copytree(ms, "work.ms"))

    observe()
    r = recipe().add_step("copy", copy, ms="obs.ms")
    r.add_step("cal", writer("cal"), ms=r.outputs.copy.made, n=1)
    r(cache=True), r(cache=True, restart=True)
    assert data("work.ms") == "raw cal1"


class Found(BaseModel):
    ms: list[Path]


def found_and_flagged():
    @shinobi.pystep()
    def find(folder: Path) -> Found:
        return Found(ms=sorted(folder.glob("*.ms")))

    observe("data/a.ms"), time.sleep(0.1)
    r = recipe().add_step("find", find, folder="data")
    r.add_step("flag", writer("flag"), ms=r.outputs.find.ms, n=1, scatter=["ms"])
    return r.add_step("cal", writer("cal"), ms=r.outputs.flag.ms, n=1, scatter=["ms"])


def test_a_run_whose_datasets_a_step_finds_resumes_where_it_failed():
    r = found_and_flagged()
    fail_at("cal", r)
    r(resume=True)
    assert ran() == "cal"


def test_adopt_works_for_a_dataset_that_a_step_finds():
    r = found_and_flagged()
    r(cache=True), edit("data/a.ms/data")
    r(cache=True, adopt=True)
    assert data("data/a.ms") == "raw flag1 cal1 hand flag1 cal1"


def test_adopt_works_for_a_dataset_that_only_a_functions_calls_name():
    @shinobi.pystep()
    def flag(name: str) -> None:
        writer("flag")(ms=f"{name}.ms", n=1)

    observe(), flag(name="obs", cache=True), edit()
    flag(name="obs", cache=True, adopt=True)
    assert data() == "raw flag1 hand flag1"


def test_a_new_observation_is_new_though_the_old_flag_versions_lie_beside_it():
    observe()
    Path("obs.ms.flagversions").mkdir(), Path("obs.ms.flagversions/FLAG_VERSION_LIST").touch()
    reduction()(cache=True), observe(data="new")
    reduction()(cache=True)
    assert data() == "new flag1 cal1"


def test_resume_after_the_first_step_of_a_second_plain_run_failed():
    observe(), reduction()(), fail_at("flag", flag=2)
    reduction()(flag=2, resume=True)
    assert data() == "raw flag1 cal1 flag2 cal1"


@pytest.mark.parametrize(
    "helper",
    [
        "class M(BaseModel):\n K: ClassVar[int] = {}\ndef go(): return M.K",
        "class M(BaseModel):\n x: list = Field(default_factory=lambda: [{}])\n"
        "def go(): return M().x[0]",
        "class E(enum.Enum):\n L = 1\n def f(self): return {}\nB = E.L\ndef go(): return B.f()",
    ],
    ids=["class variable", "default factory", "method of an enum constant"],
)
def test_a_changed_class_is_no_hit(ninja, helper):
    header = "import enum\nfrom typing import ClassVar\nfrom pydantic import Field\n"
    for value in (1, 22):
        step = "\n@pystep()\ndef f() -> None: Path('out').write_text(str(go()))"
        ninja.recipe(header + helper.format(value) + step)
        ninja("run", "r.py:f", "--cache")
    assert text("out") == "22"


def test_a_hit_leaves_no_product_of_another_result():
    tool = sh(
        "[ $1 = 1 ] && echo x > o.txt; true",
        {"n": "int"},
        {"o": ("File", None)},
        meta={"o": {"implicit": "o.txt"}},
    )
    for n in (2, 1, 2):
        tool(n=n, cache=True)
    assert not Path("o.txt").exists()


def test_start_is_the_data_as_it_was_first_found(ninja):
    observe(), reduction()(cache=True), reduction()()
    ninja("restore", "obs.ms", "--to", "start")
    assert data() == "raw"


def test_an_untouched_product_of_a_driven_step_is_not_kept(capfd):
    tool = sh(
        "echo $1 > a.fits", {"n": "int"}, {"image": "File"}, meta={"image": {"implicit": "a.fits"}}
    )

    @shinobi.step(tool)
    def image(ctx):
        return ctx.run()

    r = recipe({"n": "int"})
    r.add_step("image", image, n=r.inputs.n)
    fix = sh('echo fix >> "$1"', {"image": "File"}, {"image": "File"})
    r.add_step("fix", fix, image=r.outputs.image.image)
    r(n=1, cache=True), r(n=2, cache=True), r(n=3, cache=True)
    assert "kept" not in capfd.readouterr().err


def test_a_wrangled_path_inside_the_sandbox_is_harvested():
    tool = sh(
        'echo x > f.txt; echo "wrote $PWD/f.txt"',
        {},
        {"made": "File"},
        wranglers={r"wrote (?P<made>\S+)": ["PARSE_OUTPUT:made:str"]},
    )
    assert tool(sandbox=True).made.exists()


def test_a_driven_step_in_a_loop_may_overwrite_its_last_rounds_harvest():
    @shinobi.step(
        sh("echo $1 > a-psf.fits", {"n": "int"}, {"done": ("bool", False)}, harvest=["a-*.fits"])
    )
    def image(ctx):
        return ctx.run()

    r = recipe()
    r.add_loop("l", image, max_iter=2, until="done", index_input="n", carry={})
    r(sandbox=True)
    assert text("a-psf.fits") == "2"


def test_narrate_is_an_option_of_a_call():
    assert sh("true")(narrate=True).success
