"""The native runtime: programs as they are installed."""

import os
import shutil

from shinobi.backends import Job, Runtime
from shinobi.exceptions import BackendError


class NativeRuntime(Runtime):
    """Runs the command itself, in the caller's environment. A cab's image is not used."""

    name = "native"
    is_host = True

    def identify(self, job: Job) -> str:
        program = job.argv[0]
        where = os.path.join(job.cwd or "", program) if os.sep in program else program
        if (found := shutil.which(where, path=job.env.get("PATH"))) is None:
            raise BackendError(
                f"{program!r} is not an executable file"
                if os.sep in program
                else f"the command {program!r} is not on PATH; install it, or use another backend"
            )
        status = os.stat(found)
        return f"{os.path.realpath(found)} {status.st_size} {status.st_mtime_ns}"

    def wrap(self, job: Job) -> Job:
        return job
