"""The section `ssh` of the settings."""

from pydantic import Field

from shinobi.declaration import Declaration


class SshConfig(Declaration):
    """`docs/remote.md` explains them."""

    python: str = "python3"
    setup: list[str] = Field(default_factory=list)
