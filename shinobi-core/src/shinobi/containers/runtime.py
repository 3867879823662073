"""The base of container runtimes."""

import os
import shutil
import subprocess
import threading
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from shinobi.backends import Exit, Job, Mount, Runtime
from shinobi.backends.capture import Capture
from shinobi.backends.watchdog import watchdog
from shinobi.builtin.local import LocalLauncher
from shinobi.containers import leftovers
from shinobi.containers.references import Reference, registry_digest
from shinobi.echo import echo, end_line, say
from shinobi.events import Stream, Usage
from shinobi.exceptions import BackendError
from shinobi.resources import Resources, delegated_controllers, format_size
from shinobi.resources.cgroups import has_version_2
from shinobi.store import durable
from shinobi.store.claims import Claims
from shinobi.store.runs import file_name, new_run_id

HOME, TMPDIR = "/shinobi/home", "/shinobi/tmp"


class Image(NamedTuple):
    """An image that is on this machine."""

    #: What the engine is told to run.
    handle: str
    #: Changes when the image does.
    identity: str
    #: A name that will always mean this image, on any machine; None if it has none.
    pin: str | None


class Launch(NamedTuple):
    """All that goes on the engine's command line."""

    image: Image
    #: A directory of the job's own, which is deleted afterwards.
    scratch: str
    mounts: list[Mount]
    env: dict[str, str]
    #: Variables that go in as the host has them. Their values stay off the command line.
    passed: list[str]
    limits: Resources
    arguments: list[str]

    def limit_options(self) -> list[str]:
        """For cores and memory, which docker, podman and apptainer all spell alike."""
        cpus, memory = self.limits.cpus, self.limits.memory
        options = [f"--cpus={cpus:g}"] if cpus else []
        return options + ([f"--memory={memory}", f"--memory-swap={memory}"] if memory else [])


def mount_option(mount: Mount) -> str:
    """The value of `--mount`. It is CSV, so that any of `,`, `:` and `"` may be in a path."""
    if "\n" in mount.source + mount.target or "\r" in mount.source + mount.target:
        raise BackendError(
            f"{mount.source!r} can't be mounted, since it holds a line break; rename it"
        )
    fields = (f"source={mount.source}", f"destination={mount.target}")
    quoted = ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)
    return f"type=bind,{quoted}" + ("" if mount.writable else ",readonly")


class ContainerRuntime(Runtime):
    """Drives the engine whose program has the runtime's `name`."""

    capabilities = frozenset({"images", "read-only inputs", "memory limit"})
    #: Other engines' names under which a cab's settings apply to this one too.
    also_known_as: ClassVar[Sequence[str]] = ()
    #: The engine's program, if it isn't called as the runtime is.
    program: ClassVar[str | None] = None

    def __init__(self) -> None:
        self._images: dict[str, Image] = {}
        self._lock = threading.Lock()

    @abstractmethod
    def find(self, image: str) -> Image:
        """Fetch the image if need be. Called once for each. Raises BackendError."""

    @abstractmethod
    def command(self, job: Job, launch: Launch) -> tuple[list[str], dict[str, str]]:
        """The engine's command line, and what to add to its environment."""

    @abstractmethod
    def is_rootless(self) -> bool:
        """Whether the engine can only apply the limits that are delegated to the user."""

    def stop_command(self, job: Job) -> list[str] | None:
        """What removes the job's container, if that can outlive the engine's command."""
        return None

    def image(self, job: Job) -> Image:
        """That of `job`, which is looked up once in a run."""
        if job.image is None:
            raise BackendError(
                f"it has no image for {self.name} to run; give it one, here or in"
                " backend.images.overrides, or give it backend='native'"
            )
        with self._lock:
            if job.image not in self._images:
                self._require_program()
                self._images[job.image] = self.find(job.image)
            return self._images[job.image]

    def _require_program(self) -> None:
        if shutil.which(program := self.program or self.name) is None:
            raise BackendError(f"{program} is not on PATH; install it, or use another backend")

    def check(self) -> str:
        self._require_program()
        if (version := self.ask("--version")) is None:
            raise BackendError(f"{self.name} doesn't start; see why with: {self.name} --version")
        return version.strip()

    def identify(self, job: Job) -> str:
        return self.image(job).identity

    def is_host(self, job: Job) -> bool:
        return job.image is None

    def details(self, job: Job) -> dict[str, Any]:
        pin = self.image(job).pin
        return {"containerized": True, "image_digest": pin and pin.rpartition("@")[2]}

    def pin(self, job: Job) -> str | None:
        return self.image(job).pin

    def prepare(self, job: Job) -> Launch:
        """Make the job's scratch directory, and work out what its container gets."""
        image, scratch = self.image(job), self._scratch(job)
        options = self.settings.backend.containers
        leftovers.note(job.name, self.stop_command(job), scratch)
        os.makedirs(scratch, mode=0o700)
        own = [
            Mount(f"{scratch}/{os.path.basename(inner)}", inner, True) for inner in (HOME, TMPDIR)
        ]
        for mount in own:
            os.mkdir(mount.source)
            # The image's own user may be another.
            os.chmod(mount.source, 0o777)
        cabs = self._cab_settings(job)
        extra = [
            *map(_configured_mount, options.mounts),
            *_cab_mounts(cabs.get("bind_dirs", {}), scratch),
        ]
        mounts = {mount.target: mount for mount in (*job.mounts, *extra, *own)}
        env = {"HOME": HOME, "TMPDIR": TMPDIR, **options.env, **cabs.get("env", {}), **job.env}
        return Launch(
            image,
            scratch,
            [mounts[target] for target in sorted(mounts)],
            env,
            [name for name in options.pass_env if name in os.environ and name not in env],
            self._limits(job),
            options.arguments.get(self.name, []),
        )

    def wrap(self, job: Job) -> Job:
        launch = self.prepare(job)
        argv, client_env = self.command(job._replace(cwd=job.cwd or os.getcwd()), launch)
        if stop := self.stop_command(job):
            # Killing the engine's own helpers would leave it unable to remove the container.
            client_env = {**client_env, watchdog.marker: "0"}
        # Podman leaves files in its working directory.
        return job._replace(argv=argv, env=client_env, cwd=launch.scratch, stop=stop or ())

    def _scratch(self, job: Job) -> str:
        return os.path.join(self.settings.backend.scratch_directory(), job.name)

    def _cab_settings(self, job: Job) -> Mapping[str, Any]:
        names = (self.name, *self.also_known_as)
        return next((job.settings[name] for name in names if name in job.settings), {})

    def _limits(self, job: Job) -> Resources:
        """The part of the job's resources that this engine can hold it to here."""
        demand, mode = job.resources, self.settings.execution.enforce_resources
        if demand is None:
            return Resources.model_construct()
        allowed: Any = () if mode == "never" else ("cpu", "memory")
        if mode == "auto" and self.is_rootless():
            delegated = delegated_controllers() if has_version_2() else frozenset()
            allowed = allowed if delegated is None else delegated
        cpus = demand.enforceable_cpus if "cpu" in allowed else None
        return Resources.model_construct(
            # Docker refuses more than there are.
            cpus=cpus and min(cpus, os.cpu_count() or cpus),
            memory=demand.memory if "memory" in allowed else None,
            gpus=demand.gpus,
        )

    def explain(self, job: Job, returncode: int) -> str | None:
        if returncode in (137, -9) and (limit := self._limits(job).memory):
            return f"it was killed, most likely for running out of memory at {format_size(limit)}"
        return None

    def usage(self, job: Job, measured: Usage | None) -> Usage | None:
        # A container that can outlive the engine's command is no child of it.
        return None if self.stop_command(job) else measured

    def cleanup(self, job: Job, ended: Exit | None) -> None:
        stop = self.stop_command(job)
        # An engine's command that ends by itself has seen its container go.
        if stop and os.path.isdir(self._scratch(job)) and (ended is None or ended.returncode != 0):
            leftovers.stop_now(stop)
        leftovers.forget(job.name, stop, self._scratch(job))

    def ask(self, *arguments: str) -> str | None:
        """What the engine prints; None if it fails."""
        done = subprocess.run(
            [self.name, *arguments], capture_output=True, text=True, errors="replace"
        )
        return None if done.returncode else done.stdout

    def fetch(self, image: object, *arguments: str) -> None:
        """Run the engine's command for pulling `image`, and show its progress."""
        if not self.may_fetch or self.settings.backend.images.pull == "never":
            raise BackendError(f"the image {image} is not here; fetch it with: ninja pull TARGET")
        launcher, capture = LocalLauncher(), Capture(0, 4)

        def sink(stream: Stream, data: bytes) -> None:
            capture.write(data)
            if self.settings.log.stream:
                with suppress(OSError):
                    echo("pull", "stderr", data.decode(errors="replace"))

        ended = launcher.follow(launcher.submit(Job("pull", [self.name, *arguments], {})), sink)
        end_line()
        if ended.returncode:
            last = capture.result()[0].strip().rpartition("\n")[2]
            raise BackendError(
                f"can't get the image {image}: {last}; check its name or, if this machine is"
                " offline, run ninja pull on one that isn't"
            )

    def current_digest(self, reference: Reference, *, has_copy: bool = False) -> str | None:
        """What a tag stands for: by its registry, if that is asked and answers; else as before.

        `has_copy` says that an image from that registry is here under the tag itself.
        """
        if reference.digest:
            return reference.digest
        memory = self._memory(reference)
        before = memory.read_text() if memory.exists() else None
        pull = self.settings.backend.images.pull
        if pull == "never" or (pull == "missing" and before):
            return before
        now = registry_digest(reference)
        if now is None and pull == "newer" and (before or has_copy) and reference.has_registry:
            say(
                f"warning: {reference.registry} doesn't answer, or wants a login, so the copy of"
                f" {reference} that is here is used, and may be out of date. To use it without"
                " asking, set backend.images.pull to missing"
            )
        return now or before

    def _memory(self, reference: Reference) -> Path:
        cache = Path(self.settings.backend.images.cache_dir).expanduser()
        return cache / "tags" / file_name(str(reference))

    def remember(self, reference: Reference, digest: str) -> None:
        """Note, for when the registry can't be asked, that a tag's image has been fetched."""
        memory = self._memory(reference)
        with suppress(OSError):
            if not reference.digest and not (memory.exists() and memory.read_text() == digest):
                memory.parent.mkdir(parents=True, exist_ok=True)
                durable.replace(str(memory), digest.encode(), durable=False)

    @contextmanager
    def alone_with(self, path: Path) -> Iterator[None]:
        """Keep other processes, on any host, from making the file `path` at the same time."""
        path.parent.mkdir(parents=True, exist_ok=True)
        claims = Claims(new_run_id(), "pull", os.getcwd())
        try:
            while claims.take({str(path.parent): {path.name: True}}):
                time.sleep(0.1 + os.urandom(1)[0] / 1000)
            claims.recovered()
            yield
        finally:
            claims.release()


def _configured_mount(text: str) -> Mount:
    """From "HOST[:TARGET][:ro]"."""
    paths = text.removesuffix(":ro").removesuffix(":rw")
    source, _, target = paths.partition(":")
    return _existing(source, target, not text.endswith(":ro"))


def _cab_mounts(binds: Mapping[str, Mapping[str, Any]], scratch: str) -> Iterator[Mount]:
    for number, bind in enumerate(binds.values()):
        if bind.get("conditional", True) and bind["host"]:
            if str(bind["host"]).startswith(("ephemeral", "empty")):
                bind = {**bind, "host": f"{scratch}/empty-{number}", "mkdir": True}
            if bind.get("mkdir"):
                os.makedirs(os.path.expanduser(bind["host"]), exist_ok=True)
            yield _existing(bind["host"], bind["target"], bind["mode"] != "ro")


def _existing(source: str, target: str, writable: bool) -> Mount:
    path = os.path.abspath(os.path.expanduser(source))
    if not os.path.exists(path):
        raise BackendError(
            f"{source} is to be mounted, but doesn't exist; make it, or drop that mount"
        )
    inside = HOME + target[1:] if target.startswith("~") else target or path
    return Mount(os.path.realpath(path), os.path.abspath(inside), writable)
