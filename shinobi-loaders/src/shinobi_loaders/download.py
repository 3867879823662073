"""`ninja download`: a library's cab files from GitHub. None of its code is kept."""

import io
import json
import re
import tarfile
import tempfile
import zlib
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import quote
from urllib.request import urlopen

import click

from shinobi.exceptions import ShinobiError
from shinobi_loaders.installed import DOWNLOADS

MAX_BYTES = 64 << 20
_API = "https://api.github.com/repos/caracal-pipeline/cult-cargo"
_PACKAGE = "cultcargo"
_SUFFIXES = (".yml", ".yaml", ".conf", ".stimela")
# Marks a directory as ours to replace.
_STAMP = ".downloaded"


class DownloadError(ShinobiError):
    """A library could not be fetched or unpacked."""


@click.command()
@click.option("--cult-cargo", is_flag=True, help="The library to get.")
@click.option(
    "--version", default="latest", help="A tag, branch or commit; or latest, the default."
)
@click.option(
    "--dest-dir",
    type=click.Path(path_type=Path, file_okay=False),
    default=DOWNLOADS / _PACKAGE,
    show_default=True,
    help="Where to put it. `ninja run NAME` looks only in the default.",
)
@click.option("--repository", metavar="URL", default=_API, help="The API URL of a fork or mirror.")
def download(cult_cargo: bool, version: str, dest_dir: Path, repository: str) -> None:
    """Download the cab files of a library."""
    if not cult_cargo:
        raise click.UsageError("say which library: --cult-cargo")
    if dest_dir.exists() and any(dest_dir.iterdir()) and not (dest_dir / _STAMP).exists():
        raise DownloadError(f"{dest_dir} holds other files; name a new directory with --dest-dir")
    if version == "latest":
        version = _latest(_fetch(f"{repository}/tags?per_page=100"))
    files = _cab_files(_fetch(f"{repository}/tarball/{quote(version)}"))
    _replace(dest_dir.resolve(), files | {_STAMP: f"{version}\n".encode()})
    click.echo(f"cult-cargo {version}: {len(files)} files in {dest_dir}")


def _fetch(url: str) -> bytes:
    try:
        with urlopen(url, timeout=60) as response:
            data: bytes = response.read(MAX_BYTES + 1)
    except (OSError, ValueError, HTTPException) as error:
        hint = "check --version and the network, or `pip install --no-deps cult-cargo`"
        raise DownloadError(f"can't get {url}: {error}; {hint}") from None
    if len(data) > MAX_BYTES:
        raise DownloadError(f"{url} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return data


def _latest(listing: bytes) -> str:
    try:
        names = [tag["name"] for tag in json.loads(listing)]
        releases = [name for name in names if re.fullmatch(r"v\d+(\.\d+)*", name)]
        return str(max(releases, key=lambda name: [int(part) for part in name[1:].split(".")]))
    except (ValueError, TypeError, KeyError):
        raise DownloadError("the repository lists no release; name one with --version") from None


def _cab_files(archive: bytes) -> dict[str, bytes]:
    files, total = {}, 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for member in tar:
                if (total := total + member.size + tarfile.BLOCKSIZE) > MAX_BYTES:
                    raise DownloadError(f"the archive holds more than {MAX_BYTES >> 20} MiB")
                parts = PurePosixPath(member.name).parts[1:]
                is_ours = parts[:1] == (_PACKAGE,) and ".." not in parts and member.isfile()
                if (
                    is_ours
                    and member.name.endswith(_SUFFIXES)
                    and (file := tar.extractfile(member))
                ):
                    files["/".join(parts[1:])] = file.read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise DownloadError(f"the download is damaged ({error}); try again") from None
    if not files:
        raise DownloadError(f"that version has no cab files in {_PACKAGE}/")
    return files


def _replace(directory: Path, files: dict[str, bytes]) -> None:
    """An earlier download stays as it is until the new one is complete."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=directory.parent) as scratch:
        new = Path(scratch, "new")
        for name, data in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(data)
        if directory.exists():
            directory.rename(Path(scratch, "old"))
        new.rename(directory)
