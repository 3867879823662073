"""What the journal keeps of a run, as `shinobi.store.history` reads it."""

import sys
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from kit import recipe, sh
from shinobi import pystep
from shinobi.config import load_settings
from shinobi.engine.run import Run
from shinobi.events import StepFinished, Usage
from shinobi.plan import Plan
from shinobi.store import runs
from shinobi.store.history import read_run

MIB = 1 << 20


def latest():
    return read_run(runs.find_run(None))


class Fields(BaseModel):
    names: list[str]
    done: bool


@pystep()
def listing(n: int) -> Fields:
    return Fields(names=["a", "b"], done=n == 2)


def test_the_graph_has_rounds_slices_found_at_run_time_calls_and_shared_paths():
    body = recipe({"n": "int"}, {"done": "bool"}, name="body")
    body.add_step("list", listing, n=body.inputs.n).set_output("done", body.outputs.list.done)
    body.add_step("each", sh("true", {"f": "str"}), f=body.outputs.list.names, scatter=["f"])
    r = recipe()
    r.add_loop("loop", body, max_iter=3, until="done", carry={}, index_input="n")
    make = sh("touch $1", {"o": "File"}, {"o": "File"}, meta={"o": {"write_path": True}})
    r.add_step("make", make, o="x").add_step("use", sh("true", {"p": "File"}), p="x")

    @r.step(recipe().add_step("inner", sh("true")))
    def driver(ctx):
        return ctx.run()

    r()
    history = latest()
    nodes = history.nodes
    assert list(history.children["loop.2.each"]) == ["loop.2.each[0]", "loop.2.each[1]"]
    second = nodes["loop.2.each[1]"]
    assert (second.loops, second.slice, second.parameters) == ([("loop", 2)], 1, {"f": "b"})
    assert "loop.2.list" in nodes["loop.2.each"].needs
    assert nodes["loop.2.list"].outputs == {"names": ["a", "b"], "done": True}
    assert nodes["loop.3.list"].status == "skipped"
    assert {s.status for s in history.steps() if s.loops and s.loops[0].number == 3} == {"skipped"}
    assert (nodes["use"].needs, nodes["use"].waits_for) == ([], ["make"])
    assert nodes["use"].read == nodes["make"].made
    assert (nodes["driver.inner"].parent, nodes["driver.inner"].status) == ("driver", "ok")
    assert nodes["make"].started <= nodes["make"].ended <= nodes["use"].started


def test_large_and_secret_parameters_stay_out_of_the_journal():
    @pystep()
    def take(many: list[int], text: str, token: SecretStr) -> None:
        pass

    recorded = []
    for last in (0, 1):
        take(many=[0] * 100_000 + [last], text="x" * 100_000 + str(last), token="hunter2")
        recorded.append(latest().steps()[0].parameters)
    assert all(recorded[0][name] != recorded[1][name] for name in ("many", "text"))
    journal = Path(runs.journal_path(runs.run_ids()[0])).read_bytes()
    assert len(journal) < 20_000
    assert b"hunter2" not in journal


def test_a_run_of_many_processes_is_read_as_one():
    r = recipe().add_step("a", sh("true")).add_step("b", sh("true")).add_step("c", sh("true"))
    plan, first = Plan(r, {}), Run(load_settings())
    a, b, _ = plan.tasks()
    with first.recording("r", False):
        first.recorder.planned(plan)
        first.detached = True
    for task, job, end in [(a, "7", None), (b, "8", None), (a, "7", "ok")]:
        part = Run(load_settings(), first.id, part=task.name)
        part.recorder.job, part.recorder.host = job, f"node-{end}"
        with part.recording("r", False):
            part.recorder.started(task, None, "true", None)
            if end:
                event = StepFinished(first.id, task.name, end, 2.0, used=Usage(1.5, MIB))
                part.recorder.ended(task, None, event, None)
    assert [step.status for step in latest().steps()] == ["ok", "running", "waiting"]
    again = latest().nodes["a"]
    assert (again.starts, again.job, again.host, again.used) == (2, "7", "node-ok", (1.5, MIB))
    runs.end_run(first.id, "failed")
    assert runs.run_ids() == [first.id]
    assert latest().run.status == "failed"
    assert [step.status for step in latest().steps()] == ["ok", "killed", "not run"]


HOG = "import time; x = b'x' * (150 << 20); time.sleep({})"
BURN = "import time\nwhile time.process_time() < 0.3: pass"


def test_what_a_step_used_is_set_beside_what_it_declared(ninja):
    ninja.recipe(f"""
        python = sh('{sys.executable} -c "$1"', {{"code": "str"}})
        small = Resources(memory="100MiB")
        r = recipe().add_step("hog", python, code={HOG.format(0)!r}, resources=small)
        r.add_step("burn", python, code={BURN!r}, resources=Resources(cpus=1))
        r.add_step("nap", sh("sleep 0.3"))
    """)
    # The kernel starts ninja's own figure from the size of what started it.
    ballast = b"x" * (200 * MIB)
    ninja("run", "r.py:r")
    del ballast
    hog, burn, nap = latest().steps()
    assert 150 * MIB < hog.used.peak_memory < 180 * MIB
    assert 0.3 <= burn.used.cpu_seconds < 0.5
    assert nap.used.cpu_seconds < 0.05 < 0.3 <= nap.seconds
    # The kernel's own figure for it is ninja's size.
    assert nap.used.peak_memory < 10 * MIB
    shown = ninja("show")
    assert "MiB of 100.0MiB!\n" in shown
    assert " of 1 " in shown


@pytest.mark.parametrize("redirection", ["", "exec >out 2>&1;"])
def test_the_memory_of_a_tools_processes_is_added_up(redirection):
    hog = f'{sys.executable} -c "{HOG.format(1)}"'
    sh(f"{redirection} {hog} & {hog}; wait")()
    assert 250 * MIB < latest().steps()[0].used.peak_memory < 360 * MIB


def test_a_function_is_measured_only_if_it_runs_alone():
    import threading
    import time

    both = threading.Barrier(2, timeout=20)

    @pystep()
    def burn(meet: bool) -> None:
        end = time.thread_time() + 0.2
        while time.thread_time() < end:
            pass
        if meet:
            both.wait()

    burn(meet=False)
    assert 0.19 < latest().steps()[0].used.cpu_seconds < 0.4
    recipe().add_step("a", burn, meet=True).add_step("b", burn, meet=True)(max_workers=2)
    assert [step.used for step in latest().steps()] == [None, None]


def test_a_containers_figures_are_the_tools(engine):
    tool = sh('python3 -c "$1"', {"code": "str"}, image=engine.python_image)
    assert tool(code=f"{BURN}\n{HOG.format(3)}").success
    step = latest().steps()[0]
    assert (step.tool.backend, step.tool.image) == (engine.name, engine.python_image)
    assert step.used.cpu_seconds >= 0.29
    assert step.used.peak_memory > 140 * MIB


def test_an_image_that_was_not_used_is_not_recorded():
    sh("true", image="unused:1")(backend="native")
    assert latest().steps()[0].tool.image is None


def test_a_job_is_queued_until_its_launcher_speaks():
    run, seen = Run(load_settings()), []
    (task,) = Plan(sh("true"), {}).tasks()
    with run.recording("tool", narrate=False):
        run.recorder.started(task, None, "true", None)
        sink = run.recorder.queued(task, lambda _, data: seen.append(data))
        (queued,) = latest().steps()
        sink("stdout", b"")
        (running,) = latest().steps()
        sink("stdout", b"text")
    assert (queued.status, running.status, running.starts) == ("queued", "running", 1)
    assert (running.started > queued.started, seen) == (True, [b"text"])


def test_a_cabs_secret_variable_is_not_recorded():
    tool = sh('test -n "$ARCHIVE_TOKEN"', env={"ARCHIVE_TOKEN": "hunter2", "THREADS": "1"})
    assert tool(cache=True, provenance=True).success
    assert latest().steps()[0].command.startswith('ARCHIVE_TOKEN="$ARCHIVE_TOKEN" THREADS=1 sh')
    assert not [p for p in Path().rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
