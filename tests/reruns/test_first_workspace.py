"""What the first release stored opens whole.

It ran `r.py:r` with `--cache --provenance`, and again with `--force cal`, in which it was killed.
Never make the fixture anew: a failure here means that users' workspaces no longer open.
"""

import os
import re
import shutil
import zlib
from pathlib import Path

import pytest

from reduction import data, ran, text

FIRST = Path(__file__).parent.parent / "data/first-workspace"


@pytest.fixture(autouse=True)
def first_workspace(workspace):
    """As if it had been made here, before the machine last started."""

    def localise(line):
        body = line[1].replace(b"<workspace>", bytes(workspace))
        body = body.replace(b"<host>", os.uname().nodename.encode())
        return b"%08x %s" % (zlib.crc32(body), body)

    shutil.copytree(FIRST, workspace, dirs_exist_ok=True)
    for path in filter(Path.is_file, Path("store").rename(".shinobi").rglob("*")):
        path.write_bytes(re.sub(rb"(?m)^[0-9a-f]{8} (\{.*)", localise, path.read_bytes()))
    # Git keeps no times. The tool's is part of each key, and the heartbeat's ends the killed write.
    os.utime("tool", (1_700_000_000, 1_700_000_000))
    os.utime(".shinobi/data/obs.ms/heartbeat")


def test_its_versions_are_listed_and_restored(ninja):
    history = ninja("history", "obs.ms")
    assert re.search(r"d85d59fd.*as found.*5b7b90b9.*flag.*3f99a400.*cal", history, re.DOTALL)
    for version, expected in (("start", "raw"), ("cal", "raw flag cal"), ("flag", "raw flag")):
        ninja("restore", "obs.ms", "--to", version)
        assert data() == expected


def test_its_killed_run_is_recovered(ninja):
    assert "20270104-150224-3b891dc5" in ninja("workspace", "inspect")
    assert "rolled back to before step 'cal'" in ninja("workspace", "reconcile")
    assert data() == "raw flag"
    assert os.listdir(".shinobi/claims") == []


def test_its_steps_are_reused(ninja):
    ninja("run", "r.py:r", "--cache")
    assert (ran(), data(), text("image.txt")) == ("", "raw flag cal", "raw flag")


def test_its_manifest_is_replayed(ninja):
    (manifest,) = Path(".shinobi/runs").iterdir()
    ninja("replay", manifest)
    assert (ran(), data(), text("image.txt")) == ("flag image cal", "raw flag cal", "raw flag")
