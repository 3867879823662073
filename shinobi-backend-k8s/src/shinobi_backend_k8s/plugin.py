"""The hooks, which import nothing heavy."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> list[Any]:
    """Steps as Kubernetes Jobs."""
    from shinobi_backend_k8s.launcher import KubernetesLauncher

    return [KubernetesLauncher]


@hookimpl
def shinobi_sites() -> list[Any]:
    """A run's Jobs, found by their label."""
    from shinobi_backend_k8s.cluster import KubernetesSite

    return [KubernetesSite]


@hookimpl
def shinobi_settings() -> dict[str, Any]:
    """The section `kubernetes`."""
    from shinobi_backend_k8s.settings import KubernetesConfig

    return {"kubernetes": KubernetesConfig}
