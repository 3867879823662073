"""Apptainer and singularity: images are files, and containers are the caller's own children."""

import hashlib
import os
import re
from pathlib import Path

from shinobi.backends import Job
from shinobi.backends.watchdog import watchdog
from shinobi.containers import ContainerRuntime, Image, Launch, Reference, mount_option
from shinobi.containers.references import is_file_image
from shinobi.exceptions import BackendError
from shinobi.store.fingerprints import digest, scan


def sif_name(image: str) -> str:
    """The file name for an image, in the cache and in a site's directory."""
    return re.sub(r"[^\w.-]", "_", image.removeprefix("docker://")) + ".sif"


class ApptainerRuntime(ContainerRuntime):
    """Nothing of the host is seen but the mounts."""

    name = "apptainer"
    also_known_as = ("singularity",)

    def find(self, image: str) -> Image:
        if is_file_image(image):
            return self._file(image)
        images = self.settings.backend.images
        for directory in images.dirs:
            if (site := Path(directory, sif_name(image)).expanduser()).exists():
                return self._file(str(site))
        cache = Path(images.cache_dir).expanduser()
        if re.match(r"(?!docker://)[a-z-]+:/", image):
            # Such as oras:// or docker-archive:, where only the engine can tell what it gets.
            return self._file(str(self._pulled(cache / sif_name(image), image, image)))
        reference = Reference.parse(image)
        has_copy = (cache / sif_name(str(reference))).exists()
        pinned = reference._replace(digest=self.current_digest(reference, has_copy=has_copy))
        options = ["--no-https"] if reference.is_plain_http else []
        sif = self._pulled(cache / sif_name(str(pinned)), image, f"docker://{pinned}", *options)
        if pinned.digest is None:
            return self._file(str(sif))
        self.remember(reference, pinned.digest)
        return Image(str(sif), pinned.digest, str(pinned))

    def _pulled(self, sif: Path, image: str, source: str, *options: str) -> Path:
        if not sif.exists():
            with self.alone_with(sif):
                if not sif.exists():
                    draft = sif.with_suffix(".part")
                    self.fetch(image, "pull", "--force", *options, str(draft), source)
                    draft.rename(sif)
        return sif

    def _file(self, image: str) -> Image:
        name, _, expected = image.partition("@sha256:")
        path = os.path.realpath(os.path.expanduser(name))
        if not os.path.exists(path):
            raise BackendError(f"the image {name} doesn't exist")
        if expected and _sha256(path) != expected:
            raise BackendError(f"the image {name} is no longer the one with the digest {expected}")
        if os.path.isdir(path):
            # By status alone, and without following its links, which lead into the host.
            stamps = (
                (e.path, e.stat(follow_symlinks=False))
                for d, *_ in os.walk(path)
                for e in os.scandir(d)
            )
            lines = sorted(
                f"{name} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for name, s in stamps
            )
            return Image(path, hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest(), None)
        return Image(path, digest(scan(path)), f"{path}@sha256:{expected}" if expected else None)

    def pin(self, job: Job) -> str | None:
        """A file is read whole only now, when a manifest asks."""
        image = self.image(job)
        if image.pin is None and os.path.isfile(image.handle):
            image = self._images[job.image or ""] = image._replace(
                pin=f"{image.handle}@sha256:{_sha256(image.handle)}"
            )
        return image.pin

    def is_rootless(self) -> bool:
        return os.geteuid() != 0

    def command(self, job: Job, launch: Launch) -> tuple[list[str], dict[str, str]]:
        env = dict(launch.env)
        home = next(mount for mount in launch.mounts if mount.source == f"{launch.scratch}/home")
        del env["HOME"]
        argv = [self.name, "--quiet", "exec", "--containall", "--no-eval", "--pwd", job.cwd or "/"]
        # Without a workdir, /tmp would be 64 MB of memory.
        os.mkdir(workdir := f"{launch.scratch}/work")
        argv += ["--workdir", workdir, "--home", f"home:{home.target}"]
        argv += [f"--mount={mount_option(mount)}" for mount in launch.mounts if mount is not home]
        argv += launch.limit_options()
        passed = list(launch.passed)
        if launch.limits.gpus:
            argv.append("--nv")
            passed.append("CUDA_VISIBLE_DEVICES")
        env |= {name: os.environ[name] for name in passed if name in os.environ}
        # With the run's mark, so that its processes are found even if the engine's have gone.
        env[watchdog.marker] = "1"
        # Through the environment, since --env would split a value at its commas.
        client = {f"{self.name.upper()}ENV_{name}": value for name, value in env.items()}
        # These get in despite --containall, and may hold passwords.
        client |= {name: "" for name in os.environ if name.lower().endswith("_proxy")}
        return [*argv, *launch.arguments, launch.image.handle, *job.argv], client


class SingularityRuntime(ApptainerRuntime):
    """SingularityCE 3.10 or newer, or apptainer under its old name."""

    name = "singularity"
    also_known_as = ("apptainer",)


def _sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
