"""Tab, pressed in real shells on a pseudo-terminal."""

import os
import pty
import select
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from published import install

RECIPE = """
    from typing import Literal

    @pystep()
    def image(weighting: Literal["briggs", "natural"], mask: Path) -> None: ...

    selfcal = recipe().add_step("flag", sh("true"))
    print("noise")
"""
SHELLS = {
    "bash": (["--norc"], 'eval "$(ninja completion bash)"; keep() { printf "%s|" "$@" >line; }'),
    "zsh": (
        ["-f"],
        'autoload compinit; compinit -u -D; eval "$(ninja completion zsh)";'
        ' keep() { printf "%s|" "$@" >line; }',
    ),
    "fish": (
        ["--no-config"],
        'ninja completion fish | source; function keep; printf "%s|" $argv >line; end',
    ),
}
TYPED = {
    "ninja pa\t": "ninja|params|",
    "ninja run su\tr\tse\t--dry-\t": "ninja|run|sub dir/r.py:selfcal|--dry-run|",
    "shinobi run -j 2 r.py:i\t--we\tn\t--mask ma\t": (
        "shinobi|run|-j|2|r.py:image|--weighting|natural|--mask|mask.fits|"
    ),
    "ninja graph r.py:selfcal --format=m\t": "ninja|graph|r.py:selfcal|--format=mermaid|",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab(ninja, shell):
    if not shutil.which(shell):
        pytest.skip(f"no {shell}")
    Path("sub dir").mkdir()
    Path("mask.fits").touch()
    ninja.recipe(RECIPE)
    ninja.recipe(RECIPE, "sub dir/r.py")
    options, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = ["setsid", "--ctty", shell, *options, "-i"]
    process = subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams)

    def enter(keys):
        """The words of the line, which is given to `keep` and not run."""
        os.write(ours, f"{keys}\r".encode())
        line, screen, deadline = Path("line"), b"", time.monotonic() + 60
        while not (line.exists() and line.read_text()):
            assert time.monotonic() < deadline, screen
            screen += os.read(ours, 1 << 16) if select.select([ours], [], [], 0.02)[0] else b""
        words = line.read_text()
        line.unlink()
        return words

    try:
        enter(f"{setup}; bindkey -e; keep ready" if shell == "zsh" else f"{setup}; keep ready")
        assert {keys: enter(f"{keys}\x01keep ") for keys in TYPED} == TYPED
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def offered(ninja, line):
    output = ninja("completion", "bash", "--line", line, stderr=subprocess.DEVNULL)
    return [row.partition("\t")[0] for row in output.splitlines()]


def test_steps_backends_and_a_recipe_that_is_broken(ninja):
    ninja.recipe(RECIPE)
    assert offered(ninja, "ninja run r.py:selfcal --until ") == ["flag"]
    assert offered(ninja, "ninja shell r.py:selfcal ") == ["flag"]
    assert offered(ninja, "ninja --backend nat") == ["native"]
    assert offered(ninja, "ninja config s") == ["show"]
    ninja.recipe("Path('imported').touch(); raise SystemExit(3)", "bad.py")
    assert offered(ninja, "ninja run b") == ["bad.py:"]
    assert not Path("imported").exists()
    assert offered(ninja, "ninja run bad.py:") == []
    assert Path("imported").exists()


def test_cabs_of_a_library_and_their_options(ninja, monkeypatch):
    install(monkeypatch, "cult-cargo-0.2.1")
    assert "wsclean" in offered(ninja, "ninja run wsc")
    assert offered(ninja, "ninja run wsclean --auto-thr") == ["--auto-threshold"]
