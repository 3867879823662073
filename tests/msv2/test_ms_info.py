"""`ninja ms info`."""

import json
import os
import shutil

import numpy as np
import pytest
from state_kit import contents, editing, sample, simulated


def info(ninja, path, code=0):
    return json.loads(ninja("ms", "info", path, "--json", code=code))


def test_what_casa_was_told_to_simulate_is_shown(ninja):
    before = contents(sample("casa"))
    found = info(ninja, "casa.ms")
    assert (found["rows"], found["telescopes"], found["problems"]) == (120, ["VLA"], [])
    assert [(each["name"], each["diameter_m"]) for each in found["antennas"]] == [
        (name, 25) for name in "ABCD"
    ]
    fields = [(f["name"], f["ra_deg"], f["dec_deg"], f["rows"]) for f in found["fields"]]
    assert fields[1] == ("target", pytest.approx(67.5), pytest.approx(-40), 60)
    windows = [
        (w["channels"], round(w["first_hz"]), w["correlations"]) for w in found["spectral_windows"]
    ]
    assert windows == [(6, 1.4e9, ["RR", "RL", "LR", "LL"]), (3, 1.6e9, ["RR", "LL"])]
    columns = {each["name"]: (each["shapes"], each["bytes"]) for each in found["columns"]}
    assert columns["DATA"] == ([[6, 4], [3, 2]], 60 * (24 + 6) * 8)
    assert columns["FLAG_CATEGORY"] == ([], 0)
    lines = [line.split() for line in ninja("ms", "info", "casa.ms").splitlines()]
    assert ["DATA", "complex", "6x4,", "3x2", "14.1KiB", "TiledShapeStMan"] in lines
    assert ["1", "target", "67.500000", "-40.000000", "60"] in lines
    assert lines[-1] == ["No", "problems", "found."]
    assert contents("casa.ms") == before


def test_every_problem_is_named_and_the_rest_is_still_shown(ninja):
    with editing(sample("casa")) as main:
        main.putcol("ANTENNA2", np.array([9, 9]), 5, 2)
    with editing("casa.ms/SPECTRAL_WINDOW") as windows:
        windows.putcell("NUM_CHAN", 1, 5)
    shutil.rmtree("casa.ms/FEED")
    found = info(ninja, "casa.ms", code=1)
    problems = "\n".join(found["problems"])
    assert "FEED can't be opened" in problems
    assert "2 rows have ANTENNA2 out of range, such as 9: ANTENNA has 4 rows" in problems
    assert "spectral window 1 has 5 channels, but lists 3" in problems
    assert "DATA is 3x2 in row 30, and its data description 1 needs 5x2" in problems
    assert len(found["fields"]) == 2


@pytest.mark.parametrize("file", ["table.f0", "table.f0i", "table.dat"])
def test_a_copy_that_was_cut_short_is_noticed(ninja, file):
    path = f"{simulated(dumps=200)}/{file}"
    os.truncate(path, os.path.getsize(path) // 2)
    assert "\nProblem: " in ninja.fails("ms", "info", "obs.ms")


def test_what_is_no_measurement_set(ninja):
    assert "obs.ms doesn't exist" in ninja.fails("ms", "info", "obs.ms")
    assert info(ninja, f"{simulated()}/FIELD", code=1)["status"] == "not-a-measurement-set"
