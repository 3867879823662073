"""The hook, which names the runtimes and imports nothing."""

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> dict[str, str]:
    """Containers through the command docker or podman."""
    return {
        "docker": "shinobi_backend_docker.runtimes:DockerRuntime",
        "podman": "shinobi_backend_docker.runtimes:PodmanRuntime",
    }
