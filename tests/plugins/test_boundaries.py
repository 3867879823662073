"""The core knows no backend by name, and plugins use only what the manual lists."""

import ast
import json
import re
import runpy
import tomllib
from importlib import import_module, util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "shinobi-core/src/shinobi"
STANDARD = tomllib.loads((CORE / "standard_plugins.toml").read_text())
PUBLIC = runpy.run_path(ROOT / "docs/references.py")["public_names"]()
PLUGINS = sorted(
    {*ROOT.glob("shinobi-*/src"), ROOT / "examples/bubblewrap"} - {ROOT / "shinobi-core/src"}
)
# Each of these is a value in a format that others define.
NOT_BACKENDS = {
    "containers/references.py": {"docker"},  # the registries' protocol, and Docker Hub
    "ownership.py": {"slurm"},  # the record of a strict step
}


def words_of_code(path):
    """Of its names and strings. Docstrings and help are for people, and may give examples."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
        elif isinstance(node, ast.keyword) and node.arg == "help":
            node.value = ast.Constant("")
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z\d]+|[A-Z\d]+", ast.unparse(tree))}


def test_the_cores_code_names_no_plugins_backend():
    names = {name for offered in STANDARD.values() for name in offered.get("backend", ())}
    names |= {"k8s", "kubectl", "sbatch", "squeue"}
    found = {str(p.relative_to(CORE)): words_of_code(p) & names for p in CORE.rglob("*.py")}
    assert {path: words for path, words in found.items() if words} == NOT_BACKENDS


def test_the_advice_on_what_to_install_is_true(ninja):
    offered = {}
    for plugin in json.loads(ninja("plugins", "--json")):
        adds = plugin["adds"]
        names = {
            "backend": adds.get("backends") or adds.get("sites"),
            "command": adds.get("commands"),
        }
        if plugin["package"] != "shinobi-core" and any(names.values()):
            offered[plugin["package"]] = {kind: sorted(v) for kind, v in names.items() if v}
    assert offered == {
        package: {kind: names for kind, names in kinds.items() if kind != "option"}
        for package, kinds in STANDARD.items()
    }


def is_module(path):
    parent = import_module(path.rpartition(".")[0])
    return hasattr(parent, "__path__") and util.find_spec(path) is not None


def names_from_core(path):
    """Those that it imports, and the attributes that it uses of modules that it imports."""
    nodes, modules = list(ast.walk(ast.parse(path.read_text()))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name.startswith("shinobi."))
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "shinobi":
            for each in node.names:
                if is_module(whole := f"{node.module}.{each.name}"):
                    modules[each.asname or each.name] = whole
                else:
                    yield whole
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            yield f"{modules[node.value.id]}.{node.attr}"


@pytest.mark.parametrize("source", PLUGINS, ids=lambda path: path.relative_to(ROOT).parts[0])
def test_a_plugin_uses_only_the_documented_api(source):
    allowed = {f"{module}.{name}" for module, names in PUBLIC.items() for name in names}
    used = {name for path in source.rglob("*.py") for name in names_from_core(path)}
    assert used
    assert sorted(used - allowed) == [], "use what docs/plugin-api.md lists, or add to it"


@pytest.mark.parametrize("module", sorted(PUBLIC))
def test_the_documented_api_exists(module):
    assert PUBLIC[module]
    assert [name for name in PUBLIC[module] if not hasattr(import_module(module), name)] == []
