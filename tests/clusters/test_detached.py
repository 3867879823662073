"""`ninja compile`, and runs that no process waits for."""

import json
import os
from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict

import shinobi
from cluster_kit import SUBMIT, claims, status, statuses
from engines import use_engine
from kit import recipe, sh, words
from reduction import RECIPE_FILE, data, observe, ran, reduction, text
from shinobi import Mutability
from shinobi.graph import RecipeNotOffloadableError, check_offloadable


def test_the_scripts_can_be_read_without_slurm(ninja, monkeypatch):
    observe()
    ninja.recipe(RECIPE_FILE)
    monkeypatch.setenv("SHINOBI_SLURM__PARTITION", "long")
    monkeypatch.setenv("PATH", "/nowhere")
    assert "Nothing was submitted" in ninja("compile", "r.py:r", "--cal", 7)
    scripts = sorted(Path(".shinobi/submissions").glob("*/scripts/*"))
    assert [path.stem[5:] for path in scripts] == ["flag", "dirty", "cal", "image", "finish"]
    cal = scripts[2].read_text()
    assert "tool obs.ms 7\n# Runs after dirty" in cal
    assert "\n#SBATCH --partition=long\n" in cal
    assert (data(), claims()) == ("raw", [])


def test_options_for_a_misspelt_step_are_pointed_out(ninja, monkeypatch):
    ninja.recipe(RECIPE_FILE)
    steps = {name: {"time": "9"} for name in ("imgae", "c*", "transform")}
    monkeypatch.setenv("SHINOBI_SLURM__STEPS", json.dumps(steps))
    warnings = [line for line in ninja("compile", "r.py:r").splitlines() if "warning" in line]
    assert warnings == ["warning: slurm.steps: 'imgae' names no step here; is it for 'image'?"]


def test_a_detached_run_equals_a_local_one_and_shares_its_cache(toy, ninja, slurm):
    assert "ninja status .shinobi/r/handle.json --watch" in ninja(
        *SUBMIT, "--cache", "--provenance"
    )
    found = status(ninja, ".shinobi/r/handle.json")
    assert set(statuses(found).values()) == {"ok"}
    assert (data(), text("dirty.txt"), ran(), claims()) == (
        "raw flag1 cal1",
        "raw flag1",
        "flag dirty cal image",
        [],
    )
    assert (found["steps"]["cal"]["job"].isdigit(), found["id"] in ninja("runs")) == (True, True)
    assert "echo cal$2" in ninja("logs", "cal")
    assert len(json.loads(next(Path(".shinobi/runs").iterdir()).read_text())["steps"]) == 4
    assert reduction()(cache=True).cached
    assert "no job was needed" in ninja(*SUBMIT, "--cache")

    ninja(*SUBMIT, "--cache", "--cal", 2)
    assert statuses(status(ninja, "r")) == {
        "flag": "cached",
        "dirty": "cached",
        "cal": "ok",
        "image": "ok",
    }
    assert (data(), text("image.txt")) == ("raw flag1 cal2", "raw flag1 cal2")
    ninja(*SUBMIT, "--cache")
    status(ninja)
    assert data() == "raw flag1 cal1"


def test_readers_of_an_earlier_version_run_side_by_side(slurm, ninja):
    observe()
    ninja.recipe("""
        from reduction import *
        r = recipe({"n": "int"})
        r.add_step("flag", writer("flag"), ms="obs.ms", n=1)
        meet = 'touch "at$2$3"; until [ -e at0$3 -a -e at1$3 ]; do sleep 0.1; done'
        meet += '; cat "$1/data" > saw$2'
        look = sh(meet, {"ms": "MS", "i": "int", "n": "int"}, meta={"ms": {"writable": False}})
        r.add_step("look", look, ms=r.outputs.flag.ms, i=[0, 1], n=r.inputs.n, scatter="i")
        r.add_step("cal", writer("cal"), ms=r.outputs.flag.ms, n=1)
    """)
    for n in (1, 2):
        ninja(*SUBMIT, "--cache", "--n", n)
        status(ninja)
        assert (text("saw0"), text("saw1"), data()) == ("raw flag1", "raw flag1", "raw flag1 cal1")
    assert ran() == "flag cal"


EVERYTHING = """
    class Names(BaseModel):
        names: list[str]

    class Place(BaseModel):
        path: Path

    class Total(BaseModel):
        total: int
        enough: bool

    @pystep()
    def choose(count: int) -> Names:
        return Names(names=[f"f{n}" for n in range(count)])

    @pystep()
    def place(name: str) -> Place:
        Path(f"{name}.txt").write_text(name * 2)
        return Place(path=f"{name}.txt")

    @pystep()
    def add(sizes: list[int], total: int) -> Total:
        return Total(total=total + sum(sizes), enough=total > 0)

    wrangler = {r"(?P<size>\\d+)": ["PARSE_OUTPUT:size:int"]}
    field = recipe({"name": "str"}, {"size": "int"}, name="field")
    field.add_step("place", place, name=field.inputs.name)
    measure = sh('wc -c < "$1"', {"f": "File"}, {"size": "int"}, wranglers=wrangler)
    field.add_step("measure", measure, f=field.outputs.place.path)
    field.set_output("size", field.outputs.measure.size)

    body = recipe({"sizes": "List[int]", "total": "int"}, {"total": "int", "enough": "bool"})
    body.add_step("add", add, sizes=body.inputs.sizes, total=body.inputs.total)
    body.set_output("total", body.outputs.add.total).set_output("enough", body.outputs.add.enough)

    r = recipe(outputs={"total": "int"})
    r.add_step("count", sh("echo 3", outputs={"size": "int"}, wranglers=wrangler))
    r.add_step("choose", choose, count=r.outputs.count.size)
    r.add_step("field", field, name=r.outputs.choose.names, scatter="name")
    loop = r.add_loop("sum", body, max_iter=3, until="enough", carry={"total": "total"},
                      sizes=r.outputs.field.size, total=0)
    r.set_output("total", loop.outputs.total)
"""


def test_values_and_lists_that_only_running_tells(slurm, ninja):
    ninja.recipe(EVERYTHING)
    assert "A job links step field" in ninja(*SUBMIT)
    found = status(ninja)
    assert found["outputs"] == {"total": 24}
    assert [step["status"] for step in found["steps"].values()] == ["ok"] * 10 + ["skipped"]
    assert len({found["steps"][f"field[{n}].measure"]["job"].split("_")[0] for n in range(3)}) == 1
    assert "total = 24" in ninja("run", "r.py:r", "--resume")
    assert statuses(status(ninja))["field[2].measure"] == "cached"


def test_where_nodes_cannot_submit_the_run_fails_and_says_so(slurm, ninja):
    ninja.recipe(EVERYTHING)
    slurm.wrap(
        "sbatch", '[ -e submitted ] && { echo "not from a node" >&2; exit 1; }; exec "$real" "$@"'
    )
    ninja(*SUBMIT)
    Path("submitted").touch()
    assert "not from a node" in status(ninja, code=1)["problem"]
    assert claims() == []


def test_a_sentinel_counts_for_the_round_that_made_it(slurm, ninja):
    ninja.recipe("""
        script = 'echo >> rounds; [ $(wc -l < rounds) -lt 2 ] || touch done'
        test = sh(script, outputs={"done": "File"}, meta={"done": {"implicit": "done"}})
        body = recipe(outputs={"done": "File"}, name="round").add_step("test", test)
        body.set_output("done", body.outputs.test.done)
        r = recipe()
        r.add_loop("loop", body, max_iter=3, until="done", carry={})
    """)
    Path("done").touch()
    ninja(*SUBMIT)
    assert list(statuses(status(ninja)).values()) == ["ok", "ok", "skipped"]


def test_slices_wait_only_for_their_own_steps(slurm, ninja):
    ninja.recipe("""
        one = recipe({"n": "int"}, name="one")
        one.add_step("a", sh('[ $1 != 1 ]', {"n": "int"}), n=one.inputs.n)
        one.add_step("b", sh('touch b$1', {"n": "int"}), n=one.inputs.n, after="a")
        r = recipe().add_step("each", one, n=[0, 1, 2], scatter="n")
    """)
    ninja(*SUBMIT)
    assert slurm.calls("sbatch") == 3
    found = status(ninja, code=1)
    assert list(statuses(found).values()) == ["ok", "ok", "failed", "not run", "ok", "ok"]
    assert (sorted(map(str, Path().glob("b?"))), found["problem"].count("failed")) == (
        ["b0", "b2"],
        1,
    )


def test_a_run_larger_than_the_queue_is_submitted_in_parts(toy, slurm, ninja, monkeypatch):
    ninja.recipe(
        RECIPE_FILE + 'r.add_step("each", sh("true", {"n": "int"}), n=[0, 1, 2], scatter="n")'
    )
    monkeypatch.setenv("SHINOBI_SLURM__MAX_JOBS", "3")
    monkeypatch.setenv("SHINOBI_SLURM__SETUP", '["until [ -e go ]; do sleep 0.1; done"]')
    ninja(*SUBMIT)
    queued = sorted(name.partition("@")[0] for name in slurm.jobs().values())
    Path("go").touch()
    assert queued == ["each", "each", "flag", "link"]
    assert list(statuses(status(ninja)).values()) == ["ok"] * 7
    assert (data(), ran(), claims()) == ("raw flag1 cal1", "flag dirty cal image", [])


def test_with_a_cap_a_failure_stops_only_what_depends_on_it(slurm, ninja, monkeypatch):
    ninja.recipe("""
        one = recipe({"n": "int"}, name="one")
        one.add_step("a", sh('[ $1 != 0 ]', {"n": "int"}), n=one.inputs.n)
        one.add_step("b", sh("true"), after="a")
        r = recipe().add_step("each", one, n=[0, 1], scatter="n")
    """)
    monkeypatch.setenv("SHINOBI_SLURM__MAX_JOBS", "1")
    ninja(*SUBMIT)
    assert list(statuses(status(ninja, code=1)).values()) == ["failed", "not run", "ok", "ok"]


def test_the_submission_is_frozen(slurm, ninja, monkeypatch):
    Path("helper.py").write_text("def word():\n    import late\n    return late.WORD\n")
    Path("late.py").write_text("WORD = 'first'\n")
    Path("more.txt").write_text("first")
    Path("cabs.yml").write_text("cabs:\n  greet:\n    command: touch greeted\n")
    ninja.recipe("""
        import helper
        from shinobi.loaders.yaml_cab import load_file
        MORE = Path("more.txt").read_text()
        SEEN = [*map(str, Path().glob("*.txt")), str(Path("new.txt").exists())]

        @pystep()
        def write() -> None:
            Path("out").write_text(f"first {helper.word()} {MORE} {__file__}")

        r = recipe().add_step("wait", sh("until [ -e go ]; do sleep 0.1; done"))
        r.add_step("write", write, after="wait")
        see = sh('echo "$@" > seen', {"words": "List[str]"})
        r.add_step("see", see, words=SEEN, after="wait")
        assert Path("cabs.yml").exists() and load_file("cabs.yml")
    """)
    ninja(*SUBMIT)
    for name in ("late.py", "more.txt"):
        Path(name).write_text(Path(name).read_text().replace("first", "later"))
    Path("r.py").unlink()
    Path("helper.py").unlink()
    Path("new.txt").touch()
    Path("cabs.yml").unlink()
    Path("go").touch()
    status(ninja)
    assert words("out") == ["first", "first", "first", os.path.realpath("r.py")]
    assert text("seen").replace(",", " ") == "more.txt False"


def test_a_run_whose_recipe_no_longer_loads_ends_and_says_why(slurm, ninja):
    observe()
    Path("needed").touch()
    ninja.recipe("""
        from reduction import *
        open("needed", "r+").close()
        lost = changes('echo half >> $1/data; rm needed; kill -9 $PPID')
        r = recipe().add_step("cal", lost, ms="obs.ms")
    """)
    ninja(*SUBMIT)
    found = status(ninja, code=1)
    assert (found["status"], data(), claims()) == ("failed", "raw", [])
    assert "No such file or directory: 'needed'" in found["problem"]


def test_a_step_may_rewrite_a_file_without_declaring_it(slurm, ninja):
    Path("conf").write_text("old")
    ninja.recipe("""
        r = recipe().add_step("write", sh("echo newer > conf"))
        r.add_step("use", sh("cp $1 out", {"f": "File"}), f="conf", after="write")
    """)
    ninja(*SUBMIT)
    status(ninja)
    assert text("out") == "newer"


def test_a_recipe_that_loads_differently_each_time_is_refused(slurm, ninja):
    ninja.recipe('import os\nr = recipe().add_step("a", sh("true", {"n": "int"}), n=os.getpid())')
    assert "make what varies" in ninja.fails(*SUBMIT)
    assert (slurm.calls("sbatch"), os.listdir(".shinobi/submissions")) == (0, [])


def test_an_image_that_is_chosen_for_one_step_of_a_cab_is_checked(slurm, ninja, monkeypatch):
    image = use_engine("apptainer", monkeypatch).image
    ninja.recipe(f"""
        tool = sh("true", image={image!r})
        r = recipe().add_step("a", tool).add_step("b", tool).add_step("c", tool)
    """)
    Path("c.yml").write_text("backend: {images: {overrides: {b: ./absent.sif}}}")
    assert "absent.sif" in ninja.fails("--config", "c.yml", "--backend", "apptainer", *SUBMIT)
    assert slurm.calls("sbatch") == 0


def test_a_choice_of_steps(toy, ninja):
    ninja(*SUBMIT, "--until", "dirty")
    assert (status(ninja)["status"], ran()) == ("ok", "flag dirty")
    ninja(*SUBMIT, "--from", "cal")
    assert (status(ninja)["status"], ran(), data()) == ("ok", "cal image", "raw flag1 cal1")


class Opaque(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    lock: Exception


def test_what_cannot_be_offloaded_is_refused_with_every_reason():
    @shinobi.step(sh("true"))
    def driven(ctx):
        return ctx.run()

    @shinobi.pystep()
    def opaque() -> Opaque: ...

    inner = recipe(name="inner").add_step("driven", driven).add_step("opaque", opaque)
    r = recipe().add_step("inner", inner)
    r.add_step(
        "grow",
        sh("true", {"items": "List[int]"}, input_mutability={"items": Mutability.MUTABLE}),
        items=[],
    )
    with pytest.raises(RecipeNotOffloadableError) as refusal:
        check_offloadable(r, worker=True)
    reasons = str(refusal.value).splitlines()[1:]
    assert [line.split("'")[1] for line in reasons] == ["inner.driven", "inner.opaque", "grow"]


def test_without_workers_only_paths_pass_between_cabs():
    r = recipe().add_step(
        "a", sh("echo 1", outputs={"n": "int"}, wranglers={r"(?P<n>\d)": ["PARSE_OUTPUT:n:int"]})
    )
    r.add_step("b", sh("true", {"n": "int"}), n=r.outputs.a.n).add_step("c", reduction())
    assert check_offloadable(r, worker=True).deps == [set(), {0}, set()]
    assert check_offloadable(reduction()).names == ["flag", "dirty", "cal", "image"]
    with pytest.raises(ValueError, match=r"a\.n, which a wrangler finds\n.*'c' is not a Cab"):
        check_offloadable(r)


def test_status_of_what_is_no_handle(ninja):
    Path("other.json").write_text("[]")
    assert "is not the handle of a run" in ninja.fails("status", "other.json")
    assert "absent.json" in ninja.fails("status", "absent.json")
