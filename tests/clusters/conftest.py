import pytest

from reduction import RECIPE_FILE, observe


@pytest.fixture
def toy(slurm, ninja):
    """A small reduction, ready to be submitted."""
    observe()
    ninja.recipe(RECIPE_FILE)
