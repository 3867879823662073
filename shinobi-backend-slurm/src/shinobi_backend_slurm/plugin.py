"""The hooks, which import nothing heavy."""

from typing import Any

from shinobi.hooks import LazyCommand, hookimpl


@hookimpl
def shinobi_backends() -> dict[str, str]:
    """Steps as Slurm jobs, in any runtime."""
    return {
        "slurm": "shinobi_backend_slurm.launcher:SlurmLauncher",
    }


@hookimpl
def shinobi_sites() -> list[Any]:
    """A run's jobs, found by their names."""
    from shinobi_backend_slurm.cluster import SlurmSite

    return [SlurmSite]


@hookimpl
def shinobi_settings() -> dict[str, Any]:
    """The section `slurm`."""
    from shinobi_backend_slurm.settings import SlurmConfig

    return {"slurm": SlurmConfig}


@hookimpl
def shinobi_commands() -> dict[str, LazyCommand]:
    """Handing a whole recipe to Slurm."""
    summary = "Turn a recipe into Slurm jobs, and submit them."
    return {"compile": LazyCommand("shinobi_backend_slurm.cli:compile_", summary)}
