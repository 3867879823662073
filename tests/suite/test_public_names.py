"""What is promised to importers: each public name at its path, and each package's needs."""

import ast
import re
import sys
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import shinobi

ROOT = Path(__file__).parents[2]
NAMES = (ROOT / "tests/data/public-names.txt").read_text().split()


def test_none_has_left_the_list():
    assert len(set(NAMES)) == 182


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


@pytest.mark.parametrize("path", NAMES)
def test_a_public_name_is_at_its_path(path):
    found, name = find(path), path.rpartition(".")[2]
    assert found is not None
    # Under two paths it is one object.
    assert found is getattr(shinobi, name, found)


def distribution(text):
    return re.match(r"[\w.-]+", text)[0].lower().replace("_", "-")


def imports(source):
    """The top-level modules that the code imports, other than for type checkers."""
    nodes = [ast.parse(path.read_text()) for path in source.rglob("*.py")]
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            yield from (name.partition(".")[0] for name in names)
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        nodes += node.orelse if is_for_types else ast.iter_child_nodes(node)


@pytest.mark.parametrize("package", sorted(path.parent.name for path in ROOT.glob("shinobi-*/src")))
def test_a_package_depends_on_just_what_it_imports(package):
    project = tomllib.loads((ROOT / package / "pyproject.toml").read_text())["project"]
    required = set(map(distribution, project["dependencies"]))
    extras = project.get("optional-dependencies", {}).values()
    optional = {distribution(each) for extra in extras for each in extra}
    # pydantic chooses the version of its own core.
    homes = packages_distributions() | {"shinobi": ["shinobi-core"], "pydantic_core": ["pydantic"]}
    own = {path.name for path in (ROOT / package / "src").iterdir()}
    modules = set(imports(ROOT / package / "src")) - sys.stdlib_module_names - own
    imported = {distribution(homes.get(module, [module])[0]) for module in modules}
    assert imported - optional == required - optional
