"""A toy reduction on real processes, whose data shows every step that was applied to it."""

import shutil
from pathlib import Path

import shinobi
from kit import changes, make_table, recipe, sh
from shinobi.config import AppConfig

# Each tool notes in the workspace that it ran, and fails after writing if it is told to.
END = "echo {0} >> ran; [ ! -e pause-{0} ] || {{ touch paused; sleep 300; }}; [ ! -e fail-{0} ]"


def writer(name):
    return changes(f'echo {name}$2 >> "$1/data"; {END.format(name)}', n="int")


def reader(name, read_only=True):
    meta = {"out": {"write_path": True}, "ms": {"writable": False} if read_only else {}}
    script = f'cat "$1/data" > "$2"; {END.format(name)}'
    return sh(script, {"ms": "MS", "out": "File"}, {"out": "File"}, meta=meta)


def reduction(name="r"):
    r = recipe({"ms": ("MS", "obs.ms"), "flag": ("int", 1), "cal": ("int", 1)}, name=name)
    r.add_step("flag", writer("flag"), ms=r.inputs.ms, n=r.inputs.flag)
    r.add_step("dirty", reader("dirty"), ms=r.outputs.flag.ms, out="dirty.txt")
    r.add_step("cal", writer("cal"), ms=r.outputs.flag.ms, n=r.inputs.cal)
    return r.add_step("image", reader("image"), ms=r.outputs.cal.ms, out="image.txt")


def other_recipe():
    r = recipe({"ms": ("MS", "obs.ms")}, name="other")
    return r.add_step("peel", writer("peel"), ms=r.inputs.ms, n=0)


def observe(path="obs.ms", data="raw"):
    """A new observation at `path`."""
    shutil.rmtree(path, ignore_errors=True)
    (make_table(path) / "data").write_text(f"{data}\n")


def data(path="obs.ms"):
    return text(f"{path}/data")


def text(path):
    return " ".join(Path(path).read_text().split())


def edit(path="obs.ms/data", word="hand"):
    with open(path, "a") as file:
        file.write(f"{word}\n")


def ran():
    """The tools that have run since the last call."""
    names = text("ran") if Path("ran").exists() else ""
    Path("ran").unlink(missing_ok=True)
    return names


def settings(**snapshots):
    return AppConfig(cache={"snapshots": snapshots})


def fail_at(step, target=None, **options):
    """Run until `step` fails."""
    Path(f"fail-{step}").touch()
    try:
        (target or reduction())(**options)
    except shinobi.exceptions.CabRunError as error:
        return str(error)
    finally:
        Path(f"fail-{step}").unlink()
        ran()
    raise AssertionError("the run did not fail")


RECIPE_FILE = "from reduction import *\nr, other = reduction(), other_recipe()\n"
