"""Images are looked up before the first step."""

from pathlib import Path

import pytest

from kit import recipe, sh
from shinobi.config import AppConfig
from shinobi.exceptions import BackendError


def test_an_image_that_is_overridden_for_a_later_step_is_looked_up_first(engine):
    cab = sh("touch ran", image=engine.image)
    images = {"overrides": {"late": "absent.sif"}, "pull": "never"}
    with pytest.raises(BackendError, match=r"step 'late': .*absent"):
        recipe().add_step("early", cab).add_step("late", cab)(
            config=AppConfig(backend={"images": images})
        )
    assert not Path("ran").exists()
