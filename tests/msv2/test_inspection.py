"""Inspection and closures, on real tables and on ones that are broken in each way."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from strict_kit import add_subtable, make_ms, make_multi_ms, move_subtable, opened, tables

from shinobi.dataset_closure import ClosureStatus, DatasetClosure, resolve_dataset_closure
from shinobi.datasets import (
    DatasetDescriptor,
    DatasetKind,
    DatasetType,
    InspectionLimits,
    inspect_casa_table,
    inspect_dataset,
    inspect_measurement_set_v2,
)


def closure(path="obs.ms", **options):
    return resolve_dataset_closure(path, **{"storage_namespace": "."} | options)


def elsewhere(found):
    return {r.members[0]: str(r.namespace_path) for r in found.resources if r.external_to_root}


def test_a_measurement_set_is_described():
    make_ms()
    found = inspect_measurement_set_v2("obs.ms")
    assert (found.valid, found.nrows, len(found.subtables)) == (True, 20, 12)
    assert {"DATA", "UVW"} < set(found.columns)
    assert DatasetDescriptor.model_validate_json(found.model_dump_json()) == found
    assert inspect_casa_table("obs.ms/FIELD").valid
    whole = closure()
    assert whole.valid
    assert [r.members for r in whole.resources[:2]] == [("MAIN",), ("ANTENNA",)]
    assert whole.resources[0].storage_managers == ("StandardStMan", "TiledColumnStMan")
    assert DatasetClosure.model_validate_json(whole.model_dump_json()) == whole


def edit(code, table=""):
    def apply():
        with opened(f"obs.ms/{table}") as t:
            exec(code, {"t": t, "here": os.getcwd()})

    return apply


def become_a_file():
    shutil.rmtree("obs.ms")
    Path("obs.ms").touch()


def loop():
    shutil.rmtree("obs.ms/FEED")
    os.symlink("FEED", "obs.ms/FEED")


INCOMPLETE = "incomplete-measurement-set-v2"
VERSION_3 = "t.removekeyword('MS_VERSION'); t.putkeyword('MS_VERSION', 3.0)"
FAULTS = [
    (lambda: shutil.rmtree("obs.ms"), "missing-path", "missing-resource", "doesn't exist"),
    (become_a_file, "not-a-directory", "invalid-root", "is a file"),
    (lambda: os.unlink("obs.ms/table.dat"), "not-a-casa-table", "invalid-root", "no table.dat"),
    (lambda: os.unlink("obs.ms/table.f0"), "not-a-casa-table", "unreadable-resource", "table.f0"),
    (edit("t.removekeyword('MS_VERSION')"), "not-a-measurement-set", "invalid-root", "MS_VERSION"),
    (edit(VERSION_3), "unsupported", "invalid-root", "is 3.0"),
    (edit("t.removecols('UVW')"), INCOMPLETE, "invalid-root", "lacks the columns UVW"),
    (edit("t.removecols('DATA')"), INCOMPLETE, "invalid-root", "none of the columns DATA"),
    (edit("t.removekeyword('FEED')"), INCOMPLETE, "invalid-root", "lacks the subtables FEED"),
    (edit("t.removecols('CODE')", "FIELD"), INCOMPLETE, "invalid-root", "FIELD lacks the columns"),
    (lambda: shutil.rmtree("obs.ms/FEED"), INCOMPLETE, "dangling-reference", "FEED can't be"),
    (lambda: os.truncate("obs.ms/FEED/table.dat", 9), INCOMPLETE, "unreadable-resource", "FEED"),
    (loop, INCOMPLETE, "cyclic-reference", "FEED"),
    (edit("t.putkeyword('UP', f'Table: {here}/obs.ms')", "FEED"), "valid", "cyclic-reference", ""),
    (lambda: os.mkfifo("obs.ms/pipe"), "valid", "unsupported", ""),
]


@pytest.mark.parametrize(("damage", "status", "closure_status", "said"), FAULTS)
def test_each_fault_has_its_status(damage, status, closure_status, said):
    make_ms()
    damage()
    found = inspect_dataset("obs.ms")
    assert (found.status, closure().status) == (status, closure_status)
    assert said in found.message
    assert closure().resources == ()


def test_limits_refuse_and_never_cut_short():
    make_ms()
    assert inspect_dataset("obs.ms", limits=InspectionLimits(max_columns=5)).status == "unsupported"
    other = DatasetType(DatasetKind.MEASUREMENT_SET_V2, "msv2-structural/v9")
    assert inspect_dataset("obs.ms", other).status == "unsupported"
    assert closure(max_resources=13).valid
    for limit in ({"max_resources": 12}, {"max_entries_per_resource": 5}):
        assert next(iter(limit)) in closure(**limit).unsupported_features[0]


def test_subtables_elsewhere_are_found():
    make_ms()
    move_subtable("obs.ms", "FIELD", "fields")
    move_subtable("obs.ms", "ANTENNA", "antennas", link=True)
    with opened("fields") as field:
        add_subtable(field, "EPHEM0")
    expected = {"ANTENNA": "antennas", "FIELD": "fields", "FIELD/EPHEM0": "fields/EPHEM0"}
    assert elsewhere(closure()) == expected
    assert closure(storage_namespace="obs.ms").status is ClosureStatus.ESCAPED_NAMESPACE


def test_reference_tables_and_multi_ms_include_the_tables_that_hold_their_rows():
    make_ms()
    with opened("obs.ms") as ms:
        ms.selectrows([0, 1]).copy("view.ms").close()
        with ms.sort("TIME") as view:
            view.rename("obs.ms/SORTED_TABLE")
            ms.putkeyword("SORTED_TABLE", view)
    assert closure().valid
    assert elsewhere(closure("view.ms"))["MAIN[0]"] == "obs.ms"
    found = closure(make_multi_ms("multi.ms"))
    assert (len(found.resources), elsewhere(found)) == (15, {})
    assert ("FIELD", "MAIN[0]/FIELD", "MAIN[1]/FIELD") in [r.members for r in found.resources]


WRITER = "import time\nwhile True: open('obs.ms/table.info', 'a').write('\\n'); time.sleep(0.0002)"


def test_a_write_during_resolution_is_noticed():
    make_ms()
    with subprocess.Popen([sys.executable, "-c", WRITER]) as writer:
        try:
            assert any(closure().status == "changed-during-resolution" for _ in range(1000))
        finally:
            writer.kill()


def test_a_table_that_another_process_has_locked_is_not_waited_for():
    with tables.table(str(make_ms()), readonly=False, lockoptions="permanent", ack=False):
        assert inspect_dataset("obs.ms").valid


def test_corrupt_tables_give_a_status_and_do_no_harm():
    good, chance = (make_ms() / "table.dat").read_bytes(), random.Random(1)
    statuses = set()
    for _ in range(12):
        at = chance.randrange(len(good))
        Path("obs.ms/table.dat").write_bytes(good[:at] + chance.randbytes(40) + good[at + 40 :])
        statuses.add(inspect_dataset("obs.ms").status)
    assert "not-a-casa-table" in statuses
    Path("obs.ms/table.dat").write_bytes(good)
    assert inspect_dataset("obs.ms").valid


@pytest.mark.parametrize(
    ("casacore", "said"),
    [
        ("raise ImportError('gone')", "inspector-unavailable"),
        ("import os\ndef table(*a, **k): os.abort()", "not-a-casa-table it can't be opened as a"),
    ],
)
def test_a_casacore_that_is_missing_or_crashes_is_reported(casacore, said, monkeypatch):
    make_ms()
    os.makedirs("fake/casacore")
    Path("fake/casacore/__init__.py").touch()
    Path("fake/casacore/tables.py").write_text(casacore)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("fake"))
    code = (
        "import shinobi.datasets as d; f = d.inspect_dataset('obs.ms'); print(f.status, f.message)"
    )
    assert said in subprocess.check_output([sys.executable, "-c", code], text=True)
