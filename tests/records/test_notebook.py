"""Recipes, results and runs in a real IPython kernel."""

import os
from pathlib import Path

import pytest

from kit import is_alive, wait_until, words

manager = pytest.importorskip("jupyter_client.manager", reason="ipykernel is in the test group")

SETUP = """
import asyncio
from shinobi import pystep
from kit import *

class Score(BaseModel):
    rms: float
    done: bool

@pystep()
def assess(n: int, note: str = "") -> Score:
    print("round", n)
    return Score(rms=1 / n, done=n == 2)

r = recipe({"gain": ("float", 0.1)}, {"rms": "float"}, name="<i>night</i>", max_workers=2)
r.add_step("<script>", sh("echo from a tool"))
loop = r.add_loop("cal", assess, max_iter=4, until="done", carry={}, index_input="n", note="<b>")
r.set_output("rms", loop.outputs.rms);
"""


class Notebook:
    def __init__(self, directory):
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "HOME": directory}
        self.kernel, self.client = manager.start_new_kernel(cwd=directory, env=env)

    def run(self, code):
        """What the cell printed, and what it displays."""
        messages = []
        reply = self.client.execute_interactive(code, output_hook=messages.append, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]
        contents = [message["content"] for message in messages]
        shown = [content["data"] for content in contents if "data" in content]
        return "".join(content.get("text", "") for content in contents), shown and shown[0]


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    pytest.importorskip("ipykernel", reason="ipykernel is in the test group")
    opened = Notebook(str(tmp_path_factory.mktemp("notebook")))
    try:
        opened.run(SETUP)
        yield opened
    finally:
        opened.client.stop_channels()
        opened.kernel.shutdown_kernel(now=True)


def test_a_recipe_displays_with_its_loop_folded_and_its_markup_as_text(notebook):
    _, shown = notebook.run("r")
    html = shown["text/html"]
    assert all(text in html for text in ("gain", "up to 4 rounds", "cal.4.rms", "&lt;script&gt;"))
    assert not any(text in html for text in ("<script>", "<i>", "<b>", "cal.2"))
    assert "cal.1  assess" in shown["text/plain"]


def test_a_run_works_inside_the_event_loop_and_its_result_displays(notebook):
    cell = "await asyncio.sleep(0); asyncio.get_running_loop(); r(narrate=True, cache=True)"
    printed, shown = notebook.run(cell)
    assert all(
        text in printed for text in ("[<script>] from a tool", "[cal.2] round 2", "finished")
    )
    assert "\x1b" not in printed
    assert "rms = 0.5, done = True" in shown["text/html"]
    assert "<script>" not in shown["text/html"]
    assert "cal.3  skipped" in shown["text/plain"]
    _, shown = notebook.run("await asyncio.to_thread(r, cache=True)")
    assert "cal.2  cached" in shown["text/plain"]


def test_a_failed_result_displays_its_report(notebook):
    _, shown = notebook.run("sh('echo no column; exit 3')()")
    assert "failed (returncode 3)" in shown["text/html"]
    assert "last lines:\n    no column" in shown["text/html"]


def test_interrupting_the_kernel_stops_the_tool_and_leaves_the_kernel_working(notebook, workspace):
    notebook.client.execute(
        f"sh('echo $$ > {workspace}/pid; exec sleep 100')()", stop_on_error=False
    )
    wait_until(lambda: Path("pid").exists() and words("pid"))
    notebook.kernel.interrupt_kernel()
    wait_until(lambda: not is_alive(int(words("pid")[0])))
    assert "[tool] again" in notebook.run("sh('echo again')();")[0]
