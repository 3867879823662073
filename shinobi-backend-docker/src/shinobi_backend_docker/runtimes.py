"""Docker and podman, whose command lines differ only in who a container runs as."""

import json
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

from shinobi.backends import Exit, Job
from shinobi.containers import (
    ContainerRuntime,
    Image,
    Launch,
    Reference,
    mount_option,
    registry_digest,
)
from shinobi.containers.references import is_file_image
from shinobi.events import Usage
from shinobi.exceptions import BackendError
from shinobi_backend_docker.meter import Meter

# They choose the engine, so a later command needs them to find a container again.
_SELECTORS = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
)
_ID_FILE = "id"
_hosts: dict[object, str | None] = {}


class DockerRuntime(ContainerRuntime):
    """An image is run by its id, so that it can't change during a run."""

    name = "docker"

    def __init__(self) -> None:
        super().__init__()
        self._meters: dict[str, Meter] = {}

    @property
    def dataset_namespace(self) -> str:
        """An engine on another machine would mount that machine's files."""
        host = self._host()
        return "identity-bind" if not host or host.startswith("unix:") else "unproven"

    def _host(self) -> str | None:
        """docker settles this from DOCKER_HOST, DOCKER_CONTEXT and `docker context use`."""
        choice = tuple(map(os.environ.get, ("PATH", *_SELECTORS)))
        if choice not in _hosts:
            with suppress(OSError):
                _hosts[choice] = self.ask("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
        return _hosts.get(choice) or os.environ.get("DOCKER_HOST")

    def find(self, image: str) -> Image:
        if is_file_image(image):
            raise BackendError(f"{image} is a file, which {self.name} can't run; use apptainer")
        reference = Reference.parse(image)
        name = image.removeprefix("docker://")
        local = None if reference.digest else self._inspect(name)
        has_copy = bool(local and self._digests(local, reference))
        digest = self.current_digest(reference, has_copy=has_copy)
        if local and not (digest and self._came_from_registry(local, reference, digest)):
            # Built or loaded here, or pulled by hand on a machine that is now offline.
            return Image(local["Id"], local["Id"], self._pin_of(local, reference))
        pinned = str(reference._replace(digest=digest)) if digest else str(reference)
        if not (found := self._inspect(pinned)):
            self.fetch(image, "pull", pinned)
            if not (found := self._inspect(pinned)):
                raise BackendError(f"{self.name} has pulled {pinned}, but can't inspect it")
        if local and local["Id"] != found["Id"]:
            # As a pull of the tag would. Offline, the old image would pass for one built here.
            self.ask("tag", found["Id"], name)
        if digest:
            self.remember(reference, digest)
        return Image(found["Id"], found["Id"], pinned if digest else self._pin_of(found, reference))

    def check(self) -> str:
        version = super().check()
        if self.ask("info") is None:
            raise BackendError(
                f"{self.name} can't reach its engine; start that, or get the right to use it."
                f" '{self.name} info' says more"
            )
        return version

    def _inspect(self, name: str) -> dict[str, Any] | None:
        text = self.ask("image", "inspect", name)
        return json.loads(text)[0] if text else None

    def _digests(self, details: dict[str, Any], reference: Reference) -> list[Reference]:
        names = map(Reference.parse, details.get("RepoDigests") or ())
        return [name for name in names if name.repository == reference.repository]

    def _came_from_registry(
        self, details: dict[str, Any], reference: Reference, digest: str
    ) -> bool:
        """Podman makes up digests for loaded images, so the registry has the last word."""
        names = self._digests(details, reference)
        asks = self.settings.backend.images.pull == "newer"
        return any(name.digest == digest or (asks and registry_digest(name)) for name in names)

    def _pin_of(self, details: dict[str, Any], reference: Reference) -> str | None:
        return next(map(str, self._digests(details, reference)), None)

    @cached_property
    def _info(self) -> str:
        return self.ask("info", "--format", "{{json .SecurityOptions}}") or ""

    def is_rootless(self) -> bool:
        return os.geteuid() != 0 and "rootless" in self._info

    def _as_user(self) -> list[str]:
        # The root of a rootless engine is the caller already.
        if self.is_rootless():
            return ["--user", "0:0"]
        groups = (f"--group-add={group}" for group in os.getgroups())
        return ["--user", f"{os.getuid()}:{os.getgid()}", *groups]

    def _gpus(self, devices: list[str]) -> list[str]:
        return ["--gpus", f'"device={",".join(devices)}"' if devices else "all"]

    def command(self, job: Job, launch: Launch) -> tuple[list[str], dict[str, str]]:
        # With --init, a signal reaches the tool. Its log is ours to keep, not the engine's.
        argv = [self.name, "run", "--rm", "--init", "--pull=never", "--log-driver=none"]
        argv += ["--name", job.name, "--entrypoint=", "--workdir", job.cwd or "/"]
        argv += [f"--cidfile={launch.scratch}/{_ID_FILE}"]
        if job.interactive:
            argv += ["--interactive", *["--tty"] * os.isatty(0)]
        env = launch.env
        if self.settings.backend.run_as_host_user:
            argv += self._as_user()
            # Python asks the image's password file for the user's name, unless it finds this.
            env = {"USER": os.environ.get("USER", "user"), **env}
        argv += [f"--mount={mount_option(mount)}" for mount in launch.mounts]
        argv += [f"--env={each}" for each in (*map("=".join, env.items()), *launch.passed)]
        argv += launch.limit_options()
        if launch.limits.gpus:
            argv += self._gpus(
                [*filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))]
            )
        return [*argv, *self._own_options(), *launch.arguments, launch.image.handle, *job.argv], {}

    def _own_options(self) -> list[str]:
        return []

    def wrap(self, job: Job) -> Job:
        wrapped = super().wrap(job)
        self._meters[job.name] = Meter(job.name, f"{wrapped.cwd}/{_ID_FILE}", self.ask)
        return wrapped

    def cleanup(self, job: Job, ended: Exit | None) -> None:
        # After a job that was seen to end, `usage` is asked.
        if ended is None:
            self.usage(job, None)
        super().cleanup(job, ended)

    def usage(self, job: Job, measured: Usage | None) -> Usage | None:
        return meter.stop() if (meter := self._meters.pop(job.name, None)) else None

    def stop_command(self, job: Job) -> list[str]:
        selectors = [f"{name}={os.environ[name]}" for name in _SELECTORS if name in os.environ]
        return ["env", *selectors, self.name, "rm", "--force", *self._at_once(), job.name]

    def _at_once(self) -> list[str]:
        return []

    def explain(self, job: Job, returncode: int) -> str | None:
        causes = {
            125: f"{self.name} may not have started it",
            127: "the image may lack that command",
        }
        return super().explain(job, returncode) or causes.get(returncode)


class PodmanRuntime(DockerRuntime):
    """It has no daemon, so it is rootless for all but root."""

    name = "podman"
    also_known_as = ("docker",)

    def command(self, job: Job, launch: Launch) -> tuple[list[str], dict[str, str]]:
        argv, env = super().command(job, launch)
        # Until it forwards signals, podman exits with 0 on SIGTERM, and its container runs on.
        return ["/bin/sh", "-c", 'trap "exit 143" TERM; "$@"', "sh", *argv], env

    def _host(self) -> str | None:
        return os.environ.get("CONTAINER_HOST")

    def _pin_of(self, details: dict[str, Any], reference: Reference) -> str | None:
        return next(
            (str(name) for name in self._digests(details, reference) if registry_digest(name)), None
        )

    def is_rootless(self) -> bool:
        return os.geteuid() != 0

    def _as_user(self) -> list[str]:
        if not self.is_rootless():
            return super()._as_user()
        # Only crun can keep the groups by which a user reaches shared data.
        groups = ["--group-add=keep-groups"] if "crun" in self._oci_runtime else []
        return ["--userns=keep-id", "--user", f"{os.getuid()}:{os.getgid()}", *groups]

    @cached_property
    def _oci_runtime(self) -> str:
        return self.ask("info", "--format", "{{.Host.OCIRuntime.Name}}") or ""

    def _gpus(self, devices: list[str]) -> list[str]:
        return [f"--device=nvidia.com/gpu={device}" for device in devices or ["all"]]

    def _own_options(self) -> list[str]:
        # Proxy settings may hold passwords. SELinux would hide mounts that aren't relabelled.
        return ["--http-proxy=false", "--security-opt=label=disable"]

    def _at_once(self) -> list[str]:
        return ["--time=0"]
