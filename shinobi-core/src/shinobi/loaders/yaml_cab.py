"""Another name for `shinobi_loaders.yaml_cab`."""

from typing import TYPE_CHECKING

from shinobi.plugins import alias

if TYPE_CHECKING:
    from shinobi_loaders.yaml_cab import *  # noqa: F403

alias(__name__, "shinobi_loaders.yaml_cab")
