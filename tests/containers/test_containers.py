"""Mounts, users, environments and leftovers, on the real engines."""

import grp
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from engines import use_engine
from kit import changes, make_table, recipe, sh, wait_until
from reduction import data, observe, text
from shinobi import Resources
from shinobi.backends import Job, Mount, get_backend
from shinobi.config import AppConfig
from shinobi.exceptions import BackendError
from shinobi.resources import delegated_controllers

READ_ONLY = {"writable": False}


def test_an_ms_behind_links_with_subtables_elsewhere_is_mounted_whole(engine, tmp_path):
    make_table(tmp_path / "disk/deep/obs.ms")
    (make_table(tmp_path / "other/ANTENNA") / "rows").write_text("rows\n")
    (tmp_path / "disk/deep/obs.ms/ANTENNA").symlink_to("../../../other/ANTENNA")
    (tmp_path / "data").symlink_to("disk")
    Path("obs.ms").symlink_to(tmp_path / "data/deep/obs.ms")
    script = 'cd -P "$1"; cat ANTENNA/rows; echo more >> ANTENNA/rows; mkdir "$PWD.flagversions"'
    cab = changes(script).model_copy(update={"image": engine.image})
    assert cab(ms="obs.ms").stdout == "rows\n"
    assert cab(ms=tmp_path / "data/deep/obs.ms").stdout == "rows\nmore\n"
    assert (tmp_path / "disk/deep/obs.ms.flagversions").is_dir()


def test_the_table_that_a_selection_refers_to_is_mounted(engine, tmp_path):
    tables = pytest.importorskip(
        "casacore.tables", reason="no python-casacore; scripts/demo installs it"
    )
    (tmp_path / "far").mkdir()
    description = tables.maketabdesc([tables.makescacoldesc("N", 0)])
    with tables.table(f"{tmp_path}/far/whole.ms", description, nrow=4, ack=False) as whole:
        whole.query("N == 0", name="part.ms").close()
    look = sh(f"ls {tmp_path}/far/whole.ms/table.dat", {"ms": "MS"}, image=engine.image)
    assert look(ms="part.ms").success


def test_read_only_inputs_stay_so_and_mounts_nest_and_merge(engine, tmp_path):
    for name in ("far/sky", "far/sub/notes", "far/rw", "cold/a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("old")
    paths = {"a": "far/sky", "b": "far/sub/notes", "c": "far/rw", "d": "far/rw", "e": "cold/a"}
    cab = sh(
        'for p in "$@" "$5.new"; do (echo new > "$p") 2>/dev/null; done; cat "$1"',
        dict.fromkeys(paths, "File"),
        meta={"a": READ_ONLY, "d": READ_ONLY, "e": READ_ONLY},
        image=engine.image,
    )
    assert cab(**{field: tmp_path / name for field, name in paths.items()}).stdout == "old"
    assert [text(tmp_path / name) for name in paths.values()] == ["old", "new", "new", "new", "old"]
    assert os.listdir(tmp_path / "cold") == ["a"]


@pytest.mark.parametrize("sandbox", [False, True])
def test_products_outside_the_workspace_reach_the_host(engine, tmp_path, sandbox):
    meta = {"image": {"implicit": "{prefix}-image.fits"}}
    cab = sh(
        'touch "$1-image.fits" "$2/x" near.log',
        {"prefix": "str", "temp": "str"},
        {"image": "File"},
        meta=meta,
        scratch=["{temp}/*"],
        harvest=["*.log"],
        image=engine.image,
    )
    result = cab(prefix=f"{tmp_path}/out/new/a", temp=f"{tmp_path}/temp", sandbox=sandbox)
    assert result.containerized
    assert all(map(os.path.exists, (result.outputs.image, tmp_path / "temp/x", "near.log")))


def test_a_missing_mount_source_is_never_created(engine, tmp_path):
    config = AppConfig(backend={"containers": {"mounts": [f"{tmp_path}/absent:/data"]}})
    with pytest.raises(BackendError, match="absent is to be mounted, but doesn't exist"):
        sh("true", image=engine.image)(config=config)
    optional = sh("true", {"x": "File"}, meta={"x": {"must_exist": False}}, image=engine.image)
    assert optional(x=tmp_path / "absent/deeper/x").success
    assert not (tmp_path / "absent").exists()


def test_a_line_break_in_a_mount_is_refused_by_name(engine, tmp_path):
    path = tmp_path / "a\nb/x"
    path.parent.mkdir()
    path.touch()
    with pytest.raises(BackendError, match="line break"):
        sh("true", {"x": "File"}, image=engine.image)(x=path)


def test_nothing_of_the_host_leaks_in_but_what_is_configured(engine, tmp_path, monkeypatch):
    for name in ("LD_LIBRARY_PATH", "AWS_SECRET", "https_proxy", "WANTED"):
        monkeypatch.setenv(name, "/of-the-host")
    (tmp_path / ".local").mkdir()
    (tmp_path / "in-home").touch()
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/file").write_text("extra\n")
    containers = {
        "mounts": [f"{tmp_path}/extra:/extra:ro"],
        "env": {"A": "1,2"},
        "pass_env": ["WANTED"],
    }
    script = f"env; cat /extra/file; ls -A {tmp_path};"
    config = AppConfig(backend={"containers": containers})
    lines = sh(script, {"x": "File"}, image=engine.image)(x=tmp_path / "in-home", config=config)
    lines = lines.stdout.splitlines()
    assert [line for line in lines if "of-the-host" in line or "PYTHONPATH" in line] == [
        "WANTED=/of-the-host"
    ]
    assert {"A=1,2", "extra", "in-home"} <= set(lines)
    assert ".local" not in lines


def test_home_and_tmpdir_are_writable_on_the_disk_that_the_user_chooses(
    engine, tmp_path, ninja, monkeypatch
):
    monkeypatch.setenv("SHINOBI_BACKEND__SCRATCH_DIR", str(tmp_path / "big disk"))
    script = 'touch "$HOME/h" "$TMPDIR/t" began; until [ -e go ]; do sleep 0.05; done'
    ninja.recipe(f"t = sh({script!r}, image={engine.image!r})")
    process = ninja.start("run", "r.py:t")
    wait_until(Path("began").exists, 60)
    assert {"h", "t"} <= {path.name for path in (tmp_path / "big disk").glob("*/*/*")}
    Path("go").touch()
    assert process.wait(60) == 0
    assert os.listdir(tmp_path / "big disk") == []


@pytest.mark.parametrize("name", ["docker", "apptainer"])
def test_outputs_belong_to_a_user_who_is_not_root(name, ninja, monkeypatch):
    engine = use_engine(name, monkeypatch)
    image = engine.image if name == "docker" else f"{os.environ['TESTBED_IMAGE_DIR']}/base"
    with tempfile.TemporaryDirectory() as home:
        shutil.chown(home, 65534, 65534)
        monkeypatch.chdir(home)
        for variable in ("HOME", "APPTAINER_CONFIGDIR", "APPTAINER_CACHEDIR", "APPTAINER_TMPDIR"):
            monkeypatch.setenv(variable, home)
        ninja.recipe(
            f"t = sh('id -u; touch made ~/x', image={image!r}, resources=Resources(cpus=1))"
        )
        # It may read this checkout and its Python, wherever they are, and write only its own.
        become = [
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            f"--groups={grp.getgrnam('docker').gr_gid}",
        ]
        become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        assert "[tool] 65534" in ninja("--backend", name, "run", "r.py:t", prefix=become)
        assert os.stat("made").st_uid == 65534
        assert os.listdir(".shinobi/tmp") == []


@pytest.mark.parametrize("how", ["interrupted", "killed", "killed with its watchdog"])
def test_no_container_is_left_behind_or_still_writes(engine, ninja, how, workspace):
    observe()
    script = f'trap "" TERM; touch began # {workspace}\n'
    script += 'for n in $(seq 1000); do echo x >> "$1/data"; sleep 0.05; done'
    ninja.recipe(f"t = changes({script!r}).model_copy(update={{'image': {engine.image!r}}})")
    process = ninja.start("run", "r.py:t", "--ms", "obs.ms")
    wait_until(Path("began").exists, 60)
    if how.endswith("watchdog"):
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        for pid in children:
            if b"shinobi-watchdog" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.killpg(int(pid), signal.SIGKILL)
    process.send_signal(signal.SIGTERM if how == "interrupted" else signal.SIGKILL)
    process.wait(60)
    if how == "killed":
        wait_until(lambda: "stopped" in text(".shinobi/data/obs.ms/heartbeat"), 60)
        assert str(workspace) not in engine.containers()
    if how != "interrupted":
        ninja("workspace", "reconcile")
    time.sleep(0.3)
    assert str(workspace) not in engine.containers()
    if how.endswith("watchdog") and data() != "raw":
        # It wrote on for so long that this can't be told from an edit.
        assert "damaged" in ninja("workspace", "inspect")
    else:
        assert data() == "raw"
    assert os.listdir(".shinobi/tmp") == []


def test_a_container_is_stopped_though_podman_is_still_starting_it(ninja, monkeypatch, tmp_path):
    podman = use_engine("podman", monkeypatch)
    slow = tmp_path / "runc"
    slow.write_text(
        '#!/bin/sh\nPATH=/usr/sbin:$PATH runc "$@" || exit\n[ $1 != start ] || sleep 60'
    )
    slow.chmod(0o755)
    settings = Path(os.environ["CONTAINERS_CONF"]).read_text()
    (tmp_path / "slow.conf").write_text(f'{settings}[engine.runtimes]\nrunc = ["{slow}"]\n')
    monkeypatch.setenv("CONTAINERS_CONF", str(tmp_path / "slow.conf"))
    ninja.recipe(f'r = sh("touch began; sleep 100 # {tmp_path}", image="{podman.image}")')
    process = ninja.start("--backend", "podman", "run", "r.py:r")
    wait_until(Path("began").exists)
    process.terminate()
    assert process.wait(60) == 143
    assert str(tmp_path) not in podman.containers()


def test_a_cab_without_an_image_is_refused_before_anything_runs(engine):
    r = recipe().add_step("a", sh("touch ran", image=engine.image)).add_step("b", sh("true"))
    with pytest.raises(BackendError, match=r"step 'b': it has no image"):
        r()
    assert not Path("ran").exists()
    assert r(config=AppConfig(backend={"images": {"overrides": {"b": engine.image}}})).success


def test_limits_can_be_turned_off(engine):
    hog = sh("awk 'BEGIN { s = 1; for (i = 0; i < 28; i++) s = s s }'", image=engine.image)
    hog = hog.with_resources(Resources(memory="64MiB", cpus=1))
    assert not hog().success
    assert hog(config=AppConfig(execution={"enforce_resources": "never"})).success


def test_the_shell_has_the_steps_mounts_and_command(engine, ninja, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "far/x").write_text("seen\n")
    ninja.recipe(f"""
        r = recipe({{"x": "File"}})
        r.add_step("cat", sh('cat "$1"', {{"x": "File"}}, image={engine.image!r}), x=r.inputs.x)
    """)
    process = ninja.start(
        "shell", "r.py:r", "cat", "--x", tmp_path / "far/x", stdin=subprocess.PIPE
    )
    output = process.communicate('eval "$STEP_COMMAND"; ls /bin/busybox; exit 3\n', timeout=60)[0]
    assert (process.returncode, output.splitlines()[-2:]) == (3, ["seen", "/bin/busybox"])
    assert "did you mean 'cat'" in ninja.fails("shell", "r.py:r", "cta", "--x", ".")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("docker", ["--gpus", '"device=2,3"']),
        ("podman", ["--device=nvidia.com/gpu=2", "--device=nvidia.com/gpu=3", "--userns=keep-id"]),
        ("apptainer", ["--nv"]),
    ],
)
def test_what_cannot_run_here_is_spelt_as_the_engine_documents_it(name, expected, monkeypatch):
    engine = use_engine(name, monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    runtime = get_backend(name).runtime
    job = Job.of(sh("true", image=engine.image, resources=Resources(gpus=2)), ["true"])
    argv = runtime.wrap(job._replace(mounts=[Mount(os.getcwd(), "/x", True)])).argv
    runtime.cleanup(job, None)
    assert set(expected) <= set(argv)
    manual = subprocess.check_output(
        [name, "exec" if name == "apptainer" else "run", "--help"], text=True
    )
    options = {word.partition("=")[0] for word in argv[3:] if word.startswith("--")}
    assert [option for option in options if option not in manual] == []


@pytest.mark.parametrize("group", ["user@7.service/app.slice/x.scope", "session-3.scope"])
def test_delegation_is_read_from_the_users_manager(group, workspace):
    manager = Path("sys/fs/cgroup/user.slice/user-7.slice/user@7.service")
    manager.mkdir(parents=True)
    (manager / "cgroup.controllers").write_text("memory pids\n")
    Path("proc/self").mkdir(parents=True)
    Path("proc/self/cgroup").write_text(f"0::/user.slice/user-7.slice/{group}\n")
    assert delegated_controllers(workspace) == {"memory", "pids"}
    assert delegated_controllers(workspace / "proc") is None
