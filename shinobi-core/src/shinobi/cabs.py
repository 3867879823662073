"""Another name for `shinobi_loaders.libraries`."""

from typing import TYPE_CHECKING

from shinobi.plugins import alias

if TYPE_CHECKING:
    from shinobi_loaders.libraries import *  # noqa: F403

alias(__name__, "shinobi_loaders.libraries")
