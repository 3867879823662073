"""The report of a large run: its size, and the time to write it and to open it.

Needs Chromium on PATH, the package playwright, and 1.1 GB of room for temporary files.
"""

import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import measure
from playwright.sync_api import sync_playwright

FIELDS, LOG_BYTES = 1000, 200_000
NINJA = [sys.executable, "-m", "shinobi"]
# Five steps for each field, with 20 parameters each.
RECIPE = """
import os
from shinobi import Cab, Recipe, build_model

nothing = build_model("Nothing", {})
inputs = build_model("Inputs", {f"option{n}": ("float", False, n / 7) for n in range(20)})
tool = Cab(name="tool", command="sh -c 'cat output' tool", inputs_model=inputs,
           outputs_model=nothing)
survey = Recipe(name="survey", inputs_model=nothing, outputs_model=nothing)
for field in range(int(os.environ["FIELDS"])):
    before = []
    for stage in ("split", "flag", "solve", "apply", "image"):
        survey.add_step(f"{stage}-{field}", tool, option0=field, after=before)
        before = [f"{stage}-{field}"]
"""


def record_run(directory, fields):
    directory.mkdir()
    numbers = random.Random(0)
    lines = (
        f"Iteration {n}, scale {numbers.randrange(64)} px: {numbers.random():.6f} Jy at"
        f" {numbers.randrange(8192)},{numbers.randrange(8192)}\n"
        for n in range(LOG_BYTES // 40)
    )
    (directory / "output").write_text("".join(lines)[:LOG_BYTES])
    (directory / "recipe.py").write_text(RECIPE)
    return measure([*NINJA, "run", "-q", "-j2", "recipe.py:survey"], directory, FIELDS=str(fields))


def seconds_to_open(browser, path):
    """Until the graph and the timeline are drawn, and then until a step's log is."""
    page = browser.new_page()
    began = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_function("'ready' in document.body.dataset", polling=10)
    opened = time.perf_counter()
    page.evaluate("document.querySelector('button.row').click()")
    page.wait_for_function("document.querySelector('.log')?.offsetHeight", polling=10)
    timings = opened - began, time.perf_counter() - opened
    page.close()
    return timings


def main():
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        record_run(small, 1)
        ran = record_run(large, FIELDS)
        subprocess.run([*NINJA, "report", "-o", "r.html"], cwd=small, check=True)
        wrote = measure([*NINJA, "report", "-o", "r.html"], large)
        logs = [path.stat().st_size for path in large.glob(".shinobi/logs/*/*")]
        size = (large / "r.html").stat().st_size / 1e6
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        turns = [[seconds_to_open(browser, d / "r.html") for d in (small, large)] for _ in range(7)]
    (floor, _), (opening, step) = (
        [statistics.median(turn[which][part] for turn in turns) for part in (0, 1)]
        for which in (0, 1)
    )
    print(f"\n| {len(logs):,} steps, {sum(logs) / 1e9:.2f} GB of logs | measured | ratio | goal |")
    print("| --- | --- | --- | --- |")
    print(f"| size | {size:.1f} MB | | 20 MB, {verdict(size < 20)} |")
    ratio = f"{opening / floor:.1f}x a report of 5 steps"
    print(f"| opening it | {opening:.2f} s | {ratio} | 2 s, {verdict(opening < 2)} |")
    print(f"| opening a step | {step:.2f} s | | |")
    print(f"| writing it | {wrote.seconds:.1f} s | {wrote.seconds / ran.seconds:.2f}x the run | |")


def verdict(is_met):
    return "met" if is_met else "MISSED"


if __name__ == "__main__":
    main()
