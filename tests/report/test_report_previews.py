# ruff: noqa: F811
import base64
import io
from pathlib import Path

import pytest
from browsing import all_text, browser, open_step, report  # noqa: F401

np = pytest.importorskip("numpy")
fits = pytest.importorskip("astropy.io.fits")
Image = pytest.importorskip("PIL.Image")

COPY = """
    copy = sh('cp "$1" "$2"', {"source": "File", "out": "File"}, {"out": "File"},
              meta={"out": {"write_path": True}})
"""


def write_sky(path, noise):
    """A cube with blank edges, and one source at the top right that falls between samples."""
    sky = np.random.default_rng(1).normal(0, noise, (2, 1, 1024, 1024)).astype("f4")
    sky[0, 0, 901, 801], sky[..., :8] = 2, np.nan
    fits.PrimaryHDU(sky, fits.Header({"BUNIT": "JY/BEAM"})).writeto(path)


def brightness(image):
    data = base64.b64decode(image.get_attribute("src").partition(",")[2])
    return np.array(Image.open(io.BytesIO(data)).convert("L"))


def test_the_images_of_a_loop_share_a_scale(ninja, report):
    for n, noise in enumerate((0.1, 0.01, 0.001)):
        write_sky(f"sky{n}", noise)
    ninja.recipe(f"""{COPY}
    body = recipe({{"n": "int"}}, {{"done": "bool"}})
    source, out = (fmt(text, n=body.inputs.n) for text in ("sky{{n}}", "round{{n}}.fits"))
    body.add_step("image", copy, source=source, out=out)
    body.add_step("judge", sh("true", outputs={{"done": ("bool", False)}}), after=["image"])
    body.set_output("done", body.outputs.judge.done)
    r = recipe().add_step("first", copy, source="sky0", out="round0.fits")
    r.add_loop("cal", body, max_iter=2, until="done", carry={{}}, index_input="n", after=["first"])
    """)
    ninja("run", "r.py:r")
    page = report()
    assert page.locator(".frames b").all_inner_texts() == ["Before", "Round 1", "Round 2"]
    caption = page.locator(".frames figcaption").last.inner_text()
    assert "peak 2 Jy/beam" in caption
    assert "first plane" in caption
    images = page.locator(".frames img").all()
    assert [image.evaluate("e => e.naturalWidth") for image in images] == [512] * 3
    before, first, second = (brightness(image)[:, 16:] for image in images)
    assert before.std() > first.std() > 2 * second.std()
    assert np.unravel_index(second.argmax(), second.shape) == (511 - 450, 400 - 16)


def test_what_cannot_be_shown_says_why(ninja, report):
    write_sky("sky", 0.1)
    Path("torn").write_bytes(Path("sky").read_bytes()[:5000])
    fits.BinTableHDU.from_columns([fits.Column("a", "E", array=[1])]).writeto("table")
    Image.new("RGB", (40, 30)).save("small", "PNG")
    Image.effect_noise((2000, 1000), 60).save("large", "PNG")
    sources = {"edited.fits": "sky", "gone.fits": "sky", "torn.fits": "torn"}
    sources |= {"table.fits": "table", "small.png": "small", "large.png": "large"}
    ninja.recipe(f"""{COPY}
    r = recipe()
    for out, source in {sources}.items():
        r.add_step(out, copy, source=source, out=out)
    """)
    ninja("run", "r.py:r")
    fits.setval("edited.fits", "OBJECT", value="another")
    Path("gone.fits").unlink()
    page = report()
    reasons = page.locator("#products .absent").all_inner_texts()
    expected = ["changed or replaced", "no longer there", "can't be shown", "holds no image"]
    assert all(words in reason for words, reason in zip(expected, reasons, strict=True))
    assert page.locator("#products img").evaluate_all("all => all.map(e => e.naturalWidth)") == [
        40,
        1536,
    ]
    assert open_step(page, "small.png").locator("img").count() == 1
    page.locator("#products img").last.click()
    assert page.locator("aside .large b").inner_text() == "large.png"

    Path("astropy.py").write_text("raise ImportError")
    assert "install astropy" in ninja("report", "-o", "report.html", prefix=["env", "PYTHONPATH=."])
    assert all_text().count("data:image/") == 1
