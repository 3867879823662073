"""Steps that keep to their contracts, and steps that don't, on real tables."""

import os
import shutil
from pathlib import Path

import pytest
from strict_kit import (
    CALIBRATES,
    FLAGS,
    access,
    add_column,
    add_subtable,
    bump,
    bytes_of,
    creating,
    doing,
    make_ms,
    make_multi_ms,
    move_subtable,
    np,
    opened,
    program,
    records,
    tables,
    value,
)

import shinobi
from kit import BaseModel, recipe
from reduction import ran, settings
from shinobi import CasaTab, MSv2, Mutability, pystep
from shinobi.exceptions import (
    DatasetAccessError,
    DatasetLifecycleUnavailableError,
    DatasetLifecycleViolationError as Violation,
    ParameterError,
)

HISTORY = access("write", table="HISTORY", allow_row_count_change=True)
OVERSTEPS = [
    ("t.addrows(5)", [FLAGS], "MAIN went from 20 to 25 rows"),
    ("add_column(t, 'X')", [FLAGS], "added the column X"),
    ("add_column(t, 'X')", [access("write", create="Y")], "added the column X"),
    ("t.removecols('SIGMA')", [FLAGS], "no longer valid: it lacks the columns SIGMA"),
    ("t.removecols('EXTRA')", [access("write", create="Y")], "removed the column EXTRA"),
    ("bump(t, 'DATA')", [FLAGS], "wrote the column DATA"),
    (
        "t.renamecol('DATA', 'X'); t.renamecol('EXTRA', 'DATA'); t.renamecol('X', 'EXTRA')",
        [FLAGS],
        "replaced the columns DATA, EXTRA",
    ),
    ("bump(t, 'TIME')", [FLAGS], "wrote one of the columns ANTENNA1"),
    ("add_row(t, 'FIELD')", [FLAGS, HISTORY], "its table FIELD changed"),
    ("add_row(t, 'FIELD')", [access("write", table="FIELD"), FLAGS], "FIELD went from 1 to 2"),
    ("", [HISTORY], "its table MAIN changed"),
    ("shutil.rmtree('obs.ms/FIELD/EPHEM0.tab')", [FLAGS], "its table FIELD changed"),
    ("t.putkeyword('NOTE', 1)", [FLAGS], "keywords NOTE"),
    ("add_subtable(t, 'QUALITY')", [FLAGS], "subtable QUALITY was added"),
    ("t.removekeyword('OWN')", [access("write", allow_schema_change=True)], "OWN was removed"),
    ("t.close(); import shutil; shutil.rmtree('obs.ms')", [FLAGS], "it is gone"),
    ("t.close(); os.truncate('obs.ms/table.dat', 99)", [FLAGS], "no longer valid"),
]


@pytest.fixture
def ms():
    with opened(make_ms()) as table:
        add_column(table, "EXTRA")
        add_subtable(table, "OWN")
    shutil.copytree("obs.ms/OWN", "obs.ms/FIELD/EPHEM0.tab")
    return "obs.ms"


@pytest.mark.parametrize(("code", "accesses", "said"), OVERSTEPS)
def test_a_writer_that_oversteps_is_rolled_back_to_the_same_bytes(code, accesses, said, ms):
    before = bytes_of(ms)
    with pytest.raises(Violation, match=rf"(?s){said}.*obs.ms was rolled back"):
        doing(f"bump(t, 'FLAG'); {code}", *accesses)(ms=ms)
    assert bytes_of(ms) == before
    (mutation,) = records()[0].leaves[0].mutations
    assert (mutation.outcome, mutation.restored_state) == (
        "rolled-back",
        mutation.predecessor_state,
    )


@pytest.mark.parametrize(
    ("code", "accesses"),
    [
        ("bump(t, 'FLAG'); add_row(t, 'HISTORY')", [FLAGS, HISTORY]),
        ("t.addrows(5)", [access("write", write="FLAG", allow_row_count_change=True)]),
        (
            "add_column(t, 'X'); t.removecols('EXTRA')",
            [access("write", create="X", remove="EXTRA")],
        ),
        ("bump(t, 'EXTRA')", [access("write", create="EXTRA")]),
        ("t.putkeyword('NOTE', 1)", [access("write", write="", allow_keyword_change=True)]),
        ("add_subtable(t, 'Q')", [access("write", write="FLAG", allow_subtable_change=["Q"])]),
        ("add_row(t, 'FIELD')", [access("write", allow_present_subtable_rewrite=True)]),
        ("add_row(t, 'HISTORY')", [HISTORY]),
    ],
)
def test_a_writer_may_do_what_it_declares(code, accesses, ms):
    before = bytes_of(ms)
    assert doing(code, *accesses)(ms=ms).success
    assert bytes_of(ms) != before


def test_a_program_is_held_to_its_contract_too(ms):
    before = bytes_of(ms)
    with pytest.raises(Violation, match="25 rows"):
        program("opened(ms).addrows(5)", FLAGS)(ms=ms)
    assert not program("bump(opened(ms)); sys.exit(1)", CALIBRATES)(ms=ms).success
    assert bytes_of(ms) == before


def test_with_no_declaration_a_mutable_one_may_change_any_cell_but_no_shape(ms):
    mutable = {"input_mutability": {"ms": Mutability.MUTABLE}}
    assert program("t = opened(ms); bump(t); add_row(t, 'FIELD')", **mutable)(ms=ms).success
    with pytest.raises(Violation, match="added the column X"):
        program("add_column(opened(ms), 'X')", **mutable)(ms=ms)
    assert value() == 2


def test_a_reader_may_open_the_table_for_writing_and_keep_flag_versions(ms):
    assert doing("t.flush(); os.mkdir('obs.ms.flagversions')")(ms=ms).success
    assert not Path(".shinobi/data/obs.ms/snapshots").exists()


def test_the_wrong_dataset_is_refused_before_any_step_runs(ms):
    shutil.copytree("obs.ms/FIELD", "fields.ms")
    r = recipe().add_step("a", doing("", FLAGS), ms=ms).add_step("b", doing(""), ms="fields.ms")
    with pytest.raises(DatasetAccessError, match=r"'b': ms names fields.ms, .*no MS_VERSION"):
        r()
    assert ran() == ""
    with pytest.raises(DatasetAccessError, match="no MS_VERSION"):
        r(keep_going=True)
    assert ran() == "tool"


def test_the_datasets_of_a_list_are_rolled_back_together(ms):
    @pystep(dataset_accesses=[CALIBRATES])
    def joint(ms: list[MSv2], grow: bool) -> None:
        for path in ms:
            with opened(path) as table:
                bump(table)
                table.addrows(grow and path == ms[1])

    both = [ms, make_ms("b.ms")]
    before = bytes_of(*both)
    with pytest.raises(Violation, match=r"contract on b\.ms: MAIN went"):
        joint(ms=both, grow=True)
    assert bytes_of(*both) == before
    assert joint(ms=both, grow=False).success
    assert [value(each) for each in both] == [2, 2]
    assert [m.element_index for m in records()[-1].leaves[0].mutations] == [0, 1]


@pytest.mark.parametrize("link", [False, True])
def test_a_subtable_elsewhere_is_checked_and_rolled_back(link, ms):
    move_subtable(ms, "FIELD", "fields", link)
    before = bytes_of(ms, "fields")
    with pytest.raises(Violation, match="its table FIELD changed"):
        doing("bump(t); add_row(t, 'FIELD')", CALIBRATES)(ms=ms)
    assert bytes_of(ms, "fields") == before


def test_a_subtable_elsewhere_that_was_once_out_of_reach_is_rolled_back_too(ms):
    move_subtable(ms, "FIELD", "fields")
    step, before = doing("add_row(t, 'FIELD')", FLAGS), bytes_of("fields")
    os.rename("fields", "away")
    with pytest.raises(DatasetAccessError, match="FIELD can't be found"):
        step(ms=ms)
    os.rename("away", "fields")
    with pytest.raises(Violation, match="its table FIELD changed"):
        step(ms=ms)
    assert bytes_of("fields") == before


@pytest.mark.parametrize("place", ["obs.ms/FIELD", "fields"])
def test_a_field_may_name_a_subtable(place, ms):
    if outside := place == "fields":
        move_subtable(ms, "FIELD", place)
    declared = access(
        "write", "field", write="NAME", table="FIELD", root_field="ms" if outside else None
    )

    @pystep(dataset_accesses=[declared])
    def rename(field: CasaTab, ms: MSv2, rows: int) -> None:
        with opened(field) as table:
            table.putcell("NAME", 0, f"rows {rows}")
            table.addrows(rows)

    assert rename(field=place, ms=ms, rows=0).success
    with pytest.raises(Violation, match="FIELD went from 1 to 3"):
        rename(field=place, ms=ms, rows=2)
    with opened(place) as table:
        assert table.getcol("NAME") == ["rows 0"]


@pytest.mark.parametrize("kind", ["reference", "concatenation", "multi-MS"])
def test_a_write_through_a_view_is_checked_in_the_table_that_holds_the_rows(kind, ms):
    if kind == "reference":
        with opened(ms) as table:
            table.selectrows([0, 1]).copy("view.ms").close()
    elif kind == "multi-MS":
        make_multi_ms("view.ms")
    else:
        parts = [str(make_ms(f"{name}.ms")) for name in "ab"]
        with tables.table(parts, concatsubtables=[], readonly=False, ack=False) as multi:
            multi.rename("view.ms")
    every = sorted(Path().glob("*.ms"))
    before = bytes_of(*every)
    with pytest.raises(Violation, match=r"wrote the column DATA of MAIN\[0\]"):
        doing("bump(t)", FLAGS)(ms="view.ms")
    assert bytes_of(*every) == before
    assert doing("bump(t)", CALIBRATES)(ms="view.ms").success
    assert value("view.ms") == 2
    with pytest.raises(Violation, match=r"its table \S*FIELD changed"):
        doing("add_row(t, 'FIELD')", FLAGS)(ms="view.ms")
    with opened("view.ms::FIELD", readonly=True) as fields:
        assert fields.nrows() == 1


def test_a_file_that_the_step_changes_is_rolled_back_with_its_dataset(ms):
    class Notes(BaseModel):
        notes: Path

    @pystep(dataset_accesses=[FLAGS])
    def flag(ms: MSv2, notes: Path) -> Notes:
        notes.write_text("changed")
        with opened(ms) as table:
            table.addrows(1)
        return Notes(notes=notes)

    Path("notes").write_text("as it was")
    with pytest.raises(Violation):
        flag(ms=ms, notes="notes")
    assert Path("notes").read_text() == "as it was"
    (record,) = records()[0].leaves[0].auxiliary_mutations
    assert (record.address.label, record.outcome) == ("notes", "rolled-back")


def test_with_little_room_the_declared_columns_are_saved_or_else_the_step_is_refused():
    make_ms(rows=200_000)
    with opened("obs.ms") as table:
        table.putcol("DATA", np.random.random((200_000, 4, 2)))
    before = bytes_of("obs.ms")
    config = settings(mode="copy", free_share=8e6 / shutil.disk_usage(".").free)
    with pytest.raises(Violation, match="rolled back"):
        doing("bump(t, 'FLAG'); t.putkeyword('X', 1)", FLAGS)(ms="obs.ms", config=config)
    assert bytes_of("obs.ms") == before
    ran()
    with pytest.raises(DatasetLifecycleUnavailableError, match="want of a snapshot"):
        doing("bump(t)", CALIBRATES)(ms="obs.ms", config=config)
    assert ran() == ""
    assert doing("bump(t)", CALIBRATES)(ms="obs.ms", config=settings(mode="off")).success


@pytest.mark.parametrize(
    ("then", "error"),
    [
        ("1 / 0", "division by zero"),
        ("t.removekeyword('FEED')", "not valid: it lacks the subtables FEED"),
        ("", "created without the column MODEL_DATA"),
    ],
)
def test_a_failed_creation_leaves_nothing(then, error):
    with pytest.raises(Exception, match=error):
        creating(then, access("create", create="DATA MODEL_DATA"))(ms="new.ms")
    assert sorted(os.listdir()) == [".shinobi", "ran"]
    assert records()[0].leaves[0].mutations[0].outcome == "absent-restored"


def test_the_directory_for_a_new_dataset_is_made():
    assert creating()(ms="splits/target/new.ms").success
    assert value("splits/target/new.ms") == 1


def simulation(then=""):
    r = recipe().add_step("first", doing("", name="first"), ms="other.ms")
    r.add_step("make", creating(then), ms="new.ms")
    return r.add_step("cal", doing("bump(t)", CALIBRATES, name="cal"), ms="new.ms")


def test_a_target_that_exists_is_replaced_only_with_leave():
    make_ms("other.ms")
    simulation()()
    ran()
    with pytest.raises(DatasetAccessError, match=r"exists already.*--overwrite-step make"):
        simulation()()
    assert (ran(), value("new.ms")) == ("", 2)
    with pytest.raises(Exception, match=r"the earlier new\.ms was put back"):
        shinobi.run(simulation("1 / 0"), overwrite_steps="make")
    assert value("new.ms") == 2
    shinobi.run(simulation("bump(t); bump(t)"), overwrite_steps=["make"])
    assert value("new.ms") == 4
    assert not list(Path(".shinobi").glob("kept/*/*"))
    (overwrite,) = records()[-2].overwrites
    assert (overwrite.existed, overwrite.invalidated) == (True, ("make", "cal"))
    with pytest.raises(ParameterError, match="'cal' creates no strict dataset"):
        shinobi.run(simulation(), overwrite_steps="cal")
    with pytest.raises(ParameterError, match="did you mean 'make'"):
        shinobi.run(simulation(), overwrite_steps="mkae")


def test_with_the_cache_a_step_replaces_its_own_dataset_and_overwriting_runs_it_again():
    make_ms("other.ms")
    runs = [("", {}), ("", {}), ("", {"overwrite_steps": "make"}), ("bump(t)", {})]
    seen = [
        (shinobi.run(simulation(code), cache=True, **more) and ran(), value("new.ms"))
        for code, more in runs
    ]
    assert seen == [("first make cal", 2), ("", 2), ("make cal", 2), ("make cal", 3)]


def test_an_overwritten_dataset_that_was_not_ours_is_kept_and_a_directory_is_never_replaced(ms):
    with pytest.raises(DatasetAccessError, match="exists already"):
        creating()(ms=ms, cache=True)
    shinobi.run(creating("bump(t)"), {"ms": ms}, overwrite_steps="make")
    (kept,) = Path(".shinobi/kept").glob("*/obs.ms")
    assert (value(kept), value(ms)) == (1, 2)
    Path("data").mkdir()
    Path("data/precious").touch()
    with pytest.raises(DatasetAccessError, match="no table, so it is never replaced"):
        shinobi.run(creating(), {"ms": "data"}, overwrite_steps="make")
    with pytest.raises(DatasetAccessError, match=r"part of obs\.ms, so it is never replaced"):
        shinobi.run(creating(), {"ms": "obs.ms/FIELD"}, overwrite_steps="make")


class Made(BaseModel):
    out: MSv2


def splitter(*accesses):
    @pystep(dataset_accesses=list(accesses))
    def split(where: str, fail: bool = False) -> Made:
        make_ms(where)
        assert not fail
        return Made(out=where)

    return split


def test_a_dataset_that_the_step_names_itself_needs_a_reservation():
    with pytest.raises(DatasetAccessError, match="reservation=DIRECTORY"):
        splitter()(where="a.ms")
    split = splitter(access("create", "out", reservation="splits"))
    os.mkdir("splits")
    make_ms("splits/old.ms")
    with pytest.raises(AssertionError):
        split(where="splits/a.ms", fail=True)
    assert os.listdir("splits") == ["old.ms"]
    with pytest.raises(Violation, match="not the dataset declared for its output out"):
        split(where="stray.ms")
    r = recipe().add_step("split", split, where="splits/a.ms")
    r.add_step("cal", doing("bump(t)", CALIBRATES), ms=r.outputs.split.out)()
    assert value("splits/a.ms") == 2


def test_the_record_of_a_step_tells_what_was_seen(ms, workspace):
    step = doing("add_column(t, 'X')", access("write", create="X"))
    step(ms=ms, cache=True)
    step(ms=ms, cache=True)
    first, second = records()
    phases = "planned claimed revalidated executing validated committed"
    assert [event.phase for event in first.events] == phases.split()
    assert shinobi.dataset_attempt_path(workspace, first.attempt_id).is_file()
    assert first.claim.accesses[0].model_dump() == {"path": str(workspace / ms), "writes": True}
    (before,), (after,) = first.pre_observations, first.post_observations
    assert set(after.descriptor.columns) - set(before.descriptor.columns) == {"X"}
    (mutation,) = first.leaves[0].mutations
    assert mutation.predecessor_snapshot.is_file()
    assert mutation.predecessor_signature != mutation.successor_signature
    decisions = [(r.leaves[0].cache.decision, r.leaves[0].outcome) for r in (first, second)]
    assert decisions == [("miss", "committed"), ("hit", "reused")]


def test_history_names_the_columns_that_each_step_changed(ms, ninja):
    r = recipe().add_step(
        "flag", doing("bump(t, 'FLAG')", access("write", write="FLAG DATA")), ms=ms
    )
    code = "add_column(t, 'MODEL'); t.removecols('EXTRA'); add_row(t, 'HISTORY')"
    r.add_step(
        "predict", doing(code, access("write", create="MODEL", remove="EXTRA"), HISTORY), ms=ms
    )
    r.add_step("any", doing("bump(t)", access("write")), ms=ms)()
    flag, predict, last = ninja("history", ms).splitlines()[2:5]
    assert flag.endswith("  FLAG")
    assert predict.endswith("  +MODEL, -EXTRA, HISTORY/")
    assert last.endswith("  DATA")


def test_metadata_that_is_written_again_as_it_was_is_no_change_in_a_large_dataset(ms, monkeypatch):
    # As if the store had used up the gigabyte that it compares by content.
    monkeypatch.setattr("shinobi.store.fingerprints.SMALL_TOTAL", 0)
    again = "p = Path('obs.ms/FIELD/table.info'); p.write_bytes(p.read_bytes())"
    assert doing(f"bump(t, 'FLAG'); {again}", FLAGS)(ms=ms).success
    with pytest.raises(Violation, match="wrote the column DATA"):
        doing("bump(t)", FLAGS)(ms=ms)
