"""Changes that are easy to leave out of a cache key."""

import os
from pathlib import Path

import pytest

from kit import BaseModel, recipe, sh
from published import write
from reduction import ran, text
from shinobi import pystep
from shinobi.backends import register
from shinobi.builtin.native import NativeRuntime


def hits(target, times=2, **inputs):
    return [target(cache=True, **inputs).cached for _ in range(times)]


def test_a_long_input_counts_to_its_end():
    @pystep()
    def select(fields: str) -> None:
        pass

    assert hits(select, fields="x" * 500 + "a") == [False, True]
    assert hits(select, fields="x" * 500 + "b") == [False, True]


def test_a_functions_image_counts():
    @register
    class Labelled(NativeRuntime):
        name = "labelled"

        def identify(self, job):
            return text(job.image)

        def is_host(self, job):
            return False

    @pystep(image="latest", backend="labelled")
    def inside() -> None:
        pass

    for digest in ("sha256:1", "sha256:2"):
        write("latest", digest)
        assert hits(inside) == [False, True]


def test_the_tool_of_a_step_that_a_function_calls_counts(workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    cab = sh("true").model_copy(update={"command": "imager"})

    @pystep()
    def caller() -> None:
        cab()

    for version in ("one", "two"):
        write("bin/imager", f"#!/bin/sh\necho {version} >> ran\n").chmod(0o755)
        assert hits(caller) == [False, True]
    assert ran() == "one two"


def test_a_directory_counts_with_the_products_of_earlier_steps_in_it():
    meta = {"out": {"write_path": True}}
    make = sh('echo $2 > "$1"', {"out": "File", "n": "int"}, {"out": "File"}, meta=meta)
    gather = sh('cat "$1"/* >> ran', {"directory": "Directory"})
    Path("images").mkdir()
    for n in (1, 1, 2):
        r = recipe().add_step("make", make, out="images/a", n=n)
        r.add_step("gather", gather, directory="images")(cache=True)
    assert ran() == "1 2"


def test_the_names_in_a_directory_count():
    listing = sh('ls "$1"', {"directory": "Directory"})
    write("d/a", "same")
    assert hits(listing, directory="d") == [False, True]
    Path("d/a").rename("d/b")
    assert listing(directory="d", cache=True).stdout == "b\n"


def with_default(value):
    def helper(gain=value):
        return gain

    return helper


def with_keyword_default(value):
    def helper(*, gain=value):
        return gain

    return helper


def with_closure(value):
    return lambda: value


@pytest.mark.parametrize("make", [with_default, with_keyword_default, with_closure])
def test_what_a_helper_carries_with_it_counts(make):
    def step_with(helper):
        @pystep()
        def solve() -> None:
            helper()

        return solve

    assert [step_with(make(value))(cache=True).cached for value in (1, 1, 2)] == [
        False,
        True,
        False,
    ]


def test_a_module_counts_that_a_functions_import_imports(monkeypatch, workspace):
    monkeypatch.syspath_prepend(workspace)
    write("outer_helper.py", "import inner_helper\n")

    @pystep()
    def lazy(really: bool = False) -> None:
        if really:
            import outer_helper  # noqa: F401

    for gain in (1, 2):
        write("inner_helper.py", f"GAIN = {gain}\n")
        assert hits(lazy) == [False, True]


def test_the_version_of_an_installed_library_counts(ninja, monkeypatch, tmp_path):
    site = tmp_path / "site-packages"
    monkeypatch.setenv("PYTHONPATH", f"{site}:{os.environ['PYTHONPATH']}")
    ninja.recipe("""
        import solver

        @pystep()
        def t() -> None:
            solver.solve()
    """)
    for version in ("1", "1", "2.0"):
        source = f"def solve(): print({version!r}, file=open('ran', 'a'))"
        write(site / "solver.py", f"__version__ = {version!r}\n{source}\n")
        ninja("run", "r.py:t", "--cache")
    assert ran() == "1 2.0"


def test_a_method_that_is_added_to_a_model_counts():
    class Gains(BaseModel):
        n: int = 0

    @pystep()
    def solve() -> Gains:
        return Gains()

    assert hits(solve) == [False, True]
    for method in (lambda self: 1, lambda self: 2):
        Gains.scaled = method
        assert hits(solve) == [False, True]


def test_a_key_is_the_same_in_another_process(ninja, monkeypatch):
    ninja.recipe("""
        from typing import Annotated
        from pydantic import AfterValidator

        class Values(BaseModel):
            fields: set[str] = {"a", "b", "c", "d", "e"}
            name: Annotated[str, AfterValidator(lambda name: name.lower())] | None = None

        t = Cab(name="t", command="echo", inputs_model=Values, outputs_model=Values)
        t.policies.format = "<{0}>"
    """)
    for seed, expected in (("1", "'<a>,<b>,<c>,<d>,<e>'"), ("2", "1 cached")):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert expected in ninja("run", "r.py:t", "--cache")
