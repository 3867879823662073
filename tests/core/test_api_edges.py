"""Corners of the public API that no other test reaches."""

from pathlib import Path

import pytest

from kit import model, recipe, sh
from shinobi import (
    AxisSpec,
    DerivedRead,
    FamilySpec,
    MemberRule,
    OutputRef,
    ProductFamily,
    Scope,
    build_model,
)
from shinobi.resources import parse_size
from shinobi.steps.schema import declared_output_dirs, declared_output_paths
from shinobi.wranglers import apply_wranglers

COUNTED = MemberRule(path="im{band}", axes={"band": AxisSpec(count_input="n")})
CAPTURED = MemberRule(path="im{band}", captures={"band": "int"})
ONE = {"coordinates": {"band": 1}, "value": "a"}


def family(*rules, **options):
    return FamilySpec(coordinates={"band": "int"}, rules=rules, **options)


def imager(script, spec, member="File"):
    outputs, meta = {"images": f"ProductFamily[{member}]"}, {"images": {"family": spec}}
    return sh(script, {"n": ("int", 2)}, outputs, meta=meta)


def members(result):
    return [(str(member.value), member.coordinates) for member in result.images.members]


@pytest.mark.parametrize("sandbox", [False, True])
@pytest.mark.parametrize("rule", [COUNTED, CAPTURED])
def test_a_familys_directory_is_made_for_it(rule, sandbox):
    cab = imager("touch a/b/im1", family(rule, root="a/b"))
    assert members(cab(sandbox=sandbox)) == [("a/b/im1", {"band": 1})]


def test_declared_paths_have_a_familys_members_and_stay_relative(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/im7").touch()
    for rule, expected in ((COUNTED, ["d/im0", "d/im1"]), (CAPTURED, ["d/im7"])):
        cab, source = imager("", family(rule, root="d")), "output 'images'"
        found = declared_output_paths(cab, {"n": 2}, workspace=tmp_path)
        assert found == [(Path(path), source) for path in expected]
        assert declared_output_dirs(cab, {"n": 2}, workspace=tmp_path) == [(Path("d"), source)]


def test_members_come_in_numeric_order_and_may_lack_a_coordinate():
    result = imager("touch im10 im2 all", family(CAPTURED, MemberRule(path="all")))()
    assert members(result) == [("im2", {"band": 2}), ("im10", {"band": 10}), ("all", {})]


def test_a_file_is_no_bundle():
    result = imager("touch im0; mkdir im1", family(COUNTED), "DirectoryBundle")()
    assert members(result) == [("im1", {"band": 1})]


def test_a_skipped_round_is_named_after_its_step():
    body = sh("touch done", outputs={"done": ("File", "done")})
    r = recipe()
    r.add_loop("loop", body, max_iter=2, until="done", carry={})
    skipped = r().sub_results["loop.2"]
    assert (skipped.skipped, skipped.name) == (True, "loop.2")


def test_dtypes_have_long_names_too():
    made = model(a="string", b="integer", c="boolean", d="double", e="dir")
    assert [f.annotation for f in made.model_fields.values()] == [str, int, bool, float, Path]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: parse_size(True), "not True"),
        (lambda: apply_wranglers({"(?P<n>.)": ["PARSE_OUTPUT:n:int"]}, ["x"]), "wrong type"),
        (lambda: build_model("M", {"a": ("int", True, 1)}, string_patterns={"a": "x"}), "not int"),
        (lambda: build_model("M", {"a": ("str", True, "")}, string_patterns={"a": "("}), "M.a: "),
        (lambda: OutputRef(step="a", field="b").select(x=1).select(y=2), "one member already"),
        (lambda: ProductFamily[Path](members=[ONE]), "resolved=True"),
        (lambda: ProductFamily[Path](resolved=True, members=[ONE, ONE]), "same coordinates"),
        (lambda: ProductFamily[Path](resolved=True, members=[ONE]).select(band=True), "int or str"),
        (lambda: family(MemberRule(path="a", coordinates={"bnad": 1})), "may give each"),
        (
            lambda: Scope(
                name="s",
                inputs_model=model(),
                outputs_model=model(),
                derived_reads={"d": DerivedRead(member="file", family=family(CAPTURED))},
            ),
            "only a Cab",
        ),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
