"""The hook, which imports the runtimes only when it is asked."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> list[Any]:
    """Containers through the command apptainer or singularity."""
    from shinobi_backend_apptainer.runtimes import ApptainerRuntime, SingularityRuntime

    return [ApptainerRuntime, SingularityRuntime]
