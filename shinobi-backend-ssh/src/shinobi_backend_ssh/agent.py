"""The far side of a remote run. It is sent with each request, to whatever Python 3 is there.

A request is a line of JSON, and so is its answer. Files follow either as a tar stream.
"""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from typing import Any, Dict, Optional

Request = Dict[str, Any]
#: Begins the answer's line, since a login may print anything before it.
MARK = "shinobi-answer "
_SENT = ".shinobi/sent.json"
# For how long a new run is watched, so that a mistake in its inputs is reported at once.
_WATCH_SECONDS = 20


def digest(path: str) -> Optional[str]:
    """Of a file's content."""
    if not os.path.isfile(path):
        return None
    found = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            found.update(block)
    return found.hexdigest()


def _read(path: str) -> Any:
    if not os.path.exists(path):
        return {}
    with open(path) as file:
        return json.load(file)


def _write(path: str, value: Any) -> None:
    with open(path + ".draft", "w") as file:
        json.dump(value, file)
    os.replace(path + ".draft", path)


def _answer(**values: Any) -> None:
    sys.stdout.write("\n" + MARK + json.dumps(values) + "\n")
    sys.stdout.flush()


def _identity(pid: int) -> Optional[str]:
    """Tells a live process from any later one with its number."""
    try:
        with open("/proc/%d/stat" % pid, "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return None if fields[0] == b"Z" else boot.read() + fields[19].decode()
    except OSError:
        return None


def _process(request: Request) -> Optional[int]:
    """The run's, if it lives."""
    started = _read(".shinobi/remote/%s.json" % request["run"])
    if not started:
        return None
    if started["host"] != os.uname()[1]:
        sys.exit("this is %s, and it is on %s; name that host" % (os.uname()[1], started["host"]))
    is_alive = started["identity"] and _identity(started["pid"]) == started["identity"]
    return int(started["pid"]) if is_alive else None


def compare(request: Request) -> None:
    """Which of the files must be sent, and which would overwrite what we didn't send."""
    sent, files = _read(_SENT), request["files"]
    found = {name: digest(name) for name in files}
    differing = [name for name in files if found[name] != files[name]]
    others = [
        name for name in differing if os.path.lexists(name) and found[name] != sent.get(name, "")
    ]
    _answer(wanted=differing, others=others, path=os.getcwd())


def start(request: Request) -> None:
    """Take the files, prepare the environment, and leave the run in a session of its own."""
    os.makedirs(".shinobi/remote", exist_ok=True)
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        for member in archive:
            os.makedirs(os.path.dirname(member.name) or ".", exist_ok=True)
            content: Any = archive.extractfile(member)
            with open(member.name + ".draft", "wb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(file.name, member.mode & 0o777)
            os.replace(file.name, member.name)
    _write(_SENT, dict(_read(_SENT), **request["files"]))
    shell: Any = {"stdin": subprocess.DEVNULL}
    if subprocess.call(["bash", "-lc", request["prepare"]], stdout=sys.stderr, **shell):
        sys.exit("its Python environment could not be made; see above, and ssh.python and --venv")
    stem = ".shinobi/remote/" + request["run"]
    with open(stem + ".out", "ab") as output:
        shell.update(stdout=output, stderr=output, start_new_session=True)
        run = subprocess.Popen(["bash", "-lc", request["command"]], **shell)
    _write(stem + ".json", {"host": os.uname()[1], "pid": run.pid, "identity": _identity(run.pid)})
    journal, deadline = ".shinobi/journal/%s.jsonl" % request["run"], time.time() + _WATCH_SECONDS
    while not _has_begun(journal) and run.poll() is None and time.time() < deadline:
        time.sleep(0.05)
    _answer(problem=_last_words(request) if run.poll() and not _has_begun(journal) else None)


def _has_begun(journal: str) -> bool:
    """A run records its plan once its inputs and its data have passed the checks."""
    if not os.path.exists(journal):
        return False
    with open(journal, "rb") as file:
        return any(b'"type":"plan"' in line for line in file)


def _last_words(request: Request) -> str:
    if not os.path.exists(".shinobi/remote/%s.out" % request["run"]):
        return "its records in %s have been deleted" % request["path"]
    with open(".shinobi/remote/%s.out" % request["run"], "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 4096, 0))
        return file.read().decode(errors="replace").strip()


def fetch(request: Request) -> None:
    """Whether the run lives, and then what its journal and logs have gained beyond `sizes`."""
    pid, logs = _process(request), ".shinobi/logs/" + request["run"]
    _answer(pid=pid, last_words=None if pid else _last_words(request))
    names = os.listdir(logs) if os.path.isdir(logs) else []
    # The journal's size is taken first, so that no step ends before its log is whole.
    paths = [("journal", ".shinobi/journal/%s.jsonl" % request["run"])]
    paths += [(name, os.path.join(logs, name)) for name in names]
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        for name, path in paths if "sizes" in request else ():
            member, have = tarfile.TarInfo(name), request["sizes"].get(name, 0)
            member.size = os.path.getsize(path) - have if os.path.exists(path) else 0
            if member.size > 0:
                with open(path, "rb") as file:
                    file.seek(have)
                    archive.addfile(member, file)


def stop(request: Request) -> None:
    """As SIGTERM stops any run."""
    pid = _process(request)
    if pid:
        os.kill(pid, signal.SIGTERM)
    _answer()


def main(request: Request) -> None:
    """Do what the request says, in its directory."""
    path = os.path.expanduser(request["path"])
    try:
        if request["do"] == "compare":
            os.makedirs(path, exist_ok=True)
        # A run whose directory has been deleted is over, and is not found in an empty one.
        os.chdir(path if os.path.isdir(path) or request["do"] == "start" else "/proc")
        globals()[request["do"]](request)
    except OSError as error:
        sys.exit(str(error))
