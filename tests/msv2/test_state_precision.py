"""Rounded copies of a state's MSv4."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from state_kit import contents, editing, flip, needs_msv4, simulated, stages, unpacked

from shinobi.dataset_state import DatasetStateStore, PrecisionPolicy, StateError

pytestmark = needs_msv4
POLICY = {"arrays": ["VISIBILITY"], "keep_bits": 7, "atol": 0, "rtol": 2**-8}


@pytest.fixture
def stored():
    unpacked("store-v1")
    shutil.rmtree("store-v1/derived")
    store = DatasetStateStore("store-v1")
    return store, store.list()[0].state_id


def test_numbers_keep_their_bits_and_the_rest_is_untouched():
    import xarray

    odd = np.array([0x7F800001, 0xFFFFFFFF, 0x7F7FFFFF, 0xFF800000, 0x80000000, 0] * 8, "u4")
    with editing(simulated(channels=128, dumps=20)) as main:
        main.putcellslice("DATA", 0, odd.view("c8").reshape(6, 4), [0, 0], [5, 3])
    store = DatasetStateStore()
    state = store.export("obs.ms", lossless_profile={"chunk_rows": 42})
    before = contents(state.msv4.parent)
    derived = store.derive_precision(state.state_id, PrecisionPolicy(**POLICY))
    assert contents(state.msv4.parent) == before
    assert derived.size < 0.7 * state.size
    exact, rounded = (
        xarray.open_datatree(r.msv4, engine="zarr")["partition_000"] for r in (state, derived)
    )
    old, new = (each.VISIBILITY.values.view("f4").ravel() for each in (exact, rounded))
    assert new[:48].tobytes() == odd.tobytes()
    assert not (new[48:].view("u4") & 0xFFFF).any()
    errors = np.abs(new[48:].astype(float) - old[48:])
    assert 2**-9 < (errors / np.abs(old[48:])).max() <= 2**-8
    assert derived.max_errors == {"partition_000/VISIBILITY": errors.max()}
    xarray.testing.assert_identical(*(each.ds.drop_vars("VISIBILITY") for each in (exact, rounded)))
    with pytest.raises(StateError, match="is approximate"):
        store.materialize(derived.derived_id, "new.ms")


def test_both_tolerances_are_enforced(stored):
    store, state = stored
    largest = store.derive_precision(state, POLICY).max_errors["partition_000/VISIBILITY"]
    store.derive_precision(state, POLICY | {"rtol": 0, "atol": largest})
    for tighter in ({"rtol": 2**-9}, {"rtol": 0, "atol": largest * 0.99}):
        with pytest.raises(StateError, match=r"7 bits need an rtol of 0\.00390625") as refusal:
            store.derive_precision(state, POLICY | tighter)
        assert refusal.value.code == "out-of-tolerance"
    assert (len(store.list_derived()), stages()) == (2, [])


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"arrays": ["VISIBILTY"]}, "did you mean 'VISIBILITY'"),
        ({"arrays": ["partition_000/FLAG"]}, "only floats can be rounded"),
        ({"arrays": []}, "arrays: .* at least 1"),
        ({"keep_bits": 52}, "keep_bits: .* 51"),
        ({"rtol": float("nan")}, "rtol: .* finite"),
        ({"keepbits": 3}, "did you mean 'keep_bits'"),
    ],
)
def test_a_bad_policy_is_explained(stored, change, text):
    with pytest.raises(StateError, match=text):
        stored[0].derive_precision(stored[1], POLICY | change)


def test_a_policy_file_means_the_same_however_it_was_saved(stored):
    store, state = stored
    expected = store.derive_precision(state, POLICY | {"rtol": 0.01}).derived_id
    text = "# Enough for imaging\narrays: VISIBILITY\nkeep_bits: 07\natol: 0\nrtol: 1e-2\n"
    forms = [text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")]
    for data in (*forms, json.dumps(POLICY | {"rtol": "0.01"}, indent="\t").encode()):
        Path("policy.yml").write_bytes(data)
        assert store.derive_precision(state, "policy.yml").derived_id == expected
    assert len(store.list_derived()) == 1
    Path("policy.yml").write_text(text + "rtol: 1\n")
    with pytest.raises(StateError, match=r"policy\.yml:6: the key 'rtol' is given twice"):
        store.derive_precision(state, "policy.yml")


def test_the_commands(ninja, stored):
    state = ("state", "--store", "store-v1")
    Path("policy.yml").write_text("arrays: [UVW]\nkeep_bits: 30\natol: 0\nrtol: 0\n")
    options = ["--policy", "policy.yml", "--rtol", "1e-9", "--json"]
    derived = json.loads(ninja(*state, "derive-precision", stored[1], *options))
    assert 0 < derived["max_errors"]["partition_000/UVW"] < 1e-6
    short, *_, bits, arrays = ninja(*state, "list-derived").splitlines()[1].split()
    assert (bits, arrays) == ("30", "UVW")
    assert "approximate" in ninja(*state, "verify-derived", short)
    flip(Path(derived["msv4"], "partition_000/UVW/0.0.0"))
    assert "UVW/0.0.0 is damaged" in ninja.fails(*state, "verify-derived", short)
    assert "Nothing needs recovery" in ninja(*state, "recover-derived")
