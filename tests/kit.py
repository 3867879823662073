"""Short ways to make real cabs, for the tests and for the recipes that they write."""

import shlex
import time
from pathlib import Path

from pydantic import BaseModel

from shinobi import Cab, Mutability, ParamMeta, Recipe, build_model

__all__ = ["BaseModel", "changes", "model", "recipe", "sh"]


def model(**fields):
    """`x="int"` is required; `x=("int", 3)` has a default."""
    table = {
        n: (f, True, None) if isinstance(f, str) else (f[0], False, f[1]) for n, f in fields.items()
    }
    return build_model("Model", table)


def sh(script, inputs=None, outputs=None, *, name="tool", meta=None, **options):
    """A shell script that gets its inputs as $1, $2 and so on."""
    inputs, meta = inputs or {}, meta or {}
    metas = {field: {"positional": True} for field in inputs}
    for field, said in meta.items():
        metas[field] = metas.get(field, {}) | said
    return Cab(
        name=name,
        command=shlex.join(["sh", "-c", script, name]),
        inputs_model=model(**inputs),
        outputs_model=model(**(outputs or {})),
        field_meta={field: ParamMeta(**said) for field, said in metas.items()},
        **options,
    )


def changes(script, **more):
    """A shell script that changes the path `ms`, which is $1, in place."""
    mutable = {"ms": Mutability.MUTABLE}
    return sh(script, {"ms": "MS", **more}, {"ms": "MS"}, input_mutability=mutable)


def recipe(inputs=None, outputs=None, *, name="r", **options):
    return Recipe(
        name=name,
        inputs_model=model(**(inputs or {})),
        outputs_model=model(**(outputs or {})),
        **options,
    )


def words(path):
    return Path(path).read_text().split()


def make_table(path):
    """Enough of a casacore table to be taken for one."""
    Path(path).mkdir(parents=True)
    Path(path, "table.dat").write_text("")
    return Path(path)


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
