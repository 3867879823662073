"""The hook, which imports the runtimes only when it is asked."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> list[Any]:
    """Containers through the command docker or podman."""
    from shinobi_backend_docker.runtimes import DockerRuntime, PodmanRuntime

    return [DockerRuntime, PodmanRuntime]
