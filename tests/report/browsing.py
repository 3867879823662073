"""Reports, opened in a real Chromium that is watched for errors and requests."""

import base64
import json
import re
import shutil
import zlib
from pathlib import Path

import pytest

FLAGS = ["--disable-gpu", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def report(ninja, browser):
    """Writes the report of the newest run, and gives its page."""
    context, mishaps = browser.new_context(offline=True), []

    def write_and_open(*arguments, width=1400):
        ninja("report", "-o", "report.html", *arguments)
        page, address = context.new_page(), Path("report.html").resolve().as_uri()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: mishaps.append(message.text))
        page.on("pageerror", lambda error: mishaps.append(error.stack))
        page.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == address or mishaps.append(request.url))
        page.goto(address)
        page.wait_for_selector("body[data-ready]")
        return page

    yield write_and_open
    context.close()
    assert mishaps == []


def open_step(page, name):
    """Its panel."""
    page.locator(".row").filter(has=page.get_by_text(name, exact=True)).click()
    page.locator("aside h2").filter(has_text=name).wait_for()
    return page.locator("aside")


def all_text(path="report.html"):
    """The file, and all that is packed in it."""
    page = Path(path).read_text()
    model, logs = (re.search(f'id="{name}">(.*?)</', page)[1] for name in ("model", "logs"))
    packed = [model, *(log[0] for log in json.loads(logs) if log and log[0])]
    return page + "".join(zlib.decompress(base64.b64decode(each)).decode() for each in packed)
