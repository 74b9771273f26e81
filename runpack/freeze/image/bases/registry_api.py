"""Asks a registry which digest a tag has, by the OCI distribution API and Docker's token authentication."""

from __future__ import annotations

import hashlib
import json
import re
import urllib.request
from email.message import Message
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin, urlsplit

from runpack.base.errors import RunpackError
from runpack.freeze.image.bases import logins
from runpack.freeze.image.bases.logins import Login
from runpack.freeze.image.bases.repository import Repository

DIGEST = "sha256:[0-9a-f]{64}"

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"
)
_REDIRECTS, _MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
_TIMEOUT = 30


class Answer(NamedTuple):
    digest: str
    is_plain_http: bool


class _Reply(NamedTuple):
    url: str  # after redirects
    status: int
    headers: Message
    body: bytes


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib's own cannot keep a login within a host, and turn HEAD into GET."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def look_up(repository: Repository, tag: str) -> Answer:
    for scheme in repository.schemes:
        try:
            return Answer(_digest(scheme, repository, tag), scheme == "http")
        except (OSError, HTTPException) as error:
            problem = getattr(error, "reason", error)
        except ValueError as error:  # it has answered, so another scheme would not help
            problem = error
            break
    raise RunpackError(
        f"cannot ask {repository.host} what {repository.name}:{tag} is now: {problem}",
        "Build on a node that reaches it. An image that is in the store needs no network if you name it by its digest.",
    )


def _digest(scheme: str, repository: Repository, tag: str) -> str:
    """By HEAD where that tells it, which no registry counts as a pull."""
    url, image = f"{scheme}://{repository.api_host}/v2/{repository.name}/manifests/{tag}", f"{repository.name}:{tag}"
    login = authorization = None
    reply = _ask("HEAD", url)
    if reply.status == 401 and _may_share_login(url, reply.url):
        login = logins.find(repository)
        authorization = _authorization(reply, login, repository)
        reply = _ask("HEAD", url, authorization) if authorization else reply
    if reply.status == 200:
        if re.fullmatch(DIGEST, digest := reply.headers.get("Docker-Content-Digest", "")):
            return digest
        if (reply := _ask("GET", url, authorization)).status == 200:
            if "schemaVersion" not in _as_object(reply.body):  # such as the page of a proxy
                raise ValueError("its answer is not a manifest")
            return "sha256:" + hashlib.sha256(reply.body).hexdigest()
    if reply.status == 401 and not _may_share_login(url, reply.url):
        other = urlsplit(reply.url).netloc
        raise RunpackError(
            f"{repository.host} sends you on to {other} for {image}, and that wants a login of its own",
            f"Name the image by its place on {other}.",
        )
    raise _refusal(reply.status, repository.host, image, login)


def _authorization(denial: _Reply, login: Login | None, repository: Repository) -> str | None:
    """The header that answers a registry's challenge. None if there is no login, or its token server declines it."""
    basic = f"Basic {login.basic}" if login else None
    challenges = denial.headers.get_all("WWW-Authenticate") or []
    if not (bearer := next((text for text in challenges if text.lower().startswith("bearer")), None)):
        return basic
    fields = {
        name.lower(): quoted or bare for name, quoted, bare in re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', bearer)
    }
    realm = fields.get("realm", "")
    if urlsplit(realm).scheme not in ("https", urlsplit(denial.url).scheme):
        raise ValueError(f'it asks for a login at "{realm}", which is not an HTTPS address')
    wish = {"service": fields.get("service", ""), "scope": fields.get("scope") or f"repository:{repository.name}:pull"}
    wish = {name: value for name, value in wish.items() if value}
    reply = None
    if login and login.identity_token:
        grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "runpack"}
        reply = _ask("POST", realm, form=urlencode(grant | wish).encode())
    if not reply or reply.status == 404:  # not every token server has OAuth2
        reply = _ask("GET", f"{realm}{'&' if '?' in realm else '?'}{urlencode(wish)}", basic)
    if reply.status in (400, 401, 403):  # OAuth2 says 400 of a token that has expired
        return None
    granted = _as_object(reply.body)
    if not (token := granted.get("token") or granted.get("access_token")):
        raise ValueError(f"{realm} answered with status {reply.status}, and gave no token")
    return f"Bearer {token}"


def _ask(method: str, url: str, authorization: str | None = None, form: bytes | None = None) -> _Reply:
    """Follow redirects. A login goes only to the server that it was meant for."""
    opener, place = urllib.request.build_opener(_NoRedirects), url
    for _ in range(_MOST_REDIRECTS):
        is_trusted = _may_share_login(url, place)
        if urlsplit(place).scheme not in ("https", "http") or (form and not is_trusted):
            raise ValueError(f"{url} redirects to {place.partition('?')[0]}")
        headers = {"Accept": _MANIFESTS} | ({"Authorization": authorization} if authorization and is_trusted else {})
        try:
            response = opener.open(urllib.request.Request(place, form, headers, method=method), timeout=_TIMEOUT)
        except HTTPError as error:
            response = error
        with response:
            if response.status not in _REDIRECTS:
                return _Reply(place, response.status, response.headers, response.read())
            place = urljoin(place, response.headers.get("Location", ""))
    raise ValueError(f"{url} redirects without end")


def _may_share_login(first: str, second: str) -> bool:
    """Whether both are on one server, or the second is the first's own HTTPS."""
    old, new = (
        (url.hostname, url.scheme, url.port or (443 if url.scheme == "https" else 80))
        for url in map(urlsplit, (first, second))
    )
    return old == new or (old, new) == ((old[0], "http", 80), (old[0], "https", 443))


def _as_object(body: bytes) -> dict[str, Any]:
    try:
        data = json.loads(body)
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}


def _refusal(status: int, host: str, image: str, login: Login | None) -> RunpackError:
    command = f"apptainer registry login --username NAME docker://{host}"
    if status in (401, 403) and login:
        return RunpackError(
            f"{host} denies you {image}, with the login from {login.origin}",
            f"Check the name. If that login has expired, renew it, or remove it and use: {command}",
        )
    if status in (401, 403):
        return RunpackError(
            f"{host} denies you {image}: it is private, or there is no such image",
            f"Check the name, and log in: {command}",
        )
    if status == 404:
        return RunpackError(f"{host} has no image {image}", "Check its name and its tag.")
    return RunpackError(f"{host} answered with status {status} for {image}", "Try again later.")
