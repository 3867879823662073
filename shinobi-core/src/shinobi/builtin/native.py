"""The native runtime: programs as they are installed."""

import os
import shutil

from shinobi.backends import Job, Runtime
from shinobi.exceptions import BackendError
from shinobi.store.fingerprints import digest, scan


class NativeRuntime(Runtime):
    """Runs the command itself, in the caller's environment. A cab's image is not used."""

    name = "native"

    def identify(self, job: Job) -> str:
        program = job.argv[0]
        where = os.path.join(job.cwd or "", program) if os.sep in program else program
        if (found := shutil.which(where, path=job.env.get("PATH"))) is None:
            raise BackendError(
                f"{program!r} is not an executable file; check the path, or use chmod +x"
                if os.sep in program
                else f"the command {program!r} is not on PATH; install it, or use another backend"
            )
        # The time too: upgrading a Python tool rewrites its script with the same text.
        tree = scan(os.path.realpath(found))
        return f"{digest(tree)} {tree[''].mtime}"

    def wrap(self, job: Job) -> Job:
        return job

    def is_host(self, job: Job) -> bool:
        return True
