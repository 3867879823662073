"""The manual's examples, run as they stand."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import pytest
import yaml
from test_selfcal import EXAMPLE, real_tools

import shinobi
from kit import model, recipe, sh
from published import CULT_CARGO, library, small_ms
from shinobi.cli.group import ninja as command_line
from shinobi.config import AppConfig
from shinobi.config.layers import with_plugin_sections

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


def blocks(page, language=r"\w+"):
    text = (ROOT / page).read_text()
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)
    return [(kind, code) for kind, code in found if re.fullmatch(language, kind)]


def save_files(page):
    for _, code in blocks(page):
        if named := re.match(r"# (\S+\.\w+)\n", code):
            Path(named[1]).write_text(code)


def follow(page, monkeypatch):
    """Do as a reader does. A block of text after a block of commands is what they print."""
    output = None
    for kind, code in blocks(page):
        if kind == "sh" and "scripts/setup" not in code:
            script = f"{code}\npwd >{os.environ['HOME']}/pwd"
            shell = ["bash", "-e", "-o", "pipefail", "-c", script]
            done = subprocess.run(
                shell, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            assert done.returncode == 0, done.stdout
            monkeypatch.chdir(Path("~/pwd").expanduser().read_text().strip())
            output = done.stdout
            continue
        for line in code.splitlines() if kind == "text" and output is not None else ():
            assert re.search(".*".join(map(re.escape, line.split("..."))), output), output
        output = None
        save_files(page)


def run_python(page, names):
    for _, code in blocks(page, "python"):
        exec(code, names)
    return names


@pytest.mark.xdist_group("selfcal")
@real_tools
def test_the_tutorial(ninja, monkeypatch):
    from astropy.io import fits

    Path("examples").symlink_to(ROOT / "examples")
    follow("docs/tutorial.md", monkeypatch)
    before, after = (fits.getdata(f"round{n}-image.fits") for n in (0, 2))
    assert abs(after.min()) < abs(before.min()) / 10
    steps = [line.split()[:2] for line in ninja("logs").splitlines()]
    assert [step for step, status in steps if status == "ok"] == ["round.2.image", "round.2.judge"]


def test_the_tutorials_recipe_with_no_tool(monkeypatch):
    pytest.importorskip("astropy")
    save_files("docs/tutorial.md")
    follow("docs/testing.md", monkeypatch)


@pytest.mark.skipif(not shutil.which("aoflagger"), reason="no aoflagger; scripts/demo installs it")
def test_the_ported_worker(ninja, monkeypatch):
    from casacore.tables import table

    subprocess.run([sys.executable, EXAMPLE / "simulate.py", "a.ms", "truth.json"], check=True)
    shutil.copytree("a.ms", "b.ms")
    follow("docs/from-caracal.md", monkeypatch)
    assert "flag[1].rfi" in ninja("logs")
    with table("b.ms", ack=False) as ms:
        bad, rest = (ms.query(f"{no} (3 IN [ANTENNA1, ANTENNA2])") for no in ("", "NOT"))
        assert bad.getcol("FLAG").all()
        assert 0 < rest.getcol("FLAG").mean() < 0.5


def test_the_ported_stimela_recipe(monkeypatch):
    follow("docs/from-stimela.md", monkeypatch)


def test_the_first_recipe(ninja):
    Path("first.py").write_text(code := blocks("README.md", "python")[0][1])
    lines = code.count("\n")
    assert f"lines = {lines}" in ninja("run", "first.py:count", "--path", "first.py")


def test_the_recipes_page(tools):
    cabs = runpy.run_path(EXAMPLE / "cabs.py")
    imager = shinobi.step(cabs["wsclean"], data_column="DATA", auto_threshold=3)(lambda ctx: None)
    draw = sh("", {"image": "File"})
    body = sh("", {"previous": "File", "n": "int"}, {"image": ("File", "i"), "converged": "File"},
              meta={"converged": {"implicit": "done"}})  # fmt: skip
    names = cabs | {"recipe": recipe({"ms": "MS"}, {"image": "File"}), "Quality": model()}
    wiring, function, driver, loop = (code for _, code in blocks("docs/recipes.md", "python"))
    names |= {"shinobi": shinobi, "draw": draw, "body": body}
    exec(wiring + loop, names | {"wsclean": imager})
    exec(function + driver, names)
    Path("obs.ms").mkdir()
    assert names["recipe"](ms="obs.ms").outputs.image == Path("obs-dirty-image.fits")
    assert tools["draw"].inputs == {"image": Path("i")}
    assert names["assess"](image="i").inputs.threshold == 5
    names["image"](ms="obs.ms", prefix="x", data_column="DATA", auto_threshold=3, niter=4)
    assert tools.calls[-1].inputs["niter"] == 8


def test_the_families_page(tools):
    declaration, _, wiring = blocks("docs/families.md", "python")[0][1].partition("\n#")
    exec(f"from shinobi import *\n{declaration}", names := {})
    inputs, outputs = {"prefix": "str", "channels_out": "int"}, {"images": "ProductFamily[File]"}
    imager = sh("", inputs, outputs, meta={"images": {"family": names["images"]}})
    r = recipe().add_step("image", imager, prefix="x", channels_out=2)
    exec(f"#{wiring}", {"recipe": r, "breizorro": sh("", {"image": "File"})})
    r()
    assert tools["mask"].inputs == {"image": Path("x-MFS-image.fits")}


def test_the_cab_files_page(tools):
    (_, mask), (_, dynamic) = blocks("docs/cab-files.md", "yaml")
    Path("cabs.yml").write_text(mask)
    Path("a.fits").touch()
    cabs = run_python("docs/cab-files.md", {})["cabs"]
    assert cabs["mask"](restored_image="a.fits").outfile == Path("a.mask.fits")
    own = '  command: tool\n  inputs: {bands: "List[str]"}\n'
    Path("cabs.yml").write_text("cabs:\n" + textwrap.indent(dynamic + own, "  "))
    tools.fake("cab", does=lambda call: Path("L.png").touch())
    result = run_python("docs/cab-files.md", {})["cabs"]["cab"](bands=["L"], **{"L.gain": 2})
    assert "--L.gain" in tools["cab"].argv
    assert dict(result.outputs)["plot.L"] == Path("L.png")


def test_the_libraries_page(monkeypatch):
    monkeypatch.syspath_prepend(library(CULT_CARGO))
    assert run_python("docs/libraries.md", {})["wsclean"].command == "wsclean"


def test_the_flavours_page(ninja):
    fits = pytest.importorskip("astropy.io.fits")
    fits.writeto("a.fits", pytest.importorskip("numpy").array([[1.0, 3.0]]))
    Path("rms.yml").write_text(blocks("docs/flavours.md", "yaml")[0][1])
    assert "rms = 1.0" in ninja("run", "rms.yml", "--image", "a.fits")


def test_the_datasets_page():
    tables = pytest.importorskip("casacore.tables")
    clip, imager = (code for _, code in blocks("docs/datasets.md", "python"))
    exec(clip, names := {})
    assert names["clip"](ms=small_ms(), limit=0).success
    with tables.table("obs.ms", ack=False) as ms:
        assert ms.getcol("FLAG").any()
    inputs = {"ms": "MSv2", "data_column": "str"}
    exec(imager, names := {"Cab": lambda _, **options: sh("", inputs, **options)})
    assert "{data_column}" in names["wsclean"].dataset_accesses[0].columns.read


def test_the_records_page(capsys):
    sh("true")()
    run_python("docs/records.md", {})
    assert "tool ok " in capsys.readouterr().out


def test_settings_in_the_manual_are_real():
    sections = with_plugin_sections().model_fields
    examples = [code for page in PAGES for _, code in blocks(page, "yaml")]
    examples = [code for code in examples if next(iter(yaml.safe_load(code))) in sections]
    assert examples
    for code in examples:
        Path("config.yml").write_text(code)
        assert AppConfig.load("config.yml").model_dump() != AppConfig.load().model_dump()


def mistakes_in(line):
    """Commands and options that ninja lacks. What follows a target may be the target's."""
    command, words = command_line, iter(line.split()[1:])
    for word in (word.strip("[],;") for word in words):
        options = {o: p for p in command.params for o in (*p.opts, *p.secondary_opts)}
        if word.startswith("-"):
            if (option := options.get(word.partition("=")[0])) is None and word != "--help":
                return [f"{word} in: {line}"]
            if option and not option.is_flag and "=" not in word:
                next(words, None)
        elif isinstance(command, click.Group) and re.fullmatch("[a-z-]+", word):
            if word not in command.list_commands(None):
                return [f"{word} in: {line}"]
            command = command.get_command(None, word)
        elif "target" in options or isinstance(command, click.Group):
            break
    return []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_and_imports_in_the_manual_are_real(page):
    scripts = "".join(code for _, code in blocks(page, "sh"))
    lines = re.findall(r"`(ninja [^`]+)`", page.read_text()) + re.findall(r"(?m)^ninja .*", scripts)
    assert [each for line in lines for each in mistakes_in(re.split(" [#|>&]", line)[0])] == []
    for _, code in blocks(page, "python"):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("shinobi"):
                exec(ast.unparse(node), {})


@pytest.mark.parametrize(
    "line", ["ninja plugin", "ninja cache chek", "ninja --backend x run --dry"]
)
def test_a_wrong_command_would_be_noticed(line):
    assert mistakes_in(line)
