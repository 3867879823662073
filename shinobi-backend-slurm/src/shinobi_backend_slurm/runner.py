"""What a job runs on its node: a step's command, as `STEM.job` has it.

It is run as a script, so it imports only the standard library.
"""

import json
import os
import signal
import subprocess
import sys
from typing import Any


def _run(job: dict[str, Any], stdout: Any, stderr: Any) -> dict[str, Any]:
    env = {**os.environ, **job["env"]}
    try:
        child = subprocess.Popen(
            job["argv"],
            cwd=job["cwd"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    except OSError as error:
        return {"returncode": 127, "problem": f"can't start {job['argv'][0]!r}: {error}"}
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child.pid, number))
    _, status, usage = os.wait4(child.pid, 0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if status and job["stop"]:
        subprocess.run(job["stop"], capture_output=True)
    used = [round(usage.ru_utime + usage.ru_stime, 3), usage.ru_maxrss * 1024]
    return {"returncode": os.waitstatus_to_exitcode(status), "used": used}


def main(stem: str) -> int:
    """The job's exit code."""
    if os.path.exists(f"{stem}.stdout"):
        # Requeued: the data may be half-written, and only the run can put that right.
        end: dict[str, Any] = {"returncode": 1, "requeued": True}
    else:
        with (
            open(f"{stem}.job") as file,
            open(f"{stem}.stdout", "x") as stdout,
            open(f"{stem}.stderr", "x") as stderr,
        ):
            end = _run(json.load(file), stdout, stderr)
    with open(f"{stem}.draft", "w") as file:
        json.dump(end, file)
    os.replace(f"{stem}.draft", f"{stem}.exit")
    code: int = end["returncode"]
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
