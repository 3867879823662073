"""Published libraries, providers, and the commands that work on them."""

import io
import json
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from kit import recipe
from published import CULT_CARGO, argv, cult_cargo, install, library, make, rehearse, write
from shinobi.loaders import stimela_classic
from shinobi.loaders.yaml_cab import CabLoadWarning


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("package", "name", "count"),
    [
        (CULT_CARGO, "cultcargo", 63),
        ("dde-cargo-0.3.0", "dde_cargo", 14),
        ("tart-cargo-0.4.12", "tartcargo", 9),
        ("dosho-0.1.0b4", "dosho", 129),
        ("dosho-0.2.0b1", "dosho", 132),
    ],
)
def test_every_cab_of_a_library_loads(ninja, monkeypatch, package, name, count):
    install(monkeypatch, package, CULT_CARGO)
    assert ninja("cabs", "check", name).endswith(f"{count} good, 0 bad\n")


def test_every_classic_cab_loads():
    files = library("stimela-1.8.3").glob("stimela/cargo/cab/*/parameters.json")
    with pytest.warns(CabLoadWarning):
        cabs = [stimela_classic.load_file(file) for file in files]
    assert len(cabs) == 101
    assert all(cab.inputs_model.model_json_schema()["properties"] for cab in cabs)


@pytest.mark.parametrize("version", ["0.1.0b4", "0.2.0b1"])
def test_doshos_own_interface_works(ninja, monkeypatch, version):
    install(monkeypatch, f"dosho-{version}")
    shown = python("from dosho.cabs import wsclean, listobs; print(wsclean.image, listobs.name)")
    assert "/wsclean:" in shown and shown.endswith(" listobs\n")
    assert "pipeline.verbose=true" in ninja(
        "run", "dosho.cabs:sofia2", "--input.data", "x", "--pipeline.verbose", "--dryrun"
    )


def test_a_librarys_cab_runs_by_name_and_nothing_of_the_library_is_imported(ninja, monkeypatch):
    install(monkeypatch, CULT_CARGO)
    given = ["--ms", "a.ms", "--prefix", "x", "--size", "8", "--scale", "1asec", "--no-reorder"]
    line = "wsclean -name x -data-column DATA -no-reorder -size 8 8 -scale 1asec a.ms\n"
    assert ninja("run", "wsclean", *given, "--dryrun") == line
    file = library(CULT_CARGO) / "cultcargo/wsclean.yml"
    assert ninja("run", f"{file}:wsclean", *given, "--dryrun") == line
    terms = ["--solver.terms", "K", "--K.type", "delay", "--input_ms.path", "a.ms", "--dryrun"]
    assert " K.type=delay K.solve_per=antenna " in ninja("run", "cultcargo/quartical", *terms)
    assert "can't be a term" in ninja.fails("run", "quartical", *terms, "--solver.terms", "[G,B]")
    assert "Prefix of output products  [required]" in ninja("run", "wsclean", "--help")
    assert "did you mean 'wsclean'" in ninja.fails("run", "wsclen")
    code = "import sys, shinobi.cabs as c\n"
    code += "print(c.get('casa.split').image, 'cultcargo' in sys.modules)"
    assert python(code) == "quay.io/stimela2/casa6:cc0.2.1 False\n"


def test_listing_showing_and_searching(ninja, monkeypatch):
    install(monkeypatch, CULT_CARGO, "dosho-0.1.0b4")
    listed = ninja("cabs", "list")
    assert listed.startswith("dosho:\n  accor\n") and "\ncultcargo:\n  aimfast\n" in listed
    assert "stimela2" not in json.loads(ninja("cabs", "show", "wsclean"))["image"]
    shown = json.loads(ninja("cabs", "show", "cultcargo/imutils.sterilize-nans"))
    assert shown["image"] == "quay.io/stimela2/python-astro:cc0.2.1"
    assert shown["inputs_model"]["replacement"]["default"] == 0
    assert ninja("cabs", "search", "cargo", "SOLAR").startswith("cultcargo/sunblocker  Removes")
    assert "no cab has" in ninja.fails("cabs", "search", "xyzzy")


def test_a_users_file_may_build_on_an_installed_library(ninja, monkeypatch):
    write(
        "mine.yml",
        "_include: (cultcargo)taql\ncabs: {mine: {_use: cabs.taql.update, command: echo}}",
    )
    assert "install it" in ninja.fails("run", "mine.yml:mine")
    install(monkeypatch, CULT_CARGO)
    assert "[mine] . a b\n" in ninja("run", "mine.yml:mine", "--ms", ".", "--commands", "a b")
    assert json.loads(ninja("cab", "mine.yml", "taql.update"))["command"] == "taql update"
    assert "it has taql.update, mine" in ninja.fails("run", "mine.yml")


def test_getting_one_cab_does_not_build_the_others_and_check_does(ninja):
    text = """
        cabs:
          good: {command: "true"}
          broken: {command: t, inputs: {x: Flie}}
          formula: {command: t, inputs: {x: {default: =current.y}}}
          flavour: {command: t, flavour: pyhton}
    """
    write("c.yml", text)
    assert "Flie" not in ninja("run", f"{write('C.YML', text)}:good")
    report = ninja.fails("cabs", "check", "c.yml").splitlines()
    assert report[0].startswith("c.yml:broken: c.yml:3: cabs.broken.inputs.x.dtype: unknown dtype")
    assert "c.yml:4: cabs.formula.inputs.x.default: unknown parameter 'y'" in report[1]
    assert "did you mean 'python'" in report[2]
    assert report[3:] == ["1 good, 3 bad"]


def test_wscleans_images_can_be_wired_before_they_exist():
    wsclean, breizorro = (
        cult_cargo("wsclean.yml")["wsclean"],
        cult_cargo("breizorro.yml")["breizorro"],
    )
    make(dirs=["a.ms"])
    both = recipe()
    both.add_step("image", wsclean, ms="a.ms", prefix="x", size=8, scale=1, nchan=2)
    bands, mfs = (both.outputs.image(f"restored.{name}") for name in ("per-band", "mfs"))
    both.add_step("mask", breizorro, restored_image=mfs, merge=bands)
    files = ["x-MFS-dirty.fits", "x-MFS-image.fits", "x-0000-image.fits", "x-0001-image.fits"]
    line = " ".join(rehearse(both, files=files)[0])
    assert "--merge [x-0000-image.fits,x-0001-image.fits] " in line
    assert line.endswith("--outfile x-MFS-image.mask.fits")


def test_wsclean_continues_from_the_model_that_it_left():
    wsclean = cult_cargo("wsclean.yml")["wsclean"]
    script = "cat x-model.fits; echo more >> x-model.fits; touch x-dirty.fits x-image.fits"
    wsclean = wsclean.model_copy(update={"command": f"sh -c '{script}'"})
    make(dirs=["a.ms"])
    run = partial(wsclean, ms="a.ms", prefix="x", size=8, scale=1)
    assert [run().stdout, run().stdout, run(continue_=True).stdout] == ["", "", "more\n"]


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_cached_run_gives_wscleans_images_again(sandbox):
    script = "touch o/x-MFS-dirty.fits o/x-MFS-image.fits o/x-0000-image.fits"
    wsclean = cult_cargo("wsclean.yml")["wsclean"]
    wsclean = wsclean.model_copy(update={"command": f"sh -c '{script}'"})
    make(dirs=["a.ms"])
    run = partial(wsclean, ms="a.ms", prefix="o/x", size=8, scale=1, nchan=2)
    first, second = (run(cache=True, sandbox=sandbox) for _ in range(2))
    assert (first.cached, second.cached) == (False, True)
    for result in (first, second):
        assert dict(result.outputs)["restored.mfs"] == Path("o/x-MFS-image.fits")
        assert dict(result.outputs)["restored.per-band"] == [Path("o/x-0000-image.fits")]
    Path("o/x-0000-image.fits").unlink()
    assert not run(cache=True, sandbox=sandbox).cached


def test_quartical_has_its_default_term_and_its_steps_share_a_log_directory():
    quartical = cult_cargo("quartical.yml")["quartical"]
    make(dirs=["a.ms"])
    twice = recipe()
    for name in "ab":
        twice.add_step(name, quartical, input_ms_path="a.ms", output_gain_directory=name)
    assert "G.type=complex" in argv(twice)


PROVIDERS = {
    "a_broken": "import not_there",
    "b_documents": """
        def list_cabs(): return ["doc"]
        def loader_options(): return {"images": {"KEY": "r.org/i:1"}}
        def get_document(name):
            return "yaml_cab", {"doc": "cabs: {doc: {command: echo document, image: KEY}}"}[name]
    """,
    "c_objects": """
        from kit import sh
        def list_cabs(): return ["doc", "obj"]
        def get(name): return {"doc": sh("echo second"), "obj": sh("echo object")}[name]
    """,
}


def test_providers_are_asked_in_turn(ninja, monkeypatch):
    assert "no cab library is installed" in ninja.fails("run", "doc")
    for name, source in PROVIDERS.items():
        write(f"site/{name}.py", source)
        write(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1")
        write(f"site/{name}-1.dist-info/entry_points.txt", f"[shinobi.cabs]\n{name} = {name}")
    monkeypatch.setenv("PYTHONPATH", "site", prepend=":")
    output = ninja("run", "doc")
    assert "[doc] document" in output and "warning: the cab library 'a_broken' failed" in output
    assert "] object" in ninja("run", "obj")
    assert "] second" in ninja("run", "c_objects/doc")
    assert '"image": "r.org/i:1"' in ninja("cabs", "show", "doc")


def test_a_spec_module_names_the_package_that_it_needs():
    code = """if True:
        import sys; sys.modules["shinobi_loaders"] = None
        try: import shinobi.loaders.yaml_cab
        except ImportError as error: print(error)
    """
    assert "needs the package shinobi-loaders" in python(code)


def tarball(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"repo-1234/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))


@pytest.fixture
def download(ninja, tmp_path):
    """`ninja download`, from a server that answers as GitHub's API does."""
    site = tmp_path / "github"
    write(site / "tags", json.dumps([{"name": n} for n in ("v0.9.0", "v0.10.0", "v1.0rc1")]))
    files = {
        "cultcargo/a.yml": "_include: (cultcargo.genesis)b.yml",
        "cultcargo/genesis/b.yml": "cabs: {hello: {command: echo new}}",
        "cultcargo/__init__.py": "",
        "cultcargo/../../escaped.yml": "",
    }
    tarball(site / "tarball/v0.10.0", files)
    tarball(site / "tarball/v0.9.0", {"cultcargo/old.yml": "cabs: {hello: {command: echo old}}"})
    (site / "tarball/cut").write_bytes((site / "tarball/v0.10.0").read_bytes()[:99])
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever).start()
    url = f"http://127.0.0.1:{server.server_port}"
    yield partial(ninja, "download", "--cult-cargo", "--repository", url)
    server.shutdown()
    server.server_close()


def test_download(ninja, download, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    download("--version", "v0.9.0")
    assert "404" in download("--version", "v7", code=1)
    assert "damaged" in download("--version", "cut", code=1)
    assert "] old" in ninja("run", "hello")
    assert "cult-cargo v0.10.0: 2 files" in download()
    assert "] new" in ninja("run", "hello")
    assert sorted(file.name for file in Path().rglob("*.[yp][my]*")) == ["a.yml", "b.yml"]
    write("mine/notes.txt", "")
    assert "holds other files" in download("--dest-dir", "mine", code=1)
