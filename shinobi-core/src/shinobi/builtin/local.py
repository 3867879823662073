"""The local launcher: jobs as processes on this machine."""

import errno
import os
import select
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

from shinobi.backends import Exit, Job, Launcher, Sink
from shinobi.backends.usage import Gauge
from shinobi.backends.watchdog import watchdog
from shinobi.events import Stream, Usage
from shinobi.exceptions import BackendError
from shinobi.resources.cgroups import oom_kills

_BLOCK = 1 << 16
_UNREAD = -1
_CHECK_MS = 100
# How long the children of a finished tool may go on writing to its output.
_LINGER_SECONDS = 2.0
_HINTS = {
    errno.ENOENT: "install it or correct the name; if it is a script, check its #! line",
    errno.EACCES: "make it executable with chmod +x",
    errno.ENOEXEC: "a script needs a #! line",
    errno.E2BIG: "pass the long values in a file",
}


class _Process(NamedTuple):
    child: "subprocess.Popen[bytes]"
    pipes: dict[int, Stream]


class LocalLauncher(Launcher):
    """Starts each job in a session of its own, so that its children can be stopped with it."""

    name = "local"
    local = True

    def __init__(self) -> None:
        self._oom_kills = _UNREAD
        self._programs: dict[tuple[str, str | None], str] = {}

    def submit(self, job: Job) -> _Process:
        if self._oom_kills == _UNREAD:
            self._oom_kills = oom_kills()
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        try:
            child = subprocess.Popen(
                job.argv,
                executable=self._find(job),
                stdin=subprocess.DEVNULL,
                stdout=out_end,
                stderr=err_end,
                cwd=job.cwd,
                env={**os.environ, **job.env} if job.env else None,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            os.close(out)
            os.close(err)
            raise BackendError(f"can't start {job.argv[0]!r}: {_cause(error)}") from None
        finally:
            os.close(out_end)
            os.close(err_end)
        watchdog.watch(child.pid)
        return _Process(child, {out: "stdout", err: "stderr"})

    def follow(self, handle: _Process, sink: Sink) -> Exit:
        child, remark, gauge = handle.child, None, Gauge(handle.child.pid)
        try:
            if not _drain(handle, sink, gauge):
                _signal(child, signal.SIGKILL)
                remark = "processes that it left in the background were stopped"
            used = _reap(child, gauge)
        except BaseException:
            _signal(child, signal.SIGKILL)
            child.wait()
            raise
        finally:
            watchdog.release(child.pid)
            for pipe in handle.pipes:
                os.close(pipe)
        return Exit(child.returncode, self._reason(child.returncode), remark, used)

    def cancel(self, handle: _Process) -> None:
        if handle.child.returncode is None:
            _signal(handle.child, signal.SIGTERM)

    def _find(self, job: Job) -> str | None:
        """Search PATH once for each program, as a shell does."""
        key = program, path = job.argv[0], job.env.get("PATH") or os.environ.get("PATH")
        if key not in self._programs and os.sep not in program:
            if os.path.isabs(found := shutil.which(program, path=path) or ""):
                self._programs[key] = found
        return self._programs.get(key)

    def _reason(self, returncode: int) -> str | None:
        # A shell reports its child's SIGKILL as 128 + 9.
        if returncode not in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return None
        before, self._oom_kills = self._oom_kills, oom_kills()
        return (
            "it ran out of memory, and the kernel killed it" if self._oom_kills > before else None
        )


def _cause(error: OSError | ValueError) -> str:
    if not isinstance(error, OSError):
        return f"{error}; check the cab's env and args"
    hint = f"; {_HINTS[error.errno]}" if error.errno in _HINTS else ""
    return f"{error.strerror}{hint}"


def _signal(child: "subprocess.Popen[bytes]", number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


def _reap(child: "subprocess.Popen[bytes]", gauge: Gauge) -> Usage | None:
    """Wait for its end."""
    try:
        pid, status, counted = os.wait4(child.pid, os.WNOHANG)
        if not pid:
            _watch_in_silence(child.pid, gauge)
            _, status, counted = os.wait4(child.pid, 0)
    except ChildProcessError:
        # The program ignores SIGCHLD, or reaps children itself.
        child.wait()
        return None
    child.returncode = os.waitstatus_to_exitcode(status)
    return gauge.usage(counted)


def _watch_in_silence(pid: int, gauge: Gauge) -> None:
    """A tool may send its output to a file, and go on."""
    try:
        poller, process = select.poll(), os.pidfd_open(pid)
    except (OSError, AttributeError):
        # Old kernels and conda's Pythons have no pidfd. Most tools have all but ended by now.
        pause, longest = 1e-5, _CHECK_MS / 1000
        while not _has_exited(pid):
            time.sleep(pause := min(pause * 2, longest))
            if pause == longest:
                gauge.sample()
        return
    try:
        poller.register(process, select.POLLIN)
        while not poller.poll(_CHECK_MS):
            gauge.sample()
    finally:
        os.close(process)


def _has_exited(pid: int) -> bool:
    """It is left to be reaped, since only that tells what it used."""
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


def _drain(process: _Process, sink: Sink, gauge: Gauge) -> bool:
    """Read both pipes to their end. False if they stay open long after the tool has exited."""
    poller, still_open = select.poll(), len(process.pipes)
    for pipe in process.pipes:
        poller.register(pipe, select.POLLIN)
    next_check, deadline = time.monotonic() + _CHECK_MS / 1000, None
    while still_open:
        # Decided before the last read, so that all that the tool itself wrote is read.
        too_late = deadline is not None and time.monotonic() > deadline
        for pipe, _ in poller.poll(_CHECK_MS):
            if data := os.read(pipe, _BLOCK):
                sink(process.pipes[pipe], data)
            else:
                poller.unregister(pipe)
                still_open -= 1
        if too_late:
            break
        if deadline is None and (now := time.monotonic()) > next_check:
            next_check = now + _CHECK_MS / 1000
            gauge.sample()
            deadline = now + _LINGER_SECONDS if _has_exited(process.child.pid) else None
    return not still_open
