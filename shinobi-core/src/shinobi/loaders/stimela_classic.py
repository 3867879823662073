"""Another name for `shinobi_loaders.stimela_classic`."""

from typing import TYPE_CHECKING

from shinobi.plugins import alias

if TYPE_CHECKING:
    from shinobi_loaders.stimela_classic import *  # noqa: F403

alias(__name__, "shinobi_loaders.stimela_classic")
