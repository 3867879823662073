"""One request to the agent, through ssh."""

import json
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from shinobi.exceptions import BackendError
from shinobi_backend_ssh import agent

# All that the far shell ever sees. Names, paths and arguments travel as JSON on its input.
_COMMAND = (
    "python3 -c 'import json, sys; source, request = json.loads(sys.stdin.buffer.readline());"
    " exec(source); main(request)'"
)


@contextmanager
def asking(
    host: str, request: Mapping[str, Any], files: Mapping[str, Path] | None = None
) -> Iterator[tuple[dict[str, Any], IO[bytes]]]:
    """The answer, and what follows it. With `files`, these are sent, and progress is shown."""
    # Without the second, ssh waits for hours on a connection that has died.
    argv = ["ssh", "-T", "-oConnectTimeout=20", "-oServerAliveInterval=30", "--", host, _COMMAND]
    with tempfile.TemporaryFile() as said:
        try:
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            ssh = subprocess.Popen(argv, stderr=said if files is None else None, **pipes)
        except FileNotFoundError:
            raise BackendError("ssh is not on PATH; install an OpenSSH client") from None
        with ssh:
            sink: Any = ssh.stdin
            with suppress(BrokenPipeError), sink:
                sink.write(json.dumps([Path(agent.__file__).read_text(), request]).encode() + b"\n")
                if files is not None:
                    with tarfile.open(fileobj=sink, mode="w|", dereference=True) as archive:
                        for name, path in files.items():
                            archive.add(path, name)
            source: Any = ssh.stdout
            for line in source:
                if line.startswith(agent.MARK.encode()):
                    yield json.loads(line[len(agent.MARK) :]), source
                    return
        said.seek(0)
        problem = said.read().decode(errors="replace").strip() or "see above"
        raise BackendError(f"{host} didn't do as asked: {problem}")
