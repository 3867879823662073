"""The backend `bubblewrap`: a step sees the system's programs and its own data, and no more."""

import os
from pathlib import Path

from pydantic import BaseModel, Field

from shinobi.backends import Job
from shinobi.builtin.native import NativeRuntime
from shinobi.exceptions import BackendError
from shinobi.hooks import hookimpl

SYSTEM = ("usr", "etc", "bin", "sbin", "lib", "lib64")
PATH = "/usr/local/bin:/usr/bin:/bin"


class BubblewrapSettings(BaseModel, extra="forbid"):
    network: bool = Field(default=False, description="Let steps reach the network.")


class Bubblewrap(NativeRuntime):
    name = "bubblewrap"
    # With "images", a job comes with the mounts that its schema calls for.
    capabilities = frozenset({"images", "read-only inputs"})

    def root(self, job: Job) -> Path:
        """An image is an unpacked root file system. Without one, the host's is used."""
        if not Path(job.image or "/", "usr").is_dir():
            raise BackendError(f"the image {job.image} is not a root file system; unpack it")
        return Path(job.image or "/").resolve()

    def identify(self, job: Job) -> str:
        inside = (f"{self.root(job)}{each}" for each in job.env.get("PATH", PATH).split(":"))
        return super().identify(job._replace(env={"PATH": ":".join(inside)}))

    def wrap(self, job: Job) -> Job:
        argv = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv"]
        argv += ["--share-net"] * self.settings.section(BubblewrapSettings).network
        argv += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        for name in SYSTEM:
            argv += ["--ro-bind-try", str(self.root(job) / name), f"/{name}"]
        for mount in job.mounts:
            argv += ["--bind" if mount.writable else "--ro-bind", mount.source, mount.target]
        for name, value in {"PATH": PATH, "HOME": "/tmp", **job.env}.items():
            argv += ["--setenv", name, value]
        argv += ["--chdir", job.cwd or os.getcwd(), "--", *job.argv]
        return job._replace(argv=argv, env={})


@hookimpl
def shinobi_backends() -> list[type[Bubblewrap]]:
    return [Bubblewrap]


@hookimpl
def shinobi_settings() -> dict[str, type[BaseModel]]:
    return {"bubblewrap": BubblewrapSettings}
