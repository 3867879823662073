"""The runtime of a pod: an image that the cluster fetches."""

import os
from contextlib import suppress
from typing import Any

from shinobi.backends import Job
from shinobi.containers import ContainerRuntime, Image, Launch, Reference, registry_digest
from shinobi.containers.references import is_file_image
from shinobi.echo import say
from shinobi.exceptions import BackendError
from shinobi_backend_k8s.cluster import KubernetesSite
from shinobi_backend_k8s.settings import KubernetesConfig


class PodRuntime(ContainerRuntime):
    """Leaves the command as it is, for the launcher to put in a pod."""

    name = "kubernetes"
    program = "kubectl"

    def check(self) -> str:
        return ""

    def find(self, image: str) -> Image:
        if is_file_image(image):
            raise BackendError(f"{image} is a file, which Kubernetes can't run; name a registry's")
        reference = Reference.parse(image)
        # A tag that was right when it was last fetched may not be what a node has.
        if digest := reference.digest or registry_digest(reference):
            pinned = str(reference._replace(digest=digest))
            return Image(pinned, digest, pinned)
        if not (identity := self._on_nodes(str(reference))):
            say(
                f"warning: steps in {image} are never reused, as its content can't be told; name it by digest"
            )
        return Image(str(reference), identity or os.urandom(16).hex(), None)

    def _on_nodes(self, name: str) -> str:
        """The digests that the nodes have under that name, if we may ask."""
        found: list[Any] = []
        with suppress(BackendError):
            nodes = KubernetesSite.here(self.settings.section(KubernetesConfig), "").get("nodes")
            found = [each for node in nodes for each in node["status"].get("images", ())]
        aliases = (alias for each in found if name in each["names"] for alias in each["names"])
        return " ".join(sorted({a.partition("sha256:")[2] for a in aliases if "sha256:" in a}))

    def is_rootless(self) -> bool:
        return False

    def command(self, job: Job, launch: Launch) -> tuple[list[str], dict[str, str]]:
        passed = {name: os.environ[name] for name in launch.passed}
        return job.argv, {"USER": os.environ.get("USER", "user"), **passed, **launch.env}

    def wrap(self, job: Job) -> Job:
        launch = self.prepare(job)
        argv, env = self.command(job, launch)
        where = job.cwd or os.getcwd()
        return job._replace(
            argv=argv, env=env, cwd=where, image=launch.image.handle, mounts=launch.mounts
        )
