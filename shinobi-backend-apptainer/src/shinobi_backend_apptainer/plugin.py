"""The hook, which names the runtimes and imports nothing."""

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> dict[str, str]:
    """Containers through the command apptainer or singularity."""
    return {
        "apptainer": "shinobi_backend_apptainer.runtimes:ApptainerRuntime",
        "singularity": "shinobi_backend_apptainer.runtimes:SingularityRuntime",
    }
