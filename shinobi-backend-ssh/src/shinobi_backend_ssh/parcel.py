"""What goes to the host, and the commands that it runs."""

import hashlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from shinobi.backends.sites import Delivery
from shinobi.exceptions import BackendError
from shinobi.store import REMOTE_RUN
from shinobi_backend_ssh.agent import digest
from shinobi_backend_ssh.settings import SshConfig
from shinobi_backend_ssh.wheels import write_wheels


def _far_name(path: str | Path) -> str:
    """The host's directory stands for this one. What lies outside has a place in its store."""
    whole = Path(os.path.abspath(path))
    if whole.is_relative_to(Path.cwd()):
        return str(whole.relative_to(Path.cwd()))
    return f".shinobi/sent{whole}"


def _files_in(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise BackendError(f"{path} is to be sent, and doesn't exist")
    if path.is_file():
        yield path
    for top, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if name not in (".shinobi", "__pycache__")]
        yield from filter(Path.is_file, (Path(top, name) for name in names))


class Parcel:
    """`scratch` is a directory for the wheels."""

    def __init__(self, delivery: Delivery, config: SshConfig, scratch: Path) -> None:
        self._delivery, self._config = delivery, config
        given = [Path(each).expanduser() for each in delivery.files]
        self._given = {os.path.realpath(path): _far_name(path) for path in given}
        self.files = {_far_name(file): file for path in given for file in _files_in(path)}
        self._packages = list(delivery.packages)
        environment = dict(self._requirements(scratch)) if delivery.venv != "off" else {}
        self.files |= environment
        self.digests = {name: digest(str(path)) for name, path in self.files.items()}
        contents = [config.python, *self._packages, *(self.digests[name] for name in environment)]
        # One that a running run uses is never changed.
        self._venv = f".shinobi/venvs/{hashlib.sha256(repr(contents).encode()).hexdigest()[:12]}"

    def _requirements(self, scratch: Path) -> Iterator[tuple[str, Path]]:
        for wheel in write_wheels(scratch):
            self._packages.append(name := f".shinobi/wheels/{wheel.name}")
            yield name, wheel
        for directory in self._delivery.search[:1]:
            if (path := Path(directory, "requirements.txt")).is_file():
                self._packages += ["--requirement", name := _far_name(path)]
                yield name, path

    def _choosing(self) -> list[str]:
        """Lines of bash that leave the environment's directory in `venv`."""
        lines = ["set -e", "here=$PWD", *self._config.setup, 'cd "$here"']
        if self._delivery.venv != "off":
            lines.append(f"venv={self._venv}")
        if self._delivery.venv == "use":
            lines.append("for own in .venv venv; do [ ! -x $own/bin/shinobi ] || venv=$own; done")
        return lines

    def preparation(self) -> str:
        """A script that builds the environment, if it is ours and isn't there."""
        if self._delivery.venv == "off":
            return ""
        install = f"-m pip install --quiet --disable-pip-version-check {shlex.join(self._packages)}"
        return "\n".join(
            [
                *self._choosing(),
                f'[ "$venv" = {self._venv} ] && [ ! -e $venv/complete ] || exit 0',
                'echo "Building an environment in $PWD/$venv"',
                f"{shlex.quote(self._config.python)} -m venv $venv",
                f"$venv/bin/python {install}",
                "touch $venv/complete",
            ]
        )

    def command(self) -> str:
        """A script that becomes the run."""
        delivery, python = self._delivery, shlex.quote(self._config.python)
        lines = [*self._choosing(), f"export {REMOTE_RUN}={delivery.run}"]
        if delivery.venv != "off":
            python = '"$PWD/$venv/bin/python"'
            lines.append('export PATH="$PWD/$venv/bin:$PATH"')
        for directory in map(_far_name, reversed(delivery.search)):
            lines.append(
                f'export PYTHONPATH="$PWD"/{shlex.quote(directory)}"${{PYTHONPATH:+:$PYTHONPATH}}"'
            )
        argv = shlex.join(map(self._far_argument, delivery.argv))
        return "\n".join([*lines, f"exec {python} -m shinobi {argv}"])

    def _far_argument(self, word: str) -> str:
        """One that names a file which is sent, as FILE, --option=FILE or FILE:TARGET."""
        option, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        file, colon, target = value.rpartition(":")
        for path, rest in ((value, ""), (file, colon + target)):
            is_outside = os.path.isabs(path) or path.startswith(("..", "~"))
            if is_outside and (name := self._given.get(os.path.realpath(os.path.expanduser(path)))):
                return option + equals + name + rest
        return word
