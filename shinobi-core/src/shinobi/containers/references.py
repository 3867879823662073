"""Image names, and what their registry says that they stand for."""

import json
import re
from typing import Any, NamedTuple

from shinobi.exceptions import BackendError

_NAME = re.compile(r"(?:docker://)?(\w[\w.:/-]*?)(?::(\w[\w.-]*))?(?:@(sha256:[0-9a-f]{64}))?")
_HUB = "docker.io"
_TIMEOUT = 5
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json,"
    " application/vnd.docker.distribution.manifest.list.v2+json,"
    " application/vnd.docker.distribution.manifest.v2+json"
)


class Reference(NamedTuple):
    """Such as quay.io/stimela2/wsclean:3.4, in its parts."""

    registry: str
    path: str
    tag: str
    digest: str | None

    @classmethod
    def parse(cls, image: str) -> "Reference":
        """Raises BackendError if `image` is not such a name."""
        if not (match := _NAME.fullmatch(image)):
            raise BackendError(f"{image!r} is not the name of an image in a registry")
        first, slash, rest = match[1].partition("/")
        if not slash or not (first == "localhost" or "." in first or ":" in first):
            first, rest = _HUB, match[1]
        path = f"library/{rest}" if first == _HUB and "/" not in rest else rest
        return cls(first, path, match[2] or "latest", match[3])

    @property
    def repository(self) -> str:
        """Without tag or digest."""
        return f"{self.registry}/{self.path}"

    @property
    def has_registry(self) -> bool:
        """Podman says "localhost" for that of an image that was built here."""
        return self.registry != "localhost"

    @property
    def is_plain_http(self) -> bool:
        """A registry on this machine is spoken to without TLS, as docker does."""
        return self.registry.partition(":")[0] in ("localhost", "127.0.0.1")

    def __str__(self) -> str:
        return (
            f"{self.repository}@{self.digest}" if self.digest else f"{self.repository}:{self.tag}"
        )


def registry_digest(reference: Reference) -> str | None:
    """The digest of that tag or digest; "" if the registry has none, None if it doesn't answer."""
    from http.client import HTTPException
    from urllib.error import HTTPError

    if not reference.has_registry:
        return None
    host = "registry-1.docker.io" if reference.registry == _HUB else reference.registry
    scheme = "http" if reference.is_plain_http else "https"
    url = f"{scheme}://{host}/v2/{reference.path}/manifests/{reference.digest or reference.tag}"
    try:
        try:
            reply = _request("HEAD", url, None)
        except HTTPError as refusal:
            if refusal.code != 401:
                raise
            reply = _request("HEAD", url, _authorisation(reference, refusal.headers))
        digest = reply.headers.get("Docker-Content-Digest", "")
        return digest if re.fullmatch(r"sha256:[0-9a-f]{64}", digest) else None
    except HTTPError as error:
        return "" if error.code == 404 else None
    except (OSError, HTTPException, ValueError, KeyError):
        return None


def _request(method: str, url: str, authorisation: str | None) -> Any:
    from urllib.request import Request, urlopen

    request = Request(url, method=method, headers={"Accept": _MANIFESTS})
    if authorisation:
        request.add_unredirected_header("Authorization", authorisation)
    return urlopen(request, timeout=_TIMEOUT)


def _authorisation(reference: Reference, headers: Any) -> str:
    """An anonymous token. Where that isn't enough, the engine asks, with the user's login."""
    from urllib.parse import urlencode

    challenge = dict(re.findall(r'(\w+)="([^"]*)"', headers.get("WWW-Authenticate", "")))
    realm = challenge.pop("realm")
    if not realm.startswith(("https://", "http://") if reference.is_plain_http else "https://"):
        raise ValueError(realm)
    with _request("GET", f"{realm}?{urlencode(challenge)}", None) as reply:
        answer = json.load(reply)
    return f"Bearer {answer.get('token') or answer['access_token']}"


def is_file_image(image: str) -> bool:
    """Whether `image` names a SIF file or a directory, and not something to pull."""
    path = image.partition("@sha256:")[0]
    return path.startswith(("/", ".", "~")) or (
        path.endswith((".sif", ".simg", ".img")) and "://" not in path
    )
