"""Damage is found, nothing is overwritten, and what is interrupted is settled."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from state_kit import (
    assert_same_table,
    contents,
    editing,
    flip,
    needs,
    needs_msv4,
    pause,
    simulated,
    stages,
    started,
)

from kit import wait_until
from shinobi.dataset_state import DatasetStateStore, StateError, read_state_attempt

pytestmark = needs_msv4
POLICY = {"arrays": ["VISIBILITY"], "keep_bits": 8, "atol": 0, "rtol": 0.002}


@pytest.fixture
def store():
    return DatasetStateStore()


@pytest.fixture
def state(store):
    return store.export(simulated())


def refused(code, text, call, *arguments, **options):
    with pytest.raises(StateError, match=text) as refusal:
        call(*arguments, **options)
    assert refusal.value.code == code


def paused(*arguments, moment):
    process = started(*arguments, moment=moment, action=pause)
    wait_until(lambda: ") T" in Path(f"/proc/{process.pid}/stat").read_text())
    return process


def resumed(process):
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    return process.exitcode


def test_the_commands(ninja, monkeypatch):
    monkeypatch.setenv("SHINOBI_STATE__DIR", "kept")
    made = json.loads(
        ninja("state", "export", simulated(), "--codec", "gzip", "--json", stderr=None)
    )
    assert "gzip" in Path(made["msv4"], "partition_000/VISIBILITY/.zarray").read_text()
    record = read_state_attempt(made["attempt"])
    assert (record.operation, record.phase, record.finished) == ("export", "committed", True)
    assert record.provenance.state_id == made["state_id"]
    monkeypatch.delenv("SHINOBI_STATE__DIR")
    assert "no states in .shinobi/states" in ninja("state", "list")
    state = ("state", "--store", "kept")
    short, *_, source = ninja(*state, "list").splitlines()[1].split()
    assert source == "obs.ms"
    assert made["state_id"] in ninja(*state, "verify", short)
    ninja(*state, "materialize", short, "new one.ms/")
    assert_same_table("obs.ms", "new one.ms")
    assert "never overwritten" in ninja.fails(*state, "materialize", short, "obs.ms")
    assert json.loads(ninja(*state, "recover", "--json")) == []


def test_without_the_msv4_libraries_the_error_names_the_extra(ninja, state, monkeypatch):
    Path("absent").mkdir()
    Path("absent/zarr.py").write_text("raise ModuleNotFoundError(\"No module named 'zarr'\")")
    monkeypatch.setenv("PYTHONPATH", "absent")
    assert "pip install 'shinobi-msv2[states]'" in ninja.fails("state", "export", "obs.ms")
    assert "obs.ms" in ninja("state", "list")


def test_bad_arguments_are_explained(store, state):
    export, make = store.export, store.materialize
    refused(
        "invalid-source", "nowhere.ms can't be exported: it can't be found", export, "nowhere.ms"
    )
    refused("invalid-source", "no MS_VERSION", export, "obs.ms/FIELD")
    refused("invalid-argument", "block_rows", export, "obs.ms", block_rows=0)
    for profile, text in [
        ({"levl": 2}, "did you mean 'level'"),
        ({"shuffle": "bit"}, "blosc-zstd"),
    ]:
        refused("invalid-argument", text, export, "obs.ms", lossless_profile=profile)
    refused("invalid-argument", "inside obs.ms", DatasetStateStore("obs.ms/s").export, "obs.ms")
    for wrong in ("", "zz", "../exact"):
        refused("not-found", "ninja state list", store.verify, wrong)
    refused("not-found", "no representation", store.verify, state.state_id, "zz")
    refused("invalid-argument", "only fidelity", make, state.state_id, "a.ms", fidelity="physical")
    refused("not-found", "make it first", make, state.state_id, "no/a.ms")
    refused("invalid-argument", "inside the store", make, state.state_id, state.msv4 / "a.ms")


def test_a_flipped_byte_in_any_file_fails_verify(store, state):
    files = [path for path in state.msv4.parent.rglob("*") if path.is_file()]
    assert {"manifest.json", "rows.pack", "shell.tar.gz", "0.0.0.0"} < {each.name for each in files}
    for file in files:
        flip(file)
        with pytest.raises(StateError, match="is damaged") as refusal:
            store.verify(state.state_id)
        assert refusal.value.details == {"path": str(file)}
        flip(file)
    assert store.verify(state.state_id).verified


def test_a_damaged_state_is_not_used_and_can_be_stored_again(store, state):
    chunk = state.msv4 / "partition_000/FLAG/0.0.0.0"
    chunk.rename(chunk.with_name("0.1.0.0"))
    refused("corrupt", "FLAG/0.0.0.0 is missing", store.materialize, state.state_id, "new.ms")
    assert not os.path.exists("new.ms")
    shutil.copy(chunk.with_name("0.1.0.0"), chunk)
    refused("corrupt", "FLAG/0.1.0.0 has been added", store.verify, state.state_id)
    again = store.export("obs.ms")
    assert store.verify(state.state_id).msv4 == again.msv4 != state.msv4


def resealed(state, change):
    """Its manifest is made to agree with `change`, as a faulty writer would have left it."""
    from blake3 import blake3

    folder = state.msv4.parent
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    for name in manifest["files"]:
        data = (folder / name).read_bytes()
        manifest["files"][name] = len(data), blake3(data).hexdigest()
    (folder / "manifest.json").write_bytes(data := json.dumps(manifest).encode())
    folder.rename(folder.with_suffix(f".{blake3(data).hexdigest()}"))


def test_files_that_agree_with_their_manifest_must_still_decode_to_the_state(store, state):
    import zarr

    resealed(state, lambda _: zarr.open_array(state.msv4 / "partition_000/UVW").__setitem__(0, 1))
    refused("corrupt", "doesn't decode to the state", store.verify, state.state_id)
    refused("not-exact", "new.ms was not made", store.materialize, state.state_id, "new.ms")
    assert not os.path.exists("new.ms") and not stages()


def test_a_later_format_is_refused_by_name(store, state):
    resealed(state, lambda manifest: manifest.update(schema_version="shinobi-state/v9", more=1))
    refused("unknown-format", "v9; it needs a newer", store.verify, state.state_id)


def test_nothing_is_overwritten(store, state):
    Path("empty").mkdir()
    Path("file").touch()
    os.symlink("nowhere", "link")
    for name in ("obs.ms", "empty", "file", "link", "."):
        refused("destination-exists", "never overwritten", store.materialize, state.state_id, name)
    process = paused("materialize", state.state_id, "late", moment=4)
    refused("busy", "late is held by", store.materialize, state.state_id, "late")
    Path("late").mkdir()
    assert resumed(process) == 1
    assert os.listdir("late") == os.listdir("empty") == stages() == []


def test_a_store_that_is_read_only_can_be_used(ninja, store, state):
    if os.geteuid() == 0:
        needs("setpriv")
    prefix = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    subprocess.run(["chmod", "-R", "a-w", store.directory], check=True)
    Path("mine").mkdir()
    try:
        command = ("state", "materialize", state.state_id, "mine/new.ms", "--json")
        made = json.loads(ninja(*command, prefix=prefix))
    finally:
        subprocess.run(["chmod", "-R", "u+w", store.directory], check=True)
    assert Path(made["attempt"]).is_relative_to(Path("mine").resolve())
    assert_same_table("obs.ms", "mine/new.ms")


def test_private_data_stays_private(store):
    os.chmod(simulated(), 0o700)
    state = store.export("obs.ms")
    made = store.materialize(state.state_id, "new.ms").destination
    assert [path.stat().st_mode & 0o777 for path in (state.msv4.parent, made)] == [0o700, 0o700]


@pytest.mark.parametrize("method", ["export", "materialize", "derive_precision"])
def test_a_kill_at_any_moment_is_settled(store, state, method):
    arguments = {"export": ["obs.ms"], "materialize": [state.state_id, "new.ms"]}
    result = {"export": ".shinobi/states/exact", "materialize": "new.ms"}
    arguments = arguments.get(method, [state.state_id, POLICY])
    result, outcomes = Path(result.get(method, ".shinobi/states/derived")), []
    before = contents("obs.ms")
    while True:
        shutil.rmtree(result, ignore_errors=True)
        process = started(method, *arguments, moment=len(outcomes) + 1)
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        (settled,) = store.recover_derived() if method == "derive_precision" else store.recover()
        outcomes.append(settled.phase)
        assert settled.finished and store.recover() == []
        assert stages() == [*Path().rglob("*.tmp")] == [*Path().glob(".shinobi/claims/*")] == []
        if settled.phase != "committed":
            assert not contents(result)
        elif method == "materialize":
            assert_same_table("obs.ms", "new.ms")
        elif method == "export":
            store.verify(state.state_id)
        else:
            store.verify_derived(store.list_derived()[0].derived_id)
    assert outcomes == ["interrupted"] * 5 + ["committed"] * 3
    assert contents("obs.ms") == before


def test_sigterm_leaves_nothing(store):
    process = paused("export", simulated(), moment=2)
    process.terminate()
    assert resumed(process) == 143
    (record,) = map(read_state_attempt, Path(".shinobi/states/attempts").iterdir())
    assert (record.phase, record.finished, stages(), store.list()) == ("interrupted", True, [], [])


def test_a_sweep_is_all_or_nothing(store, state):
    started("materialize", state.state_id, "dead.ms", moment=3).join()
    live = paused("materialize", state.state_id, "live.ms", moment=3)
    refused("busy", "live.ms .* is still running", store.recover)
    assert len(stages()) == 2
    assert [each.destination.name for each in store.recover("dead.ms")] == ["dead.ms"]
    assert resumed(live) == 0
    assert_same_table("obs.ms", "live.ms")


def test_recovery_deletes_nothing_on_the_word_of_a_bad_record(store, state):
    started("materialize", state.state_id, "new.ms", moment=3).join()
    (stage,) = stages()
    file = Path(f".shinobi/states/attempts/{stage.name[-32:]}.json")
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"stage": os.path.abspath("obs.ms")}))
    refused("corrupt", "obs.ms is not its stage", store.recover)
    file.write_text(json.dumps(record | {"owner": ["elsewhere", *record["owner"][1:]]}))
    refused("busy", "on elsewhere. may still be running", store.recover)
    assert stage.exists() and os.path.exists("obs.ms/table.dat")


CHANGER = """
target = changes('touch "$1/begun" started; while [ -e started ]; do sleep 0.05; done')
"""


def test_a_dataset_that_a_run_is_changing_or_left_half_written_is_refused(ninja, store, state):
    ninja.recipe(CHANGER)
    run = ninja.start("run", "r.py:target", "--ms", "obs.ms")
    wait_until(lambda: os.path.exists("started"))
    refused("busy", "obs.ms is held by run", store.export, "obs.ms")
    run.kill()
    run.communicate()
    refused("unfinished-write", "ninja workspace reconcile", store.export, "obs.ms")
    assert "a killed run left it half-written" in ninja.fails("ms", "info", "obs.ms")
    ninja("workspace", "reconcile")
    assert store.export("obs.ms").state_id == state.state_id


def test_a_dataset_that_is_marked_as_damaged_is_refused(ninja, store, monkeypatch):
    monkeypatch.setenv("SHINOBI_CACHE__SNAPSHOTS__MODE", "off")
    ninja.recipe("""target = changes('touch "$1/begun"; exit 1')""")
    ninja.fails("run", "r.py:target", "--ms", simulated())
    refused("damaged-source", "marked as damaged", store.export, "obs.ms")


def test_a_run_waits_for_an_export(ninja):
    process = paused("export", simulated(), moment=3)
    ninja.recipe("""target = changes('touch "$1/begun"')""")
    run = ninja.start("run", "r.py:target", "--ms", "obs.ms")
    assert any("waiting: obs.ms is held by" in line for line in run.stdout)
    assert not os.path.exists("obs.ms/begun")
    assert resumed(process) == run.wait() == 0


HOLDER = """
from casacore.tables import table
main = table("obs.ms", readonly=False, ack=False)
main.putcell("SCAN_NUMBER", 0, 9)
input("unflushed\\n")
"""


def test_a_table_that_another_program_has_open_for_writing_is_refused(store):
    simulated()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        holder.stdout.readline()
        refused("busy", "a program has obs.ms open for writing", store.export, "obs.ms")


def test_a_write_during_an_export_is_noticed(store, monkeypatch):
    import zarr

    def edit_first(*arguments, consolidate=zarr.consolidate_metadata, **options):
        with editing("obs.ms/FIELD") as fields:
            fields.putcell("CODE", 0, "T")
        return consolidate(*arguments, **options)

    monkeypatch.setattr(zarr, "consolidate_metadata", edit_first)
    refused("source-changed", "changed while it was being read", store.export, simulated())
    assert store.list() == stages() == []


def test_a_full_disk_leaves_nothing(ninja, workspace, small_workspace):
    source = simulated(workspace / "obs.ms", channels=256, dumps=60)
    state = DatasetStateStore(workspace / "store").export(source)
    with open("filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(".").free - (1 << 20))
    assert "No space left" in ninja.fails("state", "export", source)
    make = ("state", "--store", workspace / "store", "materialize", state.state_id, "new.ms")
    assert "No space left" in ninja.fails(*make)
    assert stages() == [] and not os.path.exists("new.ms")
