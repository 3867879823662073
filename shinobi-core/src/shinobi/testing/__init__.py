"""For the tests of plugins and recipes: pytest fixtures, and suites to subclass.

To use the fixtures, put `pytest_plugins = ["shinobi.testing"]` in conftest.py.
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("backends", "fixtures", "lifecycles", "loaders", "strict"))
)

from shinobi.testing.backends import BackendContract  # noqa: E402
from shinobi.testing.fakes import FakeCall, FakeTools, tools  # noqa: E402
from shinobi.testing.fixtures import Ninja, ninja, wait_until, workspace  # noqa: E402
from shinobi.testing.lifecycles import LifecycleContract  # noqa: E402
from shinobi.testing.loaders import LoaderContract  # noqa: E402
from shinobi.testing.strict import StrictContract  # noqa: E402

__all__ = [
    "BackendContract",
    "FakeCall",
    "FakeTools",
    "LifecycleContract",
    "LoaderContract",
    "Ninja",
    "StrictContract",
    "ninja",
    "tools",
    "wait_until",
    "workspace",
]
