"""Images in a registry. A tag is first resolved to a digest, and that is what is pulled, recorded and cached."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass, replace
from email.message import Message
from http.client import HTTPException
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.credentials.names import without_credentials
from runpack.freeze.image.bases import builder
from runpack.freeze.image.source import Base, ImageRequest

_HUB, _HUB_API = "docker.io", "index.docker.io"  # where a name with no host is
_REFERENCE = re.compile(
    r"(?:(?P<host>localhost|[\w.-]+:\d+|[\w-]+(?:\.[\w-]+)+)/)?(?P<name>[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_PREFIXES = ("APPTAINER", "SINGULARITY")
_TIMEOUT = 30


@dataclass(frozen=True)
class Pinned:
    host: str
    name: str
    digest: str
    is_plain_http: bool = False

    def __str__(self) -> str:
        return f"{self.host}/{self.name}@{self.digest}"

    def access(self) -> dict[str, str]:
        """The variables with which a runtime reaches it as runpack did."""
        settings = dict(zip(("DOCKER_USERNAME", "DOCKER_PASSWORD"), _login(self.host) or (), strict=False))
        settings |= {"NOHTTPS": "true"} if self.is_plain_http else {}
        return {f"{prefix}_{name}": value for name, value in settings.items() for prefix in _PREFIXES}


def pull(request: ImageRequest) -> Base:
    scheme, _, reference = request.source.partition("://")
    pinned = resolve(reference)
    source = f"{scheme.lower()}://{pinned}"
    blob = request.once("base", source, lambda: builder.build(request, source, pinned.access()))
    return Base(blob, source, is_converted=source.startswith("docker"))


def resolve(reference: str) -> Pinned:
    """Pin a reference to a digest. One that has a digest already needs no network."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        shown = without_credentials(f"docker://{reference}")
        hint = "Write [HOST/]NAME[:TAG][@sha256:DIGEST], with the name in lower case and no login."
        raise RunpackError(f'"{shown}" is not the name of an image in a registry', hint)
    host = parts["host"] or _HUB
    name = f"library/{parts['name']}" if host in (_HUB, _HUB_API) and "/" not in parts["name"] else parts["name"]
    pinned = Pinned(host, name, parts["digest"] or "")
    if pinned.digest:
        return pinned
    for scheme in _schemes(host):
        url = f"{scheme}://{_HUB_API if host == _HUB else host}/v2/{name}/manifests/{parts['tag'] or 'latest'}"
        try:
            return replace(pinned, digest=_digest_at(url, host), is_plain_http=scheme == "http")
        except urllib.error.HTTPError as error:
            raise _refusal(error.code, reference, host) from None
        except (OSError, HTTPException, ValueError, KeyError) as error:
            problem = getattr(error, "reason", error)
    raise RunpackError(
        f"cannot ask {host} what {reference} is now: {problem}",
        "Build on a node that reaches it. An image that is in the store needs no network if you name it by its digest.",
    )


def _schemes(host: str) -> list[str]:
    is_loopback = re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", host)
    asked = (os.environ.get(f"{prefix}_{name}", "") for prefix in _PREFIXES for name in ("NOHTTPS", "NO_HTTPS"))
    return ["https", "http"] if is_loopback or any(value.lower() in ("1", "true") for value in asked) else ["https"]


def _digest_at(url: str, host: str) -> str:
    """Ask a registry for a digest, by HEAD, which no registry counts as a pull."""
    authorization = None
    try:
        headers, _ = _ask("HEAD", url, None)
    except urllib.error.HTTPError as error:
        if error.code != 401:
            raise
        authorization = _answer(error.headers.get("WWW-Authenticate", ""), _login(host))
        headers, _ = _ask("HEAD", url, authorization)
    digest = headers.get("Docker-Content-Digest")
    return digest or "sha256:" + hashlib.sha256(_ask("GET", url, authorization)[1]).hexdigest()


def _answer(challenge: str, login: tuple[str, str] | None) -> str | None:
    basic = "Basic " + base64.b64encode(":".join(login).encode()).decode() if login else None
    if not challenge.lower().startswith("bearer"):
        return basic
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm = fields.pop("realm")
    if not realm.startswith(("https://", "http://")):
        raise ValueError(f"it asks for a login at {realm}")
    granted = json.loads(_ask("GET", f"{realm}?{urllib.parse.urlencode(fields)}", basic)[1])
    return f"Bearer {granted.get('token') or granted['access_token']}"


def _ask(method: str, url: str, authorization: str | None) -> tuple[Message, bytes]:
    question = urllib.request.Request(url, method=method, headers={"Accept": _MANIFESTS})
    if authorization:
        question.add_unredirected_header("Authorization", authorization)
    with urllib.request.urlopen(question, timeout=_TIMEOUT) as response:
        return response.headers, response.read()


def _login(host: str) -> tuple[str, str] | None:
    from docker import auth, errors

    for prefix in _PREFIXES:
        if password := os.environ.get(f"{prefix}_DOCKER_PASSWORD"):
            return os.environ.get(f"{prefix}_DOCKER_USERNAME", ""), password
    saved = [Path.home() / f".{prefix.lower()}/docker-config.json" for prefix in _PREFIXES]
    for file in (*map(str, filter(Path.exists, saved)), None):  # None is Docker's own, with its credential helpers
        try:
            entry = auth.load_config(file).resolve_authconfig(host) or {}
        except (errors.DockerException, ValueError) as error:
            raise RunpackError(
                f"cannot read your login for {host}: {error}", f"Log in again: docker login {host}"
            ) from None
        fields = {name.lower(): value for name, value in entry.items()}
        if fields.get("password"):
            return fields["username"], fields["password"]
    return None


def _refusal(status: int, reference: str, host: str) -> RunpackError:
    if status in (401, 403):
        return RunpackError(
            f"{host} denies you {reference}: it is private, or there is no such image",
            f"Check the name, and log in: apptainer registry login --username NAME docker://{host}",
        )
    if status == 404:
        return RunpackError(f"{host} has no image {reference}", "Check its name and its tag.")
    return RunpackError(f"{host} answered with status {status} for {reference}", "Try again later.")
