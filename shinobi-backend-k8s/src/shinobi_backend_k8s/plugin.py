"""The hooks, which import nothing heavy."""

from typing import Any

from shinobi.hooks import hookimpl


@hookimpl
def shinobi_backends() -> dict[str, str]:
    """Steps as Kubernetes Jobs."""
    return {
        "kubernetes": "shinobi_backend_k8s.launcher:KubernetesLauncher",
    }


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
