"""A recipe's wiring, tested with no tool."""

import shutil
from pathlib import Path

import pytest

from kit import BaseModel, recipe, sh
from shinobi import AxisSpec, FamilySpec, MemberRule, pystep
from shinobi.cli.targets import load_target
from shinobi.exceptions import CabRunError

EXAMPLE = Path(__file__).parents[2] / "examples/selfcal"
pytest_plugins = ["pytester"]


def test_the_self_calibration_runs_with_no_program_on_path(tools, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.syspath_prepend(EXAMPLE)
    selfcal = load_target(f"{EXAMPLE}/recipe.py:selfcal")
    Path("obs.ms").mkdir()
    Path("truth.json").touch()
    tools.fake("selfcal.*.assess", returns={"peak_rms": 10, "converged": False})
    tools.fake("selfcal.2.assess", returns={"peak_rms": 20, "converged": True})
    tools.fake("draw", returns={"picture": "before-after.png"})
    result = selfcal(ms="obs.ms", truth="truth.json")
    assert (result.peak_rms, result.outputs.image) == (20, Path("round2-image.fits"))
    assert tools.steps[-2:] == ["selfcal.2.assess", "draw"]
    assert tools["selfcal.2.mask"].inputs["restored_image"] == Path("round1-image.fits")
    assert tools["flag"].argv[0] == "aoflagger"
    with pytest.raises(KeyError, match="did you mean 'flag'"):
        tools["flags"]


def test_no_backend_is_needed_and_functions_run_unless_faked(tools):
    class Half(BaseModel):
        half: float

    @pystep(image="absent", backend="apptainer")
    def halve(count: int) -> Half:
        return Half(half=count / 2)

    wranglers = {r"(?P<count>\d+) sources": ["PARSE_OUTPUT:count:int"]}
    find = sh("touch ran", outputs={"count": "int"}, wranglers=wranglers, backend="not-installed")
    r = recipe(outputs={"half": "float"}).add_step("find", find)
    r.add_step("halve", halve, count=r.outputs.find.count).set_output("half", r.outputs.halve.half)
    tools.fake("find", prints="7 sources")
    assert r().half == 3.5
    assert not Path("ran").exists()


def test_slices_failures_and_sentinels(tools):
    body = sh("", {"n": "int"}, {"done": "File"}, meta={"done": {"implicit": "done{n}"}})
    r = recipe()
    r.add_loop("loop", body, max_iter=4, until="done", carry={}, index_input="n")
    r.add_step("each", sh("", {"x": "int"}), x=[1, 2], scatter=["x"], after=["loop"])
    tools.fake("loop.1", omits=["done"], does=lambda call: Path("seen").write_text(call.step))
    tools.fake("each[1]", returncode=3)
    with pytest.raises(CabRunError, match=r"each\[1\].*returncode 3"):
        r()
    assert tools.steps == ["loop.1", "loop.2", "each[0]", "each[1]"]
    assert Path("seen").read_text() == "loop.1"


def test_families_are_made_in_a_sandbox_too(tools):
    rule = MemberRule(path="im{band}.fits", axes={"band": AxisSpec(count_input="n")})
    meta = {"images": {"family": FamilySpec(coordinates={"band": "int"}, rules=[rule])}}
    imager = sh("", {"n": "int"}, {"images": "ProductFamily[File]"}, meta=meta)
    assert imager(n=2, sandbox=True).images.select(band=1).is_file()


def test_a_fake_that_no_step_used_fails_the_test(pytester):
    shutil.copy(Path(__file__).parents[1] / "kit.py", pytester.path)
    pytester.makepyfile("""
        from kit import sh
        def test_it(tools):
            tools.fake("tol", returncode=1)
            sh("")()
    """)
    output = pytester.runpytest_subprocess("-p", "shinobi.testing").stdout.str()
    assert "unknown step 'tol' among those that ran; did you mean 'tool'?" in output
