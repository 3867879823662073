"""Product families, against what the real WSClean writes."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kit import model, recipe, sh
from published import library
from reduction import text
from shinobi import (
    AggregateSpec,
    AxisSpec,
    Cab,
    DerivedRead,
    DirectoryBundle,
    FamilySpec,
    MemberRule,
    ParamMeta,
    Policies,
)
from shinobi.cabs import build_document
from shinobi.config import AppConfig
from shinobi.exceptions import ParameterError
from shinobi.graph import RecipeGraphError

TIME = AxisSpec(count_input="intervals_out", suffix="-t{index:04d}", singleton_suffix="")
FREQUENCY = AxisSpec(
    count_input="channels_out",
    suffix="-{index:04d}",
    singleton_suffix="",
    aggregate=AggregateSpec(value="mfs", suffix="-MFS", only_multiple=True),
)
POLARISATION = AxisSpec(
    values_input="pol",
    tokens=("I", "Q", "U", "V", "XX", "YY"),
    uppercase=True,
    split="csv_or_compact",
    suffix="-{value}",
    singleton_suffix="",
)
IMAGES = FamilySpec(
    coordinates={"time": "int", "frequency": ("int", "str"), "polarisation": "str"},
    rules=[
        MemberRule(
            path="{prefix}{time}{frequency}{polarisation}-image.fits",
            axes={"time": TIME, "frequency": FREQUENCY, "polarisation": POLARISATION},
            required=True,
        )
    ],
)
WSCLEAN = Cab(
    name="wsclean",
    command="wsclean -j 1 -size 32 32 -scale 30asec",
    env={"OPENBLAS_NUM_THREADS": "1"},
    inputs_model=model(
        prefix=("str", "img"),
        channels_out=("int", 1),
        intervals_out=("int", 1),
        pol=("str", "I"),
        ms="MS",
    ),
    outputs_model=model(images="ProductFamily[File]"),
    policies=Policies(prefix="-", replace={"_": "-"}),
    field_meta={
        "prefix": ParamMeta(nom_de_guerre="name", write_path=True),
        "ms": ParamMeta(positional=True, writable=False),
        "images": ParamMeta(family=IMAGES),
    },
)


@pytest.fixture(scope="module")
def ms(tmp_path_factory):
    pytest.importorskip("casacore", reason="no python-casacore; scripts/demo installs it")
    if not shutil.which("wsclean"):
        pytest.skip("no wsclean; scripts/demo installs it")
    directory = tmp_path_factory.mktemp("families")
    simulate = Path(__file__).parents[2] / "examples/selfcal/simulate.py"
    subprocess.run(
        [sys.executable, simulate, "obs.ms", "t.json", "--dumps", "10"], cwd=directory, check=True
    )
    return directory / "obs.ms"


def names(family):
    return sorted(str(member.value) for member in family.members)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"channels_out": 2},
        {"pol": "xx,yy"},
        {"channels_out": 2, "intervals_out": 2, "pol": "iq"},
    ],
)
@pytest.mark.parametrize("sandbox", [False, True])
def test_the_members_are_the_images_that_wsclean_writes(ms, options, sandbox):
    images = WSCLEAN(ms=ms, sandbox=sandbox, **options).images
    assert images.resolved
    assert names(images) == sorted(path.name for path in Path().glob("*-image.fits"))


def test_doshos_declarations_name_all_that_wsclean_writes(ms):
    text = (library("dosho-0.2.0b1") / "dosho/documents/wsclean.yaml").read_text()
    cab = build_document("dosho-cab-v1", text, name="wsclean")
    cab = cab.model_copy(update={"env": WSCLEAN.env})
    options = {"size": [32, 32], "scale": "30asec", "nchan": 2, "intervals_out": 2, "pol": "iq"}
    outputs = cab(ms=[shutil.copytree(ms, "obs.ms")], prefix="img", niter=5, **options).outputs
    families = (value for _, value in outputs if hasattr(value, "members"))
    found = {name for family in families for name in names(family)}
    assert found == {path.name for path in Path().glob("img-*")}
    assert outputs.image.select(time=1, frequency="mfs", polarization="Q").exists()


def test_a_member_is_selected_and_the_family_is_cached(ms):
    r = recipe().add_step("image", WSCLEAN, ms=ms, channels_out=2, pol="IV")
    chosen = r.outputs.image.images.select(frequency="mfs", polarisation="V")
    r.add_step("use", sh('echo "$1"', {"image": "File"}), image=chosen)
    first, second = r(cache=True), r(cache=True)
    assert first.sub_results["use"].stdout == "img-MFS-V-image.fits\n"
    assert second.cached
    assert second.sub_results["image"].images == first.sub_results["image"].images


def test_an_earlier_runs_images_are_not_members(ms):
    WSCLEAN(ms=ms, channels_out=4)
    assert len(WSCLEAN(ms=ms, channels_out=2).images.members) == 3


@pytest.mark.parametrize(
    ("selection", "error", "message"),
    [
        ({"frequncy": 0}, RecipeGraphError, "did you mean 'frequency'"),
        ({"time": "0"}, RecipeGraphError, "must be int"),
        ({"frequency": 5}, ParameterError, "no member"),
        ({"time": 0}, ParameterError, "3 members"),
    ],
)
def test_a_selection_that_cannot_work_is_refused_before_the_imaging(selection, error, message):
    r = recipe().add_step("image", WSCLEAN, ms=".", channels_out=2)
    r.add_step(
        "use", sh("true", {"image": "File"}), image=r.outputs.image.images.select(**selection)
    )
    with pytest.raises(error, match=message):
        r()


def family_cab(script, rule, coordinates=None, dtype="File", **spec):
    family = FamilySpec(coordinates=coordinates or {}, rules=[MemberRule(**rule)], **spec)
    outputs = {"out": f"ProductFamily[{dtype}]"}
    return sh(script, {"n": ("int", 1)}, outputs, meta={"out": {"family": family}})


@pytest.mark.parametrize("clear", [True, False])
@pytest.mark.parametrize("sandbox", [True, False])
def test_leftovers_are_never_members(clear, sandbox):
    Path("cycle-07.fits").write_text("a stranger's")
    rule = {"path": "cycle-{cycle}.fits", "captures": {"cycle": "int"}}
    cab = family_cab(
        "for n in $(seq $1); do date +%N > cycle-0$n.fits; done", rule, {"cycle": "int"}
    )
    options = {"config": AppConfig(execution={"clear_stale_outputs": clear}), "sandbox": sandbox}
    cab(n=3, **options)
    family = cab(n=2, **options).out
    assert [member.coordinates for member in family.members] == [{"cycle": 1}, {"cycle": 2}]
    assert text("cycle-07.fits") == "a stranger's"


def test_too_few_members_fail_the_step():
    with pytest.raises(ParameterError, match="required in out"):
        family_cab("true", {"path": "x", "required": True})()
    with pytest.raises(ParameterError, match="must have 1 to"):
        family_cab("true", {"path": "x"}, min_members=1)()
    assert family_cab("touch x", {"path": "x", "when": {"n": [2]}})().out.members == ()


def test_a_member_that_is_accepted_as_it_is_stays_in_place_and_is_rewound():
    Path("model").write_text("start\n")
    cab = family_cab("echo more$1 >> model", {"path": "model", "accept_existing": True})
    for n in (1, 2):
        assert cab(n=n, cache=True).out.select() == Path("model")
    assert text("model") == "start more2"


def test_a_bundle_is_a_directory_with_all_that_it_holds():
    script = "mkdir -p gains/G; echo $1 > gains/G/0"
    cab = family_cab(script, {"path": "."}, dtype="DirectoryBundle", root="gains")
    r = recipe().add_step("solve", cab)
    r.add_step(
        "apply", sh('cat "$1/G/0"', {"gains": "Directory"}), gains=r.outputs.solve.out.select()
    )
    assert r(cache=True).sub_results["solve"].out.select() == DirectoryBundle(path="gains")
    assert r(cache=True).cached
    Path("gains/G/0").unlink()
    assert not r(cache=True).cached


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_derived_read_is_an_input(sandbox):
    rule = MemberRule(path="{prefix}-model.fits", required=True)
    read = DerivedRead(member="file", family=FamilySpec(coordinates={}, rules=[rule]))
    cab = sh('cat "$1-model.fits"', {"prefix": "str"}, derived_reads={"model": read})
    with pytest.raises(ParameterError, match=r"a-model\.fits, which doesn't exist"):
        cab(prefix="a")
    for word in ("one", "two"):
        Path("a-model.fits").write_text(word)
        assert cab(prefix="a", cache=True, sandbox=sandbox).stdout == word
    with pytest.raises(ValueError, match="unknown input 'prefix'"):
        sh("true", {"name": "str"}, derived_reads={"model": read})


@pytest.mark.parametrize("ending", ["true", "false"])
def test_files_too_large_to_copy_are_not_lost_to_a_glob(ending, monkeypatch):
    monkeypatch.setattr("shinobi.rerun.guards.SMALL_TOTAL", 0)
    for name in ("a.fits", "b.fits"):
        Path(name).write_text("mine")
    sh(f"echo new > a.fits; {ending}", harvest=["*.fits"])()
    kept = [path.read_text() for path in Path(".shinobi/kept").rglob("*.fits")]
    expected = {"true": ("new\n", ["mine"]), "false": ("mine", [])}[ending]
    assert (Path("a.fits").read_text(), kept, Path("b.fits").read_text()) == (*expected, "mine")
