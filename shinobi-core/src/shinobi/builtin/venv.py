"""The venv runtime: programs from a virtualenv."""

import os
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from shinobi.backends import Job
from shinobi.builtin.native import NativeRuntime
from shinobi.exceptions import BackendError, unknown


class VenvRuntime(NativeRuntime):
    """As after `activate`, without the host's Python path. A step with no venv runs natively."""

    name = "venv"
    capabilities = frozenset({"virtualenvs"})

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def _path(self, job: Job) -> str | None:
        config = self.settings.backend.venv
        if (name := job.venv or config.default) is None:
            return None
        path = os.path.abspath(os.path.expanduser(config.envs.get(name, name)))
        if not os.path.exists(f"{path}/bin/python"):
            if config.envs and name not in config.envs and os.sep not in name:
                raise BackendError(unknown("virtualenv", name, config.envs))
            raise BackendError(f"{path} is not a virtualenv; make it with: python3 -m venv {path}")
        return path

    def _digest(self, path: str) -> str:
        """Of its Python and the packages that are installed in it, wherever it lies."""
        if path not in self._digests:
            hasher = xxh3_128(os.fsencode(os.path.basename(os.path.realpath(f"{path}/bin/python"))))
            for record in sorted(Path(path).glob("lib/python*/site-packages/*.dist-info/RECORD")):
                lines = record.read_bytes().splitlines()
                # Scripts and bytecode hold the virtualenv's own path.
                stable = (x for x in lines if not x.startswith(b"../") and b"__pycache__" not in x)
                hasher.update(b"\n".join(sorted(stable)))
            self._digests[path] = hasher.hexdigest()
        return self._digests[path]

    def identify(self, job: Job) -> str:
        program, path = super().identify(self.wrap(job)), self._path(job)
        return f"{program} {self._digest(path)}" if path else program

    def is_host(self, job: Job) -> bool:
        return self._path(job) is None

    def details(self, job: Job) -> dict[str, Any]:
        path = self._path(job)
        return {"venv": path, "venv_digest": self._digest(path)} if path else {}

    def wrap(self, job: Job) -> Job:
        if (path := self._path(job)) is None:
            return job
        search = job.env.get("PATH") or os.environ.get("PATH", os.defpath)
        clean = {"PYTHONPATH": "", "PYTHONHOME": "", "PYTHONNOUSERSITE": "1", "VIRTUAL_ENV": path}
        return job._replace(env={**clean, **job.env, "PATH": f"{path}/bin{os.pathsep}{search}"})
