"""Cabs whose command is code."""

import os
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from kit import recipe
from published import CULT_CARGO, argv, cab, install, small_ms, write
from reduction import edit
from shinobi.exceptions import ParameterError, UnsupportedFlavourError
from shinobi.plugins import manager
from shinobi.policies import build_argv

AWKWARD = "'\"); import os; os.system('touch hacked') # $HOME {current.x} \\ \n é "
AWKWARD += "### shinobi output never 1"


def code(source, rest="", **options):
    flavour = {"kind": "python-code", **options}
    lines = "".join(f"\n      {line}" for line in source.splitlines())
    return cab(f"flavour: {flavour}\n{rest}", command=f"|{lines}")


def test_without_the_plugin_the_package_is_named():
    c = code("print(1)")
    with pytest.raises(UnsupportedFlavourError):
        build_argv(c, {})
    plugin = manager().unregister(name="flavours")
    try:
        with pytest.raises(UnsupportedFlavourError, match="install the package shinobi-flavours"):
            c()
    finally:
        manager().register(plugin, "flavours")


def test_code_gets_its_parameters_as_data_in_another_process(capfd):
    c = code(
        "import os\nprint('half', end='')\n"
        "echo = [a_b, s__c, out, sorted(args)]\nthe_pid = os.getpid()",
        "inputs: {a-b: str, s: {c: 'List[float] = [1]'}, unset: int}\n"
        "outputs: {echo: List, the-pid: int, out: File = o.txt, never: int}",
        input_dict="args",
    )
    text = AWKWARD * 5000
    result = c(a_b=text)
    assert result.echo == [text, [1.0], "o.txt", ["a-b", "out", "s.c"]]
    assert result.the_pid not in (None, os.getpid())
    assert (result.out, result.never) == (Path("o.txt"), None)
    assert capfd.readouterr().out == "[c] half\n"
    assert not Path("hacked").exists()


def test_the_options_of_code():
    rest = "inputs: {x: int = 2, y: {policies: {pass_missing_as_none: true}}}\noutputs: {r: str}"
    assert code("r = '{current.x}' + repr(y)", rest)().r == "{current.x}None"
    assert code("r = '{current.x}'", rest, subst=True)().r == "2"
    assert code("r = 'a'", rest, output_vars=False)().r is None
    assert "NameError" in code("x", rest, input_vars=False)().failure_report
    around = {"pre_commands": {"a": "r = 'pre'"}, "post_commands": {"b": "print(r)"}}
    assert code("r += '!'", rest, **around)().stdout.endswith("\npre!\n")
    wrapped = code("import os; r = os.environ['V']", rest, interpreter_binary="env V=v python")
    assert wrapped().r == "v"
    assert "too large" in code("r = 'x' * 2**21", rest)().failure_report
    with pytest.raises(ParameterError, match="did you mean 'input_dict'"):
        code("pass", input_dcit="a")()


def test_code_can_define_functions_for_a_pool_of_processes():
    source = (
        "import multiprocessing\ndef f(n): return n * k\nr = multiprocessing.Pool(1).map(f, [2])"
    )
    assert code(source, "inputs: {k: int = 3}\noutputs: {r: List}")().r == [6]


def test_code_is_cached_by_its_source_and_runs_in_a_sandbox():
    rest = "inputs: {f: File}\noutputs: {r: str}"
    options = {"f": write("in.txt", "a"), "cache": True, "sandbox": True}
    results = [code(f"r = open(f).read() * {n}", rest)(**options) for n in (1, 1, 2)]
    assert [(each.r, each.cached) for each in results] == [("a", False), ("a", True), ("aa", False)]


MODULE = """
    import click

    def add(a_b, vis=0):
        return a_b + vis

    @click.command()
    def both(a_b, vis):
        return {"the-sum": a_b + vis, "product": a_b * vis, "other": object()}
"""


def test_a_function_is_called_with_keywords_and_its_result_can_be_wired():
    write("m.py", MODULE)
    rest = "inputs: {a-b: int, c: {dtype: int, nom_de_guerre: vis}}\n"
    rest += "outputs: {the-sum: int, product: int}"
    add = cab(f"flavour: {{kind: python, output: the-sum}}\n{rest}", "m.add")
    both = cab(f"flavour: {{kind: python, output_dict: true}}\n{rest}", "m.both")
    chain = recipe()
    chain.add_step("add", add, a_b=1, c=2).add_step(
        "both", both, a_b=chain.outputs.add.the_sum, c=4
    )
    assert dict(chain().sub_results["both"].outputs) == {"the_sum": 7, "product": 12}
    assert cab(f"flavour: python\n{rest}", "m.add")(a_b=1).the_sum is None
    assert "missing 1 required positional argument" in add().failure_report
    with pytest.raises(ParameterError, match=r"must be module\.function"):
        cab("flavour: python", "os.system('ls')")()


@pytest.mark.parametrize("home", [".", "../lib"])
@pytest.mark.parametrize("changed", ["pkg/__init__.py", "pkg/m.py", "pkg/near.py", "far.py"])
def test_a_changed_module_is_no_hit(home, changed, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "../lib")
    write(f"{home}/pkg/__init__.py", "")
    write(f"{home}/pkg/m.py", "from . import near\ndef f(): pass\n")
    write(f"{home}/pkg/near.py", "def g():\n    import far, pkg.m, absent\n")
    write(f"{home}/far.py", "")
    cabs = [cab("flavour: python", "pkg.m.f"), code("from pkg.m import f")]
    r = recipe().add_step("function", cabs[0]).add_step("code", cabs[1])
    r(cache=True)
    write(f"{home}/unused.py", "")
    assert [each.cached for each in r(cache=True).sub_results.values()] == [True, True]
    edit(f"{home}/{changed}", "x = 1")
    assert [each.cached for each in r(cache=True).sub_results.values()] == [False, False]


def test_an_upgraded_library_or_an_edited_editable_one_is_no_hit(workspace):
    venv.create("env", symlinks=True)
    (site,) = Path("env").glob("lib/python3*/site-packages")
    write(site / "lib/__init__.py", "")
    record = write(site / "lib-1.dist-info/RECORD", "lib/__init__.py,,\nlib/inner.py,old,\n")
    other = write(site / "other-1.dist-info/RECORD", "library/__init__.py,,\n")
    write(site / "mine.pth", f"{workspace}/src\n")
    c = code("import lib, mine", interpreter_binary="env/bin/python")
    mine = write("src/mine.py", "")
    c(cache=True)
    for path, is_hit in ((other, True), (record, False), (mine, False)):
        edit(path, "# changed")
        assert c(cache=True).cached == is_hit


def test_casa_is_started_as_stimela_starts_it():
    line = argv(cab("flavour: casa-task\ninputs: {a.b: int = 1}", "listobs"))
    assert line[:-1] == ["-a", "casa", "--log2term", "--nologger", "--nologfile", "-c"]
    assert line[-1].endswith("listobs(**{'a.b': 1})")


@pytest.mark.parametrize(
    ("text", "success"),
    [
        (AWKWARD, True),
        ("SEVERE\tMeasTable::dUTC(Double) Leap second table is old", True),
        ("SEVERE\tlistobs::: no such table", False),
        ("ABORTING", False),
        ("*** Error *** bad", False),
    ],
)
def test_casas_log_decides_whether_a_task_failed(text, success):
    flavour = "{kind: casa-task, path: python, opts: [], wrapper: ''}"
    result = cab(f"flavour: {flavour}\ninputs: {{end: str}}", "print")(end=text)
    assert (result.success, result.stdout) == (success, text)


def needs(*modules):
    missing = [name for name in modules if not find_spec(name)]
    return pytest.mark.skipif(missing != [], reason=f"no {missing}; .ci/run installs them")


@needs("casacore", "MSUtils")
def test_cult_cargos_python_cabs_change_a_real_ms(ninja, monkeypatch):
    from casacore.tables import table

    install(monkeypatch, CULT_CARGO)
    ms = small_ms()
    ninja("run", "msutils.copycol", "--msname", ms, "--fromcol", "DATA", "--tocol", "COPY")
    ninja("run", "msutils.renamecol", "--msname", ms, "--old-column", "COPY", "--new-column", "NEW")
    with table(ms, ack=False) as columns:
        assert "COPY" not in columns.colnames()
        assert (columns.getcol("NEW") == columns.getcol("DATA")).all()


@needs("astropy")
def test_cult_cargos_python_code_changes_a_real_image(ninja, monkeypatch):
    import numpy as np
    from astropy.io import fits

    install(monkeypatch, CULT_CARGO)
    fits.writeto("a b.fits", np.array([1, np.nan]))
    ninja("run", "imutils.sterilize-nans", "--images", "a b.fits", "--replacement", 7)
    assert fits.getdata("a b.fits").tolist() == [1, 7]
