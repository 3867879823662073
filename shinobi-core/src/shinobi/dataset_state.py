"""Another name for `shinobi_msv2.state`."""

from typing import TYPE_CHECKING

from shinobi.plugins import alias

if TYPE_CHECKING:
    from shinobi_msv2.state import *  # noqa: F403

alias(__name__, "shinobi_msv2.state")
