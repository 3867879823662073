"""Strict datasets in whole recipes: planning, nesting, backends, and runs that are killed."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from strict_kit import (
    CALIBRATES,
    FLAGS,
    HERE,
    access,
    add_column,
    bump,
    bytes_of,
    creating,
    doing,
    make_ms,
    move_subtable,
    opened,
    program,
    records,
    value,
)

import shinobi
from kit import BaseModel, changes, model, recipe, sh
from reduction import ran
from shinobi import Cab, DatasetAccessError, MSv2, pystep, step
from shinobi.backends import Backend, PairedBackend, get_backend
from shinobi.dataset_access import resolve_scope_dataset_accesses
from shinobi.dataset_backends import dataset_backend_capability, plan_dataset_backend
from shinobi.dataset_lifecycle import structural_signature
from shinobi.exceptions import DatasetLifecycleUnavailableError, DatasetLifecycleViolationError
from shinobi.results import BackendRun
from shinobi.steps.dispatch import register_step_backend

IMAGES = doing("", access("read", read="MODEL"), name="image")
PREDICTS = doing("add_column(t, 'MODEL')", access("write", create="MODEL"), name="predict")
DROPS = doing("t.removecols('MODEL')", access("write", remove="MODEL"), name="drop")


@pytest.fixture(autouse=True)
def ms(workspace, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{HERE}{os.pathsep}{HERE.parent}")
    return make_ms()


def chain(*steps, ms="obs.ms"):
    r = recipe()
    for index, each in enumerate(steps):
        r.add_step(f"s{index}", each, ms=ms)
    return r


@pytest.mark.parametrize(
    "before",
    [
        [doing("", FLAGS)],
        [PREDICTS, DROPS],
        [recipe({"ms": "MS"}, name="inner").add_step("flag", doing("", FLAGS), ms="obs.ms")],
    ],
)
def test_a_column_that_nothing_provides_is_refused_before_any_step_runs(before):
    with pytest.raises(DatasetAccessError, match=r"it reads the unknown column 'MODEL' in obs\.ms"):
        chain(*before, IMAGES, PREDICTS)()
    assert ran() == ""


def test_a_column_of_a_dataset_that_is_yet_to_be_made_is_checked_too():
    make = creating("", access("create", create="DATA"))
    with pytest.raises(DatasetAccessError, match="unknown column 'MODEL'"):
        chain(make, IMAGES, ms="new.ms")()
    assert chain(make, PREDICTS, IMAGES, ms="new.ms")().success


@pytest.mark.parametrize(
    "vague", [doing("", access("write", allow_schema_change=True)), changes("echo tool >> ran")]
)
def test_after_a_step_that_may_add_any_column_the_check_waits_for_the_reader(vague):
    with pytest.raises(DatasetAccessError, match="unknown column 'MODEL'"):
        chain(vague, IMAGES)()
    assert ran() == "tool"


def test_a_rerun_is_planned_on_the_version_that_it_starts_from():
    with opened("obs.ms") as table:
        add_column(table, "MODEL")
    adds = doing("add_column(t, 'NEW')", access("write", create="NEW"))
    chain(IMAGES, DROPS, adds)(cache=True)
    assert chain(IMAGES, DROPS, adds)(cache=True, force="s0").success
    ran()
    with pytest.raises(DatasetAccessError, match="unknown column 'NEW'"):
        chain(IMAGES, doing("", access("read", read="NEW")), adds)(cache=True, force="s0")
    assert ran() == ""


def test_the_dry_run_refuses_a_misspelt_column_and_writes_nothing(ninja):
    ninja.recipe("""
        from strict_kit import access, creating
        @pystep(dataset_accesses=[access("read", read="{column}")])
        def image(ms: MSv2, column: str = "DATA") -> None: ...
        make = creating()
    """)
    dry = ["run", "r.py:image", "--ms", "obs.ms", "--dryrun"]
    assert "unknown column 'DATTA' in obs.ms" in (said := ninja.fails(*dry, "--column", "DATTA"))
    assert "did you mean 'DATA'" in said
    assert "would stop: step 'make': it creates" in ninja("run", "r.py:make", *dry[2:])
    assert not Path(".shinobi").exists()
    ninja("run", "r.py:make", *dry[2:4], "--overwrite-step", "make")
    assert records()[0].overwrites[0].existed


class Round(BaseModel):
    ms: MSv2
    done: bool


@pystep(dataset_accesses=[CALIBRATES])
def solve(ms: MSv2, grow_at: int = 0) -> Round:
    with opened(ms) as table:
        bump(table)
        now = abs(table.getcell("DATA", 0).flat[0])
        table.addrows(int(now == grow_at))
    return Round(ms=ms, done=now >= 4)


def survey():
    one = recipe({"ms": "MSv2"}, name="one")
    loop = one.add_loop(
        "loop", solve, max_iter=5, until="done", carry={"ms": "ms"}, ms=one.inputs.ms
    )
    one.add_step("read", doing("", access("read", read="DATA")), ms=loop.outputs.ms)
    both = recipe({"ms": "List[MSv2]"})
    return both.add_step("each", one, scatter=["ms"], ms=both.inputs.ms)


def test_contracts_hold_in_a_loop_in_a_nested_recipe_in_a_scatter():
    both = ["obs.ms", make_ms("b.ms")]
    with pytest.raises(DatasetLifecycleViolationError, match=r"each\[1\]\.loop\.2"):
        survey()(ms=both, overrides={"each[1].loop.*.grow_at": 3})
    assert [value(each) for each in both] == [4, 2]
    assert survey()(ms=both, resume=True, max_workers=2).success
    assert [value(each) for each in both] == [4, 4]


def test_the_dataset_that_a_function_passes_on_is_known_at_planning():
    r = recipe().add_step("solve", solve, ms="obs.ms")
    with pytest.raises(DatasetAccessError, match="unknown column 'MODEL'"):
        r.add_step("image", IMAGES, ms=r.outputs.solve.ms)()
    assert value() == 1


def test_a_function_in_charge_of_a_cab_has_each_call_held_to_the_contract(workspace):
    seen = {}

    @step(program("opened(ms).addrows(1)", FLAGS))
    def driver(ctx):
        seen["tables"] = ctx.workflow_dataset_resources()
        seen["plan"] = ctx.dataset_backend_plan("apptainer")
        with pytest.raises(DatasetLifecycleUnavailableError, match="hasn't claimed"):
            ctx.validate_contained_inputs({"ms": Path("other.ms")})
        return ctx.run()

    before = bytes_of("obs.ms")
    with pytest.raises(DatasetLifecycleViolationError, match="21 rows"):
        driver(ms="obs.ms")
    assert bytes_of("obs.ms") == before
    assert len(seen["tables"]) == 13
    assert [(m.source, m.writable) for m in seen["plan"].mounts] == [(workspace / "obs.ms", True)]


def test_the_plan_orders_steps_that_share_a_table(workspace, monkeypatch):
    make_ms("b.ms")
    shutil.rmtree("b.ms/FIELD")
    move_subtable("obs.ms", "FIELD", "fields")
    os.symlink("../fields", "b.ms/FIELD")
    r = chain(doing(""), doing(""), doing("", FLAGS)).add_step("b", doing(""), ms="b.ms")
    monkeypatch.chdir("..")
    plan = shinobi.plan_recipe_accesses(r, {}, workspace=workspace)
    assert plan.graph.deps == [set(), set(), {0, 1}, {2}]
    assert "write-after-read: obs.ms" in plan.reasons["s2", "s0"]
    assert plan.reasons["b", "s2"] == (f"read-after-write: {workspace}/fields",)
    (own,), (other,) = plan.accesses["s2"], plan.accesses["b"]
    assert (own.writes, own.fallback, other.fallback) == (True, None, "undeclared")
    assert set(own.resources) & set(other.resources) == {workspace / "fields"}


def test_accesses_resolve_against_values(workspace):
    declared = [access("write", read="{column}", write="OUT_{names}"), access("read", "more")]
    inputs = model(ms="MSv2", more="List[MSv2]", column=("str", None), names="List[str]")
    cab = Cab(
        name="c", command="c", inputs_model=inputs, outputs_model=model(), dataset_accesses=declared
    )
    values = {"ms": "obs.ms", "more": ["obs.ms"] * 2, "column": "DATA", "names": ["A", "B"]}

    def resolve(**options):
        return resolve_scope_dataset_accesses(cab, values, workspace=workspace, **options)

    first, *others = resolve()
    assert first.declaration.columns.write == ("OUT_A", "OUT_B")
    assert [each.address.label for each in others] == ["more[0]", "more[1]"]
    assert resolve(unresolved_inputs={"column"})[0].fallback == "unknown-columns"
    with pytest.raises(DatasetAccessError, match="path of ms is not known"):
        resolve(unresolved_inputs={"ms"})
    plan = plan_dataset_backend(
        "podman", [first], workspace=workspace, mutation=True, leaf_accesses=[]
    )
    assert [(mount.target.name, mount.writable) for mount in plan.mounts] == [("obs.ms", False)]


class Nested(BaseModel):
    groups: dict[str, MSv2]


@pytest.mark.parametrize(
    ("inputs", "accesses", "said"),
    [
        (Nested, [], "inside another value"),
        (model(ms="MSv2", column="str"), [access("read", read="{colum}")], "did you mean 'column'"),
        (model(ms="MSv2"), [access("read", root_field="nope")], "unknown root_field 'nope'"),
    ],
)
def test_a_declaration_that_makes_no_sense_is_refused(inputs, accesses, said):
    cab = Cab(
        name="c",
        command="true",
        inputs_model=inputs,
        outputs_model=model(),
        dataset_accesses=accesses,
    )
    given = {"groups": {}, "ms": "obs.ms", "column": "DATA"}
    with pytest.raises(DatasetAccessError, match=said):
        cab(**{name: given[name] for name in inputs.model_fields})


def test_a_copy_has_the_same_structural_signature():
    shutil.copytree("obs.ms", "copy.ms")
    for path in ("obs.ms", "copy.ms", make_ms("longer.ms", rows=21)):
        doing("")(ms=path)
    first, copy, longer = (structural_signature(each.pre_observations[0]) for each in records())
    assert first == copy != longer


class Blocking(Backend):
    name = "blocking"

    def run(self, cab, argv, inputs, *, dataset_plan=None, **options):
        self.plan = dataset_plan
        return BackendRun(0)


def test_capabilities_come_from_what_a_backend_declares():
    register_step_backend("undeclared", backend := Blocking())
    r = chain(doing(""), program("").with_backend("undeclared"))
    with pytest.raises(DatasetLifecycleUnavailableError, match=r"'s1'.*doesn't declare"):
        r()
    assert ran() == ""
    backend.dataset_namespace = "shared-identity"
    assert r().success
    assert backend.plan.capability.namespace_mode == "shared-identity"
    modes = {"native": "local", "venv": "local", "apptainer": "identity-bind", "nope": "unproven"}
    for name, mode in modes.items():
        assert dataset_backend_capability(name, mutation=True).namespace_mode == mode
    far = get_backend("apptainer")
    assert isinstance(far, PairedBackend)
    far.launcher.local = False
    register_step_backend("far", far)
    assert dataset_backend_capability("far", mutation=False).status == "unavailable"


def test_a_docker_context_on_another_machine_is_refused(workspace, monkeypatch):
    Path("docker").write_text('#!/bin/sh\n[ "$1" = context ] && echo ssh://elsewhere\n')
    Path("docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    assert shinobi.dataset_backend_capability("docker", mutation=False).status == "unavailable"


@pytest.mark.parametrize("accesses", [[], [access("read", exclusive=True)]])
def test_a_reader_in_a_container_cannot_write(accesses, engine):
    move_subtable("obs.ms", "FIELD", "fields")
    before = bytes_of("obs.ms", "fields")
    script = 'for f in "$1/table.f0" fields/table.f0; do cat $f > copy && (echo >> $f); done; true'
    reader = sh(script, {"ms": "MSv2"}, image=engine.image, dataset_accesses=accesses)
    assert reader(ms="obs.ms").stderr.count("Read-only file system") == 2
    assert bytes_of("obs.ms", "fields") == before


def test_a_writer_in_a_container_is_rolled_back(engine):
    before = bytes_of("obs.ms")
    script = 'echo >> "$1/FIELD/table.f0"'
    writer = sh(script, {"ms": "MSv2"}, image=engine.image, dataset_accesses=[FLAGS])
    with pytest.raises(DatasetLifecycleViolationError, match="its table FIELD changed"):
        writer(ms="obs.ms")
    assert bytes_of("obs.ms") == before


# No tool can time a kill to these moments, so the run kills itself as it enters or leaves one.
KILLED = """
import os, pkgutil, sys
from test_strict_plans import {target} as target
import shinobi
owner, _, name = {moment!r}.lstrip(">").rpartition(".")
owner = pkgutil.resolve_name(owner)
original = getattr(owner, name)
def die(*args, **options):
    if {moment!r}.startswith(">"):
        original(*args, **options)
    os.kill(os.getpid(), 9)
setattr(owner, name, die)
shinobi.run(target, {inputs}, **{options})
"""
WATCH, STORE = "shinobi_msv2.watch:StepWatch", "shinobi.store.snapshots:Snapshots"
calibrate, make = doing("bump(t); t.flush(); exec(os.getenv('THEN', ''))", CALIBRATES), creating()


def kill(target, moment, then="", options=None):
    script = KILLED.format(
        target=target, moment=moment, inputs={"ms": "obs.ms"}, options=options or {}
    )
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | {"THEN": then})
    assert done.returncode == -9


@pytest.mark.parametrize(
    ("moment", "then"),
    [
        (f">{WATCH}.admit", ""),
        (f">{STORE}._pack", ""),
        (f">{WATCH}.start", ""),
        (f"{WATCH}.check", "os.kill(os.getpid(), 9)"),
        (f">{WATCH}.check", ""),
        (f">{STORE}._restore_file", "t.addrows(3)"),
    ],
)
def test_a_kill_before_the_commit_is_undone_by_the_next_run(moment, then):
    before = bytes_of("obs.ms")
    kill("calibrate", moment, then)
    assert doing("")(ms="obs.ms").success
    assert bytes_of("obs.ms") == before
    assert bool(records()[-1].recovery) == (moment.endswith("check") or bool(then))


@pytest.mark.parametrize("moment", ["shinobi.store.records:Records.add", f"{WATCH}.end"])
def test_a_kill_during_the_commit_does_not_apply_the_step_twice(moment):
    kill("calibrate", moment)
    assert calibrate(ms="obs.ms", resume=True).success
    assert value() == 2


def test_a_kill_during_an_overwrite_is_undone_by_the_next_command(ninja):
    with opened("obs.ms") as table:
        bump(table)
    before = bytes_of("obs.ms")
    kill("make", f"{WATCH}.check", options={"overwrite_steps": "make"})
    assert value() == 1
    ninja("workspace", "reconcile")
    assert bytes_of("obs.ms") == before


class Made(BaseModel):
    out: MSv2


@pystep(dataset_accesses=[access("create", "out", reservation="splits")])
def split(ms: MSv2) -> Made:
    return Made(out=make_ms("splits/new.ms"))


def test_a_kill_leaves_no_new_table_in_a_reservation(ninja):
    os.mkdir("splits")
    make_ms("splits/old.ms")
    kill("split", f"{WATCH}.check")
    ninja("workspace", "reconcile")
    assert [name for name in os.listdir("splits") if name[0] != "."] == ["old.ms"]


def test_a_run_with_no_strict_dataset_loads_nothing_of_this(ninja):
    ninja.recipe("t = changes('true')")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "shinobi",
        "run",
        "r.py:t",
        "--ms",
        "obs.ms",
    ]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = set(re.findall(r"\| +((?:shinobi_msv2\.|casacore|numpy)\w*)$", log, re.MULTILINE))
    assert loaded - {"shinobi_msv2.plugin"} == {"shinobi_msv2.lifecycle"}


def test_casacore_is_asked_only_of_tables_that_have_changed_since_the_last_run():
    script = (
        "from strict_kit import *; from shinobi_msv2 import metadata;"
        " program('', access('read', read='DATA'))(ms='obs.ms'); print(metadata._probe()._process)"
    )

    def run():
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert "Popen" in run().stdout
    assert run().stdout == "None\n"
    with opened("obs.ms") as table:
        table.renamecol("DATA", "FLOAT_DATA")
    assert "unknown column 'DATA'" in run().stderr


def test_the_names_at_the_top_are_those_of_the_plugin():
    for name in ("DatasetClosure", "DatasetLifecycleSnapshot", "plan_recipe_accesses"):
        found = getattr(shinobi, name)
        assert getattr(importlib.import_module(found.__module__), name) is found
        assert found.__module__.startswith("shinobi_msv2.")


def test_a_function_in_a_container_is_held_to_its_contract(engine, ninja):
    ninja.recipe(f"""
        flags = DatasetAccess(field="ms", mode="write", columns=DatasetColumns(write=["FLAG"]))
        @pystep(image={engine.python_image!r}, dataset_accesses=[flags])
        def scribble(ms: MSv2) -> None:
            with open(ms / "FIELD/table.f0", "ab") as file:
                file.write(b"x")
    """)
    before = bytes_of("obs.ms")
    assert "it broke its contract" in ninja.fails("run", "r.py:scribble", "--ms", "obs.ms")
    assert bytes_of("obs.ms") == before


def test_a_cab_in_a_sandbox_creates_its_dataset_again_when_it_is_told_to():
    cab = program("make_ms(ms, rows=int(os.getenv('ROWS')))", access("create"), sandbox=True)

    @step(cab)
    def driver(ctx):
        return ctx.run()

    for rows, more in (("3", {}), ("5", {"overwrite_steps": "driver"})):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ROWS", rows)
            assert shinobi.run(driver, {"ms": "sub/new.ms"}, cache=True, **more).success
        with opened("sub/new.ms", readonly=True) as table:
            assert table.nrows() == int(rows)


def test_a_later_step_may_replace_what_an_earlier_one_created():
    r = recipe().add_step("a", creating(), ms="new.ms")
    r.add_step("cal", doing("bump(t)", CALIBRATES), ms="new.ms")
    r.add_step("b", creating("bump(t); bump(t)"), ms="new.ms", after=["a", "cal"])
    assert r(cache=True).success
    assert r(cache=True, force="cal").success
    assert value("new.ms") == 3


@pytest.mark.parametrize("name", ["a b'[1].ms", "-n.ms", "data/../link.ms"])
def test_an_odd_path_is_just_a_path(name):
    os.mkdir("data")
    os.symlink("obs.ms", name) if "link" in name else os.rename("obs.ms", name)
    with pytest.raises(DatasetLifecycleViolationError, match="rolled back"):
        doing("bump(t)", FLAGS)(ms=name)
    assert value(name) == 1


def test_a_name_that_casacore_cannot_take_is_refused():
    os.rename("obs.ms", name := os.fsdecode(b"\xff.ms"))
    with pytest.raises(DatasetAccessError, match="no usable MSv2"):
        doing("")(ms=name, keep_going=True)
