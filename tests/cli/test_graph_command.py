import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

NESTED = """
    body = recipe({"ms": "MS"}, {"done": "bool"})
    body.add_step("solve", changes("true"), ms=body.inputs.ms)
    judge = sh("true", {"ms": "MS"}, {"done": ("bool", False)})
    body.add_step("judge", judge, ms=body.outputs.solve.ms)
    body.set_output("done", body.outputs.judge.done)
    r = recipe({"ms": "MS", "bands": "List[int]"})
    r.add_step("flag", changes("true"), ms=r.inputs.ms)
    r.add_loop("cal", body, max_iter=3, until="done", carry={}, ms=r.inputs.ms)
    r.add_step("image", sh("true", {"band": "int"}), band=r.inputs.bands, scatter=["band"],
               after=["cal"])
    r.add_step("apart", sh("true"))
    print("noise")
"""


def graphviz(text, form):
    if not shutil.which("dot"):
        pytest.skip("no dot; install graphviz")
    return subprocess.check_output(["dot", f"-T{form}"], input=text, text=True)


def drawn(ninja, *arguments):
    """The frames and arrows, as Graphviz understands them."""
    graph = json.loads(graphviz(ninja("graph", *arguments, stderr=None), "json"))
    names = [each["label"].split("\\n")[0] for each in graph["objects"]]
    frames = {o["label"]: [names[n] for n in o["nodes"]] for o in graph["objects"] if "nodes" in o}
    arrows = [(names[e["tail"]], names[e["head"]], e.get("style")) for e in graph["edges"]]
    return frames, arrows


def test_loops_and_scatters_are_folded_and_a_shared_path_is_an_arrow(ninja):
    ninja.recipe(NESTED)
    frames, arrows = drawn(ninja, "r.py:r")
    assert frames == {"cal: up to 3 rounds": ["solve", "judge"], "image: for each band": ["image"]}
    assert set(arrows) == {
        ("flag", "solve", None),
        ("solve", "judge", None),
        ("judge", "solve", "dashed"),
        ("judge", "image", None),
    }


def test_unfolded_with_inputs(ninja):
    ninja.recipe(NESTED)
    frames, arrows = drawn(ninja, "r.py:r", "--unfold", "--bands", "[4,5]")
    assert frames["image: for each band (2)"] == ["image[0]", "image[1]"]
    assert frames["cal: round 3"] == ["solve", "judge"]
    assert len(arrows) == 8


def test_names_stay_text(ninja):
    name = 'a"]; b --> <i>&amp;\\N{x}`'
    ninja.recipe(
        f"r = recipe().add_step({name!r}, sh('true')).add_step('end', sh('true'), after={name!r})"
    )
    svg = ElementTree.fromstring(graphviz(ninja("graph", "r.py:r"), "svg"))
    assert name in [each.text for each in svg.iter("{http://www.w3.org/2000/svg}text")]
    assert ninja("graph", "r.py:r", "--format", "mermaid").splitlines() == [
        "flowchart TD",
        '  n0["a#34;#93;#59; b #45;#45;#62; #60;i#62;#38;amp#59;#92;N#123;x#125;#96;<br>tool"]',
        '  n1["end<br>tool"]',
        "  n0 --> n1",
    ]
