"""The hooks, which import nothing heavy."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_sites() -> list[Any]:
    """A host for `ninja run --remote`."""
    from shinobi_backend_ssh.host import SshHost

    return [SshHost]


@hookimpl
def shinobi_settings() -> dict[str, Any]:
    """The section `ssh`."""
    from shinobi_backend_ssh.settings import SshConfig

    return {"ssh": SshConfig}
