"""Export, then materialise, gives the same Measurement Set; and the MSv4 is a true one."""

import json
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from casacore import tables
from state_kit import (
    add_column,
    assert_same_table,
    contents,
    editing,
    needs,
    needs_msv4,
    reordered,
    sample,
    simulated,
    table,
    unpacked,
    written,
)

from shinobi.dataset_state import DatasetStateStore, StateError
from shinobi.state_codecs import LosslessProfile

pytestmark = needs_msv4


def round_trip(source, **options):
    store, before = DatasetStateStore(), contents(source)
    state = store.export(source, **options)
    assert contents(source) == before
    made = store.materialize(state.state_id, "made.ms")
    assert (made.destination, made.verified) == (Path("made.ms").resolve(), True)
    # It must not depend on where it was made, nor on the original.
    os.rename("made.ms", "back.ms")
    assert_same_table(source, "back.ms")
    return state


def opened(state):
    import xarray

    return xarray.open_datatree(state.msv4, engine="zarr")


def assert_msv4_has_every_row(state, source):
    """Each row is looked up by its time, antennas, field and frequencies."""
    with (
        table(source) as main,
        table(main.getkeyword("ANTENNA")[7:]) as antennas,
        table(main.getkeyword("FIELD")[7:]) as fields,
    ):
        names, expected = antennas.getcol("NAME"), []
        for row in main:
            pair = names[row["ANTENNA1"]], names[row["ANTENNA2"]]
            cells = row["DATA"].tobytes(), row["FLAG"].tobytes(), row["UVW"].tobytes()
            field = fields.getcell("NAME", row["FIELD_ID"])
            expected.append((row["TIME"] - 3506716800, *pair, field, *cells))
    found = []
    for partition in opened(state).load().children.values():
        data, flags, uvw = (partition[name].values for name in ("VISIBILITY", "FLAG", "UVW"))
        for t, b in np.ndindex(data.shape[:2]):
            if np.isnan(uvw[t, b, 0]):
                assert flags[t, b].all() and np.isnan(data[t, b]).all()
                continue
            pair = (str(partition[f"baseline_antenna{n}_name"].values[b]) for n in (1, 2))
            cells = data[t, b].tobytes(), flags[t, b].tobytes(), uvw[t, b].tobytes()
            field = str(partition.field_name.values[t])
            found.append((float(partition.time.values[t]), *pair, field, *cells))
    assert sorted(found) == sorted(expected)


def scrambled():
    """Rows out of order, missing, repeated, and with their antennas the other way round."""
    name = reordered(
        simulated(), [*np.random.default_rng(1).permutation(30)[:19].tolist(), 3, 3, 3]
    )
    with editing(name) as main:
        main.putcol("DATA", main.getcol("DATA") + np.arange(22)[:, None, None])
        first, second = main.getcell("ANTENNA1", 4), main.getcell("ANTENNA2", 4)
        main[4] = {"ANTENNA1": second, "ANTENNA2": first}
    return name


MAKERS = {
    "simulator": simulated,
    "writems": written,
    "simms": lambda: sample("simms"),
    "casa": lambda: sample("casa"),
    "scrambled": scrambled,
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_state_comes_back_equal_and_its_msv4_has_every_row(maker):
    source = MAKERS[maker]()
    options = (
        {"block_rows": 7, "lossless_profile": {"chunk_rows": 5}} if maker == "scrambled" else {}
    )
    state = round_trip(source, **options)
    assert_msv4_has_every_row(state, source)


def test_the_msv4_is_the_one_that_xarray_ms_makes():
    import xarray

    source = sample("casa")
    ours = opened(DatasetStateStore().export(source))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = xarray.open_datatree(source, engine="xarray-ms:msv2", auto_corrs=True).load()
    theirs.close()

    def by_band_and_field(tree):
        parts = tree.children.values()
        return {(float(p.frequency[0]), str(p.field_name.values[0])): p for p in parts}

    assert len(ours.children) == len(theirs.children) == 4
    for key, expected in by_band_and_field(theirs).items():
        found = by_band_and_field(ours)[key]
        renamed = {"CORRECTED_DATA": "VISIBILITY_CORRECTED", "MODEL_DATA": "VISIBILITY_MODEL"}
        wanted = expected.to_dataset().drop_vars("SIGMA_SPECTRUM").rename(renamed)
        xarray.testing.assert_equal(found.to_dataset(), wanted)
        for name in ("time", "frequency", "UVW", "VISIBILITY", "TIME_CENTROID"):
            assert found[name].attrs == wanted[name].attrs
        for name, child in expected.children.items():
            xarray.testing.assert_equal(found[name].to_dataset(False), child.to_dataset(False))
        assert sorted(found.data_groups) == ["base", "corrected", "model"]
        for group in found.data_groups.values():
            assert ours[group["field_and_source"]] is found[group["field_and_source"]]
            assert group["correlated_data"] in found


def test_wsclean_makes_the_same_image():
    needs("wsclean")
    store = DatasetStateStore()
    store.materialize(store.export(simulated(antennas=8, dumps=20)).state_id, "back.ms")
    images = []
    for name in ("obs", "back"):
        options = ["-j", "1", "-size", "128", "128", "-scale", "8asec", "-name", name]
        subprocess.run(["wsclean", *options, f"{name}.ms"], check=True, capture_output=True)
        images.append(Path(f"{name}-image.fits").read_bytes()[-23 * 2880 :])
    assert images[0] == images[1]
    assert np.frombuffer(images[0], ">f4").max() > 0.3


def make_awkward(name):
    with editing(name) as main:
        for kind in ("uchar", "short", "uint", "int64", "dcomplex"):
            add_column(main, f"ONE_{kind}", kind)
            main.putcol(f"ONE_{kind}", np.arange(main.nrows()) + 100)
        add_column(main, "BITS", "uchar", 2)
        main.putcol("BITS", np.full((main.nrows(), 6, 4), 200, "u1"))
        # A word of TaQL, and a name that no array could have.
        add_column(main, "FROM", "double", 0)
        add_column(main, "a b/c$1", "string", 0)
        add_column(main, "NOTE", "string")
        add_column(main, "MODEL_DATA", "complex", 2)
        for row, shape in {
            1: (2, 3),
            2: (2, 3),
            3: (3, 2),
            7: (0, 3),
            8: (5,),
            29: (1, 1, 1),
        }.items():
            main.putcell("FROM", row, np.random.default_rng(row).random(shape))
        main.putcell("a b/c$1", 2, np.array([["", "é"], ['"', "a,\nb"]]))
        main.putcell("a b/c$1", 3, ["007"])
        main.putcell("NOTE", 5, "1e3")
        for row, shape in {0: (6, 4), 1: (6, 4), 4: (3, 4), 6: (6, 4)}.items():
            main.putcell("MODEL_DATA", row, np.full(shape, row + 1j, "c8"))
        odd = np.array([0x7FC00001, 0xFFA00000, 0x80000000, 1, 0x7F800000, 0] * 8, "u4")
        main.putcell("DATA", 9, odd.view("c8").reshape(6, 4))
        main.putkeyword("TYPES", {"f": np.float32(0.1), "u": np.uint32(7), "in": {"z": 1j}})
        main.putcolkeyword("DATA", "GRID", np.eye(2, dtype="f4"))
        main.addreadmeline("Edited by hand.")
        main.flush()
        with main.sort("ANTENNA2", name=f"{name}/SORTED_TABLE") as view:
            main.putkeyword("SORTED_TABLE", view)
    with editing(f"{name}/OBSERVATION") as observation:
        add_column(observation, "SETTINGS", "record")
        observation.putcell("SETTINGS", 0, {"gain": np.arange(3.0)})
    with editing(f"{name}/HISTORY") as history:
        history.addrows(2)
        history[1] = {"MESSAGE": "Jos@@@@", "APP_PARAMS": ["by", "Jos@@@@"]}
    file = Path(name, "HISTORY/table.f0")
    file.write_bytes(file.read_bytes().replace(b"Jos@@@@", b"Jos\xe9 M."))
    with table(f"{name}/STATE") as state:
        state.copy(f"{name}/FIELD/EPHEM0_Mars.tab", deep=True).close()
    Path(name, "table.fits").write_text("Antenna 3 was stowed.\n")


def test_awkward_cells_keywords_and_files_come_back():
    make_awkward(source := simulated())
    state = round_trip(source)
    assert_same_table("obs.ms/FIELD/EPHEM0_Mars.tab", "back.ms/FIELD/EPHEM0_Mars.tab")
    assert Path("back.ms/table.fits").read_text() == "Antenna 3 was stowed.\n"
    with table("back.ms/SORTED_TABLE") as view:
        assert view.partnames() == [os.path.abspath("back.ms")]
    model = opened(state)["partition_000/VISIBILITY_MODEL"].values[:, :, 0, 0].ravel()
    assert model[[0, 1, 6]].tolist() == [1j, 1 + 1j, 6 + 1j]
    assert np.isnan(np.delete(model, [0, 1, 6])).all()
    assert DatasetStateStore().export("back.ms").state_id == state.state_id


def test_tables_that_lie_elsewhere_are_brought_in():
    simulated()
    shutil.move("obs.ms/ANTENNA", "antennas")
    shutil.move("obs.ms/FIELD", "fields")
    os.symlink("../fields", "obs.ms/FIELD")
    with editing("obs.ms") as main, table("antennas") as antennas:
        main.putkeyword("ANTENNA", antennas)
    with table("obs.ms") as main:
        main.query("ANTENNA1 == 1", name="some.ms").close()
    assert_msv4_has_every_row(round_trip("some.ms"), "some.ms")
    for name in ("obs.ms", "antennas", "fields"):
        shutil.rmtree(name)
    with table("back.ms") as main, table("back.ms::FIELD") as fields:
        assert (main.nrows(), fields.getcol("NAME")) == (10, ["target"])


def test_a_multi_ms_comes_back_as_one_table():
    round_trip(written("nms=2"))
    with table("back.ms") as main:
        assert main.partnames() == [main.name()]


def test_a_lossy_storage_manager_is_not_used_again(capfd):
    with editing(simulated()) as main:
        column = tables.makearrcoldesc("SQUEEZED", 0j, shape=[6, 4], options=5, valuetype="complex")
        spec = {"dataBitCount": 4, "weightBitCount": 8, "normalization": "AF"}
        spec |= {
            "distribution": "TruncatedGaussian",
            "distributionTruncation": 2.5,
            "studentTNu": 0.0,
        }
        main.addcols(column, {"TYPE": "DyscoStMan", "NAME": "dysco", "SPEC": spec})
        main.putcol("SQUEEZED", main.getcol("DATA"))
    round_trip("obs.ms")
    assert "SQUEEZED will come back as plain values, without DyscoStMan" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("maker", "why"),
    [
        (
            lambda: written("floatdata=true"),
            "36 rows are in the state, but not in its MSv4: they have no",
        ),
        (
            lambda: without_feeds(simulated()),
            "30 rows are in the state, but not in its MSv4: xarray-ms",
        ),
    ],
)
def test_rows_that_no_msv4_can_hold_are_kept_with_a_warning(maker, why, capfd):
    assert not opened(round_trip(maker())).children
    assert why in capfd.readouterr().err


def test_rows_that_were_never_filled_in_spoil_no_others(capfd):
    with editing(simulated()) as main:
        main.addrows(500)
        main.putcol("PROCESSOR_ID", np.full(500, -1), 30)
    partitions = opened(round_trip("obs.ms")).children.values()
    assert sorted(each.UVW.shape[:2] for each in partitions) == [(1, 1)] * 4 + [(5, 6)]
    assert "496 rows are in the state, but not in its MSv4" in capfd.readouterr().err


def without_feeds(name):
    with editing(f"{name}/FEED") as feeds:
        feeds.removerows(range(feeds.nrows()))
    return name


def test_a_measurement_set_with_no_rows():
    with table(simulated()) as main, main.query("TIME < 0") as none:
        none.copy("empty.ms", deep=True).close()
    round_trip("empty.ms")


def test_what_could_not_come_back_is_refused():
    with editing(simulated()) as main:
        add_column(main, "SETTINGS", "record")
    with pytest.raises(StateError, match="SETTINGS of the main table holds records") as refusal:
        DatasetStateStore().export("obs.ms")
    assert (refusal.value.code, refusal.value.details["column"]) == ("unsupported", "SETTINGS")
    assert DatasetStateStore().list() == []


def test_the_id_is_of_the_content_alone():
    store = DatasetStateStore()
    first = store.export(simulated())
    with table("obs.ms") as main:
        managers = main.getdminfo()
        managers["*1"].update(TYPE="IncrementalStMan", SPEC={})
        main.copy("other.ms", deep=True, valuecopy=True, dminfo=managers, endian="big").close()
    again = store.export("other.ms")
    assert (again.state_id, again.msv4, len(store.list())) == (first.state_id, first.msv4, 1)

    edits = {
        "": lambda t: t.putcell("FLAG", 17, np.eye(6, 4, dtype=bool)),
        "/.": lambda t: t.putcell("FLAG_CATEGORY", 0, np.zeros((0, 6, 4), bool)),
        "/ANTENNA": lambda t: t.putcolkeyword("OFFSET", "NOTE", ""),
        "/FIELD": lambda t: t.putcell("CODE", 0, "T"),
        "/HISTORY": lambda t: t.addrows(1),
    }
    ids = {first.state_id}
    for name, edit in edits.items():
        with editing(f"obs.ms{name}") as edited:
            edit(edited)
        ids.add(store.export("obs.ms").state_id)
    ids.add(store.export(reordered("obs.ms", [1, 0, *range(2, 30)])).state_id)
    assert len(ids) == len(edits) + 2


PROFILES = [
    ({"codec": "gzip", "level": 9, "shuffle": "byte"}, ["shuffle", "gzip"], ["gzip"]),
    ({"codec": "blosc-zstd", "level": 1, "shuffle": "bit"}, ["blosc"], ["blosc"]),
    ({"codec": "packbits-delta-zstd", "level": 5}, ["zstd"], ["packbits", "zstd"]),
]


def test_a_profile_changes_how_a_state_is_stored_and_nothing_else():
    store = DatasetStateStore()
    plain = store.export(simulated())
    for number, (settings, for_data, for_flags) in enumerate(PROFILES):
        profile = LosslessProfile(**settings, chunk_rows=13)
        state = store.export("obs.ms", lossless_profile=profile, block_rows=number + 9)
        assert state.state_id == plain.state_id
        for name, expected in {"VISIBILITY": for_data, "FLAG": for_flags}.items():
            array = json.loads((state.msv4 / "partition_000" / name / ".zarray").read_text())
            assert [c["id"] for c in [*(array["filters"] or ()), array["compressor"]]] == expected
            assert settings["level"] in (
                array["compressor"].get(key) for key in ("level", "clevel")
            )
            assert array["chunks"] == [2, 6, 6, 4]
        made = store.materialize(
            plain.state_id, f"{number}.ms", representation_id=state.representation_id
        )
        assert made.msv4 == state.msv4 != plain.msv4
        assert_same_table("obs.ms", f"{number}.ms")
    assert '"delta"' in (state.msv4 / "partition_000/baseline_id/.zarray").read_text()
    assert store.verify(plain.state_id).msv4 == state.msv4


def test_a_store_of_the_first_format_still_opens():
    """It was made by `ninja state` from the simms sample, and must never be made again."""
    unpacked("store-v1")
    store = DatasetStateStore("store-v1")
    (state,), (derived,) = store.list(), store.list_derived()
    assert (
        store.verify(state.state_id).verified and store.verify_derived(derived.derived_id).verified
    )
    store.materialize(state.state_id, "back.ms")
    assert_same_table(sample("simms"), "back.ms")
    assert_msv4_has_every_row(state, "simms.ms")
    assert store.recover() == []
    assert DatasetStateStore().export("simms.ms").state_id == state.state_id
