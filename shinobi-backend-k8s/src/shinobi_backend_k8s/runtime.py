"""The runtime of a pod: an image that the cluster fetches."""

import os
from abc import abstractmethod

from shinobi.backends import Job
from shinobi.containers import ContainerRuntime, Image, Launch, Reference, registry_digest
from shinobi.containers.references import is_file_image
from shinobi.exceptions import BackendError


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
        if digest := reference.digest or registry_digest(reference):
            pinned = str(reference._replace(digest=digest))
            return Image(pinned, digest, pinned)
        if not self.may_fetch:
            raise BackendError(f"only the cluster can tell what {image} is")
        # It is private, or was loaded on the nodes. An image's id is what a pod of it reports.
        found = self.probe(str(reference)).rpartition("://")[2]
        pin = found if "@" in found and reference.registry != "localhost" else None
        return Image(pin or str(reference), found.rpartition("@")[2], pin)

    @abstractmethod
    def probe(self, image: str) -> str:
        """The id of the image, as the cluster has it. Raises BackendError."""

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
