# ruff: noqa: F811
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from browsing import all_text, browser, open_step, report  # noqa: F401

from kit import make_table, wait_until

REDUCTION = """
    class Score(BaseModel):
        score: float
        done: bool

    @pystep()
    def judge(n: int) -> Score:
        return Score(score=10 * n * n, done=n == 3)

    body = recipe({"ms": "MS", "n": "int"}, {"done": "bool"})
    solve = changes('echo $2 >> "$1/data"; seq -f "iteration %g" 300', n="int")
    body.add_step("solve", solve, ms=body.inputs.ms, n=body.inputs.n)
    body.add_step("judge", judge, n=body.inputs.n, after=["solve"])
    body.set_output("done", body.outputs.judge.done)
    r = recipe({"ms": "MS"})
    r.add_step("flag", changes('echo 0 >> "$1/data"'), ms=r.inputs.ms,
               resources=Resources(cpus=1, memory="64MiB"))
    r.add_loop("cal", body, max_iter=4, until="done", carry={}, index_input="n", ms=r.inputs.ms)
    look = sh("true", {"ms": "MS", "band": "int"}, meta={"ms": {"writable": False}})
    r.add_step("look", look, ms=r.inputs.ms, band=[1, 2], scatter=["band"])
"""


@pytest.fixture
def reduced(ninja):
    ninja.recipe(REDUCTION)
    make_table("obs.ms")
    ninja("run", "r.py:r", "--ms", "obs.ms", "--cache")


def statuses(locator):
    return locator.evaluate_all("nodes => nodes.map(node => node.dataset.status)")


def test_the_graph_the_plot_the_timeline_and_the_dataset(reduced, report):
    page = report()
    assert page.locator(".box .name").all_inner_texts() == ["flag", "solve", "judge", "look"]
    assert "3 of up to 4 rounds" in page.locator(".frame").first.inner_text()
    solve = page.locator(".box", has_text="solve")
    assert statuses(solve.locator(".pip")) == ["ok", "ok", "ok", "skipped"]
    lefts = [box.bounding_box()["x"] for box in page.locator(".box").all()]
    assert lefts == sorted(set(lefts))
    assert page.locator(".view > .flow > svg .heads").get_attribute("d").count("Z") == 2

    assert page.locator(".plot h3").all_inner_texts() == ["judge.score"]
    assert page.locator(".plot .value").all_text_contents() == ["10", "40", "90"]
    low, middle, high = (float(c.get_attribute("cy")) for c in page.locator("circle").all())
    assert (low - middle) / (low - high) == pytest.approx(30 / 80)

    starts = [bar.bounding_box()["x"] for bar in page.locator(".row i").all()]
    assert len(starts) == 9
    assert starts == sorted(starts) != [starts[0]] * 9

    versions = page.locator(".versions li")
    makers = versions.locator("> :nth-child(2)").all_inner_texts()
    assert makers == ["as found", "flag", "cal.1.solve", "cal.2.solve", "cal.3.solve"]
    assert "read by look[0] look[1]" in versions.last.inner_text()
    assert "latest" in versions.last.inner_text()

    for width in (320, 700):
        narrow = report(width=width)
        assert narrow.evaluate("document.documentElement.scrollWidth") == width


def test_opening_steps_and_searching_logs(ninja, reduced, report):
    ninja("run", "r.py:r", "--ms", "obs.ms", "--cache", "--set", "look.band=[1,5]")
    page = report()
    assert page.locator("aside").is_hidden()
    assert "Why it ran: " in (text := open_step(page, "look[1]").inner_text())
    assert "band\n5" in text
    assert "tool obs.ms 5" in text
    first = min(Path(".shinobi/journal").iterdir()).stem
    assert f"the work of run {first}" in (text := open_step(page, "flag").inner_text())
    assert re.search(r"peak memory\n.* of 64.0MiB", text)

    page.locator(".box", has_text="solve").locator(".pip").nth(1).click()
    page.locator("aside h2", has_text="cal.2.solve").wait_for()
    search = page.get_by_label("Search this log")
    search.fill("ITERATION 29")
    assert page.locator("aside [role=status]").inner_text() == "1 of 11"
    search.press("Shift+Enter")
    assert page.locator("aside [role=status]").inner_text() == "11 of 11"
    mark, log = (page.locator(each).bounding_box() for each in ("mark.current", ".log"))
    assert log["y"] < mark["y"] < log["y"] + log["height"]
    search.fill(".*")
    assert page.locator("aside [role=status]").inner_text() == "no match"
    page.get_by_label("Close").click()
    page.locator("aside").wait_for(state="hidden")

    page.get_by_label("Search steps and logs").fill("iteration 300")
    page.get_by_text("3 found").wait_for()
    assert page.locator(".row .name").all_inner_texts() == [f"cal.{n}.solve" for n in (1, 2, 3)]


def test_a_failed_run_opens_at_the_failure(ninja, report):
    ninja.recipe("""
        r, step = recipe(), sh('seq 500; [ $1 != 130 ] || { echo no flux; exit 3; }', {"n": "int"})
        for n in range(200):
            r.add_step(f"s{n}", step, n=n, after=[f"s{n - 1}"] if n else [])
    """)
    ninja("run", "r.py:r", "--quiet", code=1)
    page = report()
    assert page.locator("aside h2").inner_text() == "s130 failed"
    assert page.locator(".command").inner_text().endswith("tool 130")
    assert page.locator(".log").inner_text().endswith("no flux\n")
    assert page.locator(".log").evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight") < 2
    assert "no flux" in page.locator("#problem").text_content()
    assert page.locator(".continuation code").inner_text() == "ninja run --resume r.py:r --quiet"
    assert page.locator(".list .row[data-status=failed]").is_visible()
    assert page.locator(".box .name").all_inner_texts() == ["s0 … s199"]
    assert page.locator(".tally").all_inner_texts() == ["130 ran", "1 failed", "69 not run"]


def test_a_huge_graph_is_drawn_on_request_and_steps_can_be_sorted(ninja, report):
    ninja.recipe("""
        r, quick = recipe(), sh("true")
        for n in range(600):
            r.add_step(chr(0x4E00 + n), quick)
        r.add_step("slow", sh("sleep 1"))
    """)
    ninja("run", "r.py:r", "--quiet", "--only", "slow", "--only", chr(0x4E00))
    page = report()
    assert page.locator(".box").count() == 0
    page.get_by_text("Draw all 601 steps").click()
    assert page.locator(".box").count() == 601
    page.get_by_text("Took", exact=True).click()
    assert page.locator(".row .name").first.inner_text() == "slow"


def test_a_run_that_is_under_way_and_then_killed(ninja, report):
    ninja.recipe("""
        r = recipe().add_step("slow", sh("echo half way; touch begun; exec sleep 60"))
        r.add_step("later", sh("true"), after=["slow"])
    """)
    process = ninja.start("run", "r.py:r")
    wait_until(lambda: Path("begun").exists() and "\nhalf way" in ninja("logs", "slow"))
    page = report()
    assert page.locator("h1").inner_text() == "r still running"
    assert statuses(page.locator(".box")) == ["running", "waiting"]
    process.send_signal(signal.SIGKILL)
    process.wait()
    page = report()
    assert statuses(page.locator(".box")) == ["killed", "not run"]
    assert page.locator(".log").inner_text().endswith("half way\n")


def test_markup_stays_text(ninja, report):
    markup = """</script><!--<img src=x onerror=alert(1)>"'&amp;{{7*7}}"""
    ninja.recipe(f"""
        script = r'printf "\\033[31m%s\\033[0m\\n1%%\\r100%%\\n\\377" "$1"; exit 1'
        echo = sh(script, {{"text": "str"}}, name={markup!r})
        r = recipe({{"text": "str"}}, name={markup!r})
        r.add_step({markup!r}, echo, text=r.inputs.text)
    """)
    ninja("run", "r.py:r", "--text", markup, code=1)
    page = report()
    assert markup in page.title()
    for place in ("h1", "#problem", "#run dd", ".box .name", ".row .name", "aside h2", "aside dd"):
        assert markup in page.locator(place).first.text_content()
    assert page.locator(".log").text_content() == f"{markup}\n100%\n\ufffd"
    assert page.locator("img").count() == 0


def test_secrets_that_a_tool_prints_are_hidden(ninja, monkeypatch):
    Path("c.yml").write_text("backend: {containers: {env: {A: hunter1}, pass_env: [B]}}")
    monkeypatch.setenv("B", "hunter2'")
    monkeypatch.setenv("MY_TOKEN", "hunter3")
    ninja.recipe("""
        script = 'cat c.yml; echo $B $MY_TOKEN $1 $C visible; env | grep ^GONE; echo $2; exit 1'
        t = sh(script, {"password": "str", "url": "str"}, env={"C": __import__("os").environ["B"]})
    """)
    run = ["--config", "c.yml", "run", "r.py:t", "--password", "hunter4"]
    ninja(*run, "--url", "ftp://me:hunter5@site/x", prefix=["env", "GONE_SECRET=hunter6"], code=1)
    assert all(f"hunter{n}" in ninja("logs", "tool") for n in range(1, 7))
    ninja("report", "-o", "report.html")
    assert "[hidden] visible" in all_text()
    assert "hunter" not in all_text()


def test_a_secret_that_was_typed_as_an_option_is_hidden(ninja):
    ninja.recipe("""
        from pydantic import SecretStr

        @pystep()
        def fetch(login: SecretStr, password: SecretStr) -> None:
            print(login, len(password))
    """)
    ninja("run", "r.py:fetch", "--login", "hunter=1", "--password=hunter2")
    ninja("report", "-o", "report.html")
    assert "--password=[hidden]" in all_text()
    assert "hunter" not in all_text()


def test_long_logs_lose_their_middles_to_keep_to_the_size(ninja, report):
    Path("noise").write_text("\n".join(os.urandom(40).hex() for _ in range(20_000)))
    ninja.recipe("""
        r = recipe().add_step("short", sh("seq 1000"))
        for name in "abc":
            r.add_step(name, sh("echo first; cat noise; echo; echo last"))
    """)
    ninja("run", "r.py:r", "--quiet")
    page = report("--max-size", "300kB")
    assert 240_000 < Path("report.html").stat().st_size <= 300_000
    panel = open_step(page, "b")
    text = panel.locator(".log").inner_text()
    assert text.startswith("first\n")
    assert text.endswith("\nlast\n")
    assert "MiB left out" in panel.locator(".cut").inner_text()
    assert "ninja logs" in panel.inner_text()
    assert open_step(page, "short").locator(".log").inner_text().count("\n") == 1000


def test_a_run_from_before_journals_had_a_graph(report):
    shutil.copytree(Path(__file__).parent.parent / "data/first-journals", ".shinobi")
    page = report("b636b2f1")
    assert open_step(page, "each[1]").locator(".command").inner_text().startswith("sh -c")


def test_the_command(ninja):
    assert "no run is recorded" in ninja.fails("report")
    ninja.recipe("t = sh('true', name='../a b')")
    ninja("run", "r.py:t")
    output = ninja("report")
    (page,) = Path().glob("*.html")
    assert f"Wrote {page}" in output
    assert "unknown run" in ninja.fails("report", "nonsense")
    assert "No such file" in ninja.fails("report", "-o", "absent/r.html")
    assert "write it like 512MiB" in ninja.fails("report", "--max-size", "big", code=2)
