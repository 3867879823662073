"""Where settings are looked for."""

import os
from pathlib import Path

DEFAULT_CONFIG_FILE = Path("~/.shinobi/config.yml")
ENV_PREFIX = "SHINOBI_"


def default_file() -> Path | None:
    """The user's config file, if there is one."""
    path = os.path.expanduser(DEFAULT_CONFIG_FILE)
    return Path(path) if os.path.lexists(path) else None
