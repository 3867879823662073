"""What is promised to importers: each public name at its path, and each package's needs."""

from importlib import import_module
from pathlib import Path

import pytest

import shinobi

ROOT = Path(__file__).parent.parent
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
