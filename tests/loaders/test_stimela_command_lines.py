"""cult-cargo's cabs against what Stimela 2.1.4 made of the same parameters."""

import json
from functools import cache
from pathlib import Path

import pytest

from published import cult_cargo, make, rehearse
from shinobi.loaders import sanitize_unique

CASES = json.loads((Path(__file__).parents[1] / "data/stimela-command-lines.json").read_text())
cabs_of = cache(cult_cargo)


def fields(model, values):
    """`values`, whose names are scabha's, by their fields. A dynamic name stays as it is."""
    named = {name: sanitize_unique(name, {}) for name in values}
    return {named[n] if named[n] in model.model_fields else n: v for n, v in values.items()}


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_the_command_line_outputs_and_image_are_stimelas(case):
    cab = cabs_of(case["file"])[case["cab"]]
    make(**case["exists"])
    argv, result = rehearse(cab, fields(cab.inputs_model, case["params"]), **case["creates"])
    assert argv == case["argv"]
    outputs = json.loads(json.dumps(dict(result.outputs), default=str))
    given = {name: value for name, value in outputs.items() if value is not None}
    assert given == fields(cab.outputs_model, case["outputs"])
    assert cab.image == case["image"]
