"""Another name for `shinobi_loaders.worker_schema`."""

from typing import TYPE_CHECKING

from shinobi.plugins import alias

if TYPE_CHECKING:
    from shinobi_loaders.worker_schema import *  # noqa: F403

alias(__name__, "shinobi_loaders.worker_schema")
