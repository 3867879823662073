"""A `SecretStr` reaches a function, and no command line, log or file that others can read."""

from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from kit import model
from shinobi import Cab, Policies
from shinobi.exceptions import ParameterError

RECIPE = """
    from pydantic import SecretStr

    @pystep()
    def fetch(login: SecretStr = SecretStr("")) -> None:
        print("length", len(login.get_secret_value()))

    r = recipe().add_step("fetch", fetch)
"""


@pytest.mark.parametrize("policies", [Policies(), Policies(format="user:{0}")])
def test_a_cab_refuses_a_secret_and_does_not_pass_its_mask(policies):
    class Login(BaseModel):
        login: SecretStr

    models = {"inputs_model": Login, "outputs_model": model()}
    with pytest.raises(ParameterError, match="secret"):
        Cab(name="get", command="echo", policies=policies, **models)(login="hunter2")


def test_only_a_private_manifest_holds_a_secret_that_was_set(ninja):
    ninja.recipe(RECIPE)
    assert "length 7" in ninja("run", "r.py:r", "--set", "fetch.login=hunter2", "--provenance")
    files = [path for path in Path(".shinobi").rglob("*") if path.is_file()]
    (manifest,) = [path for path in files if b"hunter2" in path.read_bytes()]
    assert manifest.stat().st_mode & 0o777 == 0o600
    assert "length 7" in ninja("replay", manifest)
    assert "set it again" in ninja.fails("run", "r.py:r", "--set", "fetch.login=**********")
