"""A pytest suite that any loader of cab files should pass."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import pytest

from shinobi.cli.targets import cabs_in
from shinobi.exceptions import CabLoadError
from shinobi.plugins import offers
from shinobi.schema.scope import Scope
from shinobi.testing.fixtures import Contract, Ninja


class LoaderContract(Contract):
    """Set the attributes below. The cab's tool need not be installed."""

    #: Such as ".yml".
    suffix: ClassVar[str]
    #: The text of a good file, and the name of a cab in it.
    sample: ClassVar[str]
    cab: ClassVar[str]
    #: Options for `ninja run`, and the command line that the cab must make of them.
    arguments: ClassVar[Sequence[str]]
    argv: ClassVar[Sequence[str]]
    #: The texts of files that must be refused.
    malformed: ClassVar[Sequence[str]]

    def write(self, content: bytes, name: str = "cabs") -> Path:
        """A file with the loader's suffix."""
        path = Path(name + self.suffix)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path

    def load(self, path: Path) -> Mapping[str, Scope]:
        """Every cab of the file, as the installed plugin reads it."""
        return dict(cabs_in(path))

    def assert_command_line(self, path: Path) -> None:
        """By a dry run of the real command."""
        shown = Ninja()("run", "--dryrun", f"{path}:{self.cab}", *self.arguments)
        assert shlex.join(self.argv) in shown

    def test_it_is_installed(self) -> None:
        assert self.suffix in offers("shinobi_loaders")

    def test_cabs_come_by_name_and_nothing_is_written(self) -> None:
        cabs = self.load(path := self.write(self.sample.encode()))
        assert self.cab in cabs
        assert all(isinstance(cab, Scope) and cab.name == name for name, cab in cabs.items())
        assert (os.listdir(), path.read_bytes()) == ([path.name], self.sample.encode())

    def test_command_line_from_an_awkward_path(self) -> None:
        self.assert_command_line(self.write(self.sample.encode(), "a b[1]/café"))

    def test_a_file_saved_on_windows(self) -> None:
        self.assert_command_line(self.write(self.sample.replace("\n", "\r\n").encode("utf-8-sig")))

    def test_bad_files_are_refused_by_name(self) -> None:
        for place, content in enumerate([b"\xff\xfe\x00\x9c", *map(str.encode, self.malformed)]):
            with pytest.raises(CabLoadError, match=f"bad{place}"):
                self.load(self.write(content, f"bad{place}"))

    def test_an_empty_file_and_a_directory_get_a_message(self) -> None:
        Path(f"directory{self.suffix}").mkdir()
        for path in (self.write(b"", "empty"), Path(f"directory{self.suffix}")):
            assert path.name in Ninja().fails("run", "--dryrun", f"{path}:{self.cab}")
