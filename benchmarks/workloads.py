"""The same work for shinobi and for each peer, as contestants."""

import json
import shutil
import tempfile
from pathlib import Path

from harness import HERE, REFERENCE, environment, measure

TARGET = f"{HERE}/recipes.py:target"
CONVERGED = r"converged after (?P<n>\d+) iterations"


def ninja(programs, shape, *options, command="run", **variables):
    """For us or the reference: the command, the files that it needs, and its variables."""
    return [programs / "ninja", command, TARGET, *options], {}, {"BENCHMARK": shape, **variables}


def snakemake(shape):
    rules = f"""
rule all:
    input: expand("{{n}}.txt", n=range({shape.partition(":")[2] or 1}))
rule touch:
    output: "{{n}}.txt"
    shell: "touch {{output}}"
"""
    program = environment("snakemake", "snakemake") / "snakemake"
    return [program, "--cores", "2", "--quiet"], {"Snakefile": rules}, {}


def stimela(shape, lines=""):
    kind, _, size = shape.partition(":")
    cab = {"command": "true", "inputs": {"n": {"dtype": "int"}}, "policies": {"prefix": "--"}}
    count = int(size or 1)
    recipe = {"steps": {f"s{n}": {"cab": "tool", "params": {"n": n}} for n in range(count)}}
    if kind == "scatter":
        step = {"cab": "tool", "params": {"n": "=recipe.n"}}
        recipe = {"for_loop": {"var": "n", "over": [*range(count)], "scatter": 2}}
        recipe["steps"] = {"s": step}
    elif kind == "lines":
        cab = {"command": f"cat {lines}", "outputs": {"n": {"dtype": "int"}}}
        cab["management"] = {"wranglers": {CONVERGED: ["PARSE_OUTPUT:n:int"]}}
        recipe = {"steps": {"s": {"cab": "tool"}}}
    files = {"r.yml": json.dumps({"cabs": {"tool": cab}, "r": recipe})}
    return [stimela_program(), "--boring", "run", "--native", "r.yml"], files, {}


def stimela_program():
    return environment("stimela", "stimela==2.1.4", "cult-cargo==0.2.1") / "stimela"


def ours():
    return environment("shinobi-suite", HERE.parent, refresh=True)


def reference():
    return environment("reference", REFERENCE)


def cold(work, limit=None):
    """A contestant that starts in an empty directory. `warm` runs it again where it last ran."""
    command, files, variables = work
    directory = Path(tempfile.mkdtemp())

    def contestant():
        shutil.rmtree(directory)
        directory.mkdir()
        for name, text in files.items():
            (directory / name).write_text(text)
        return contestant.warm()

    contestant.warm = lambda: measure(command, directory, limit, **variables)
    contestant.directory = directory
    return contestant
