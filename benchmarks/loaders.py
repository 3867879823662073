"""Loading and running cult-cargo's cabs, beside Stimela 2. Run: python benchmarks/loaders.py"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from harness import HERE, environment, heading, measure, race, report
from workloads import stimela_program

LIBRARY = "cult-cargo==0.2.1"
WSCLEAN = {"ms": "a.ms", "prefix": "x", "size": "8", "scale": "1asec"}


def main(scratch):
    packages = (HERE.parent / name for name in ("shinobi-core", "shinobi-loaders"))
    ours = environment("shinobi-loaders", *packages, refresh=True)
    subprocess.run([ours / "pip", "install", "--quiet", "--no-deps", LIBRARY], check=True)
    theirs = stimela_program().parent
    root = next(theirs.parent.glob("lib/*/site-packages/cultcargo"))
    # Stimela refuses mosaic-queen, and needs casa/flag.yml before casa/importgmrt.yml.
    files = [*sorted(root.glob("*.yml")), *sorted(root.glob("casa/*.yml"))]
    # It reads them faster through one file than from its command line.
    includes = [str(file) for file in files if file.stem != "mosaic-queen"]
    (scratch / "all.yml").write_text(json.dumps({"_include": includes}))

    (scratch / "a.ms").mkdir()
    for tool in ("wsclean", "taql"):
        (scratch / tool).write_text("#!/bin/sh\ntouch x-dirty.fits x-image.fits\n")
        (scratch / tool).chmod(0o755)
    path = f"{scratch}{os.pathsep}{os.environ['PATH']}"

    def contestant(*command):
        """Both keep their working and home directory, so Stimela's cache of files is warm."""
        measure(command, scratch, PATH=path)
        return lambda: measure(command, scratch, PATH=path)

    ninja, stimela = [ours / "ninja"], [theirs / "stimela", "--boring"]
    options = [word for name, value in WSCLEAN.items() for word in (f"--{name}", value)]
    settings = [f"{name}={value}" for name, value in (WSCLEAN | {"ms": "[a.ms]"}).items()]
    heading("Stimela 2")
    for work, our_words, their_words in [
        ("load every cab", ["cabs", "check", "cultcargo"], ["doc", "--list", "all.yml"]),
        (
            "run `wsclean`, a stand-in that only makes two files",
            ["run", "wsclean", *options],
            ["run", "--native", root / "wsclean.yml", "wsclean", *settings],
        ),
        (
            "run `taql.update`, likewise",
            ["run", "taql.update", "--ms", "a.ms"],
            ["run", "--native", root / "taql.yml", "taql.update", "ms=a.ms"],
        ),
    ]:
        pair = race(contestant(*ninja, *our_words), contestant(*stimela, *their_words), rounds=7)
        report(work, *(timing.seconds for timing in pair), 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
