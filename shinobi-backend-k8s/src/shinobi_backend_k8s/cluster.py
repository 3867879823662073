"""kubectl, for one context and namespace."""

import json
from collections.abc import Sequence
from typing import Any

from shinobi.clusters import CommandError, Site, ask
from shinobi.exceptions import BackendError
from shinobi_backend_k8s.settings import KubernetesConfig

LABEL = "shinobi/run"
Object = dict[str, Any]


def step_of(pod: Object) -> Object:
    """The status of our container. A cluster may have added others."""
    statuses = pod["status"].get("containerStatuses", ())
    return next((each for each in statuses if each["name"] == "step"), {})


def has_ended(pod: Object) -> bool:
    """Whether its step is over, or will never start. A sidecar may still be running."""
    is_over = "terminated" in step_of(pod).get("state", {})
    return is_over or pod["status"].get("phase") in ("Succeeded", "Failed")


class KubernetesSite(Site):
    """The Jobs of a run, and their pods, have its token as their label."""

    name = "kubernetes"

    @classmethod
    def here(cls, config: KubernetesConfig, token: str) -> "KubernetesSite":
        """With the context and namespace fixed, since the user may switch them meanwhile."""
        chosen = [f"--context={config.context}"] if config.context else []
        try:
            view = json.loads(ask(["kubectl", "config", "view", "--minify", "-ojson", *chosen]))
        except CommandError as error:
            raise BackendError(
                f"kubectl knows no cluster: {error}; set kubernetes.context"
            ) from None
        (context,) = view["contexts"]
        namespace = config.namespace or context["context"].get("namespace") or "default"
        where = {"context": context["name"], "namespace": namespace}
        return cls({"site": cls.name, **where, "token": token})

    def kubectl(self, *arguments: str, text: str = "") -> str:
        """What it prints."""
        where = [f"--{key}={self.address[key]}" for key in ("context", "namespace")]
        return ask(["kubectl", *where, "--request-timeout=60s", *arguments], text=text)

    def get(self, *arguments: str) -> list[Object]:
        """The objects that `kubectl get` finds."""
        return list(json.loads(self.kubectl("get", "-ojson", *arguments))["items"])

    def objects(self) -> list[Object]:
        """The run's Jobs and pods."""
        return self.get("jobs,pods", f"--selector={LABEL}={self.address['token']}")

    def delete(self, jobs: Sequence[str]) -> None:
        """With their pods, and without waiting."""
        if jobs:
            self.kubectl("delete", "jobs", "--ignore-not-found", "--wait=false", *jobs)

    def live(self) -> dict[str, str]:
        # A Job that is over counts too, so that it is removed.
        return {
            each["metadata"]["name"]: each["status"].get("phase", "")
            for each in self.objects()
            if each["kind"] == "Job" or not has_ended(each)
        }

    def cancel(self) -> None:
        self.kubectl(
            "delete", "jobs", "--wait=false", f"--selector={LABEL}={self.address['token']}"
        )
