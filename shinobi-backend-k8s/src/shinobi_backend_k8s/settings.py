"""The section `kubernetes` of the settings."""

from pydantic import Field, NonNegativeInt, PositiveFloat

from shinobi.config.clusters import ClusterConfig


class KubernetesConfig(ClusterConfig):
    """`docs/kubernetes.md` explains them."""

    context: str | None = None
    namespace: str | None = None
    service_account: str | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    pull_secrets: list[str] = Field(default_factory=list)
    user: NonNegativeInt | None = None
    claims: dict[str, str] = Field(default_factory=dict)
    gpu_resource: str = "nvidia.com/gpu"
    pending_seconds: PositiveFloat = 300
