"""Finds the user's login for a registry, wherever Apptainer, Singularity, Docker or Podman keeps it."""

from __future__ import annotations

import base64
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runpack.base.errors import RunpackError
from runpack.freeze.image.bases.repository import HUB, HUB_API, RUNTIME_PREFIXES, Repository

_HUB_KEY = f"https://{HUB_API}/v1/"
_NAMING_A_FILE = ("APPTAINER_AUTH_FILE", "SINGULARITY_AUTH_FILE", "SINGULARITY_AUTHFILE", "REGISTRY_AUTH_FILE")
_TOKEN_USER = "<token>"  # with this name, a helper's secret is an identity token


@dataclass(frozen=True)
class Login:
    origin: str  # the file, helper or variable, for messages
    username: str = ""
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)  # an OAuth2 refresh token

    @property
    def basic(self) -> str:
        """The name and password, as both HTTP and an auth file have them."""
        return base64.b64encode(os.fsencode(f"{self.username}:{self.password}")).decode()


def find(repository: Repository) -> Login | None:
    # A bare DOCKER_PASSWORD comes last, since it is often set for one registry and holds for all.
    return _in_variables(*RUNTIME_PREFIXES) or _in_files(repository) or _in_variables("")


def key_of(repository: Repository) -> str:
    """The name under which Docker, and so a credential helper or a runtime, knows its registry."""
    return _HUB_KEY if repository.api_host == HUB_API else repository.host


def _in_variables(*prefixes: str) -> Login | None:
    for prefix in prefixes:
        if password := os.environ.get(name := f"{prefix}DOCKER_PASSWORD"):
            usernames = (os.environ.get(f"{other}DOCKER_USERNAME") for other in (prefix, *RUNTIME_PREFIXES, ""))
            return Login(name, next(filter(None, usernames), ""), password)
    return None


def _in_files(repository: Repository) -> Login | None:
    for file in _files():
        try:
            config = json.loads(file.read_bytes().strip() or "{}")
            if login := _from_helper(config, repository, file) or _from_entries(config, repository, file):
                return login
        except OSError:
            continue  # most are absent, and `sudo docker login` leaves one that only root can read
        except (ValueError, TypeError, AttributeError):
            hint = f"Repair or remove it, and log in again to {repository.host}."
            raise RunpackError(f"{file} is not a valid file of registry logins", hint) from None
    return None


def _files() -> Iterator[Path]:
    def folder(variable: str, default: str | Path) -> Path:
        return Path(os.environ.get(variable) or default)

    home = Path.home()
    yield from map(Path, filter(None, map(os.environ.get, _NAMING_A_FILE)))
    yield folder("APPTAINER_CONFIGDIR", home / ".apptainer") / "docker-config.json"
    yield folder("SINGULARITY_CONFIGDIR", home / ".singularity") / "docker-config.json"
    yield folder("DOCKER_CONFIG", home / ".docker") / "config.json"
    yield home / ".docker/config.json"  # Apptainer reads it whatever DOCKER_CONFIG says
    session = os.environ.get("XDG_RUNTIME_DIR")
    yield Path(session, "containers/auth.json") if session else Path(f"/run/containers/{os.getuid()}/auth.json")
    yield folder("XDG_CONFIG_HOME", home / ".config") / "containers/auth.json"
    yield home / ".dockercfg"


def _from_helper(config: dict[str, Any], repository: Repository, file: Path) -> Login | None:
    from docker import credentials

    helpers, key = config.get("credHelpers") or {}, key_of(repository)
    if not (name := helpers.get(key) or helpers.get(repository.host) or config.get("credsStore")):
        return None
    program = f"docker-credential-{name}"
    failure = f"cannot read your login for {repository.host}"
    if not shutil.which(program):
        raise RunpackError(f"{failure}: {program} is not on PATH", f"Install it, or take it out of {file}.")
    try:
        answer = credentials.Store(name).get(key)  # type: ignore[no-untyped-call]
        username, secret = answer["Username"], answer["Secret"]
    except credentials.CredentialsNotFound:
        return None
    except (credentials.StoreError, ValueError, KeyError, TypeError) as error:
        raise RunpackError(f"{failure} from {program}: {error}", f"Log in again: docker login {key}") from None
    return Login(program, identity_token=secret) if username == _TOKEN_USER else Login(program, username, secret)


def _from_entries(config: dict[str, Any], repository: Repository, file: Path) -> Login | None:
    """Podman's keys may name a namespace, and then the longest that fits counts."""
    written = config if file.name == ".dockercfg" else config.get("auths") or {}
    entries = {_plain(key): entry for key, entry in written.items()}
    path = _plain(str(repository))
    while path:
        entry = entries.get(path) or {}
        username, _, password = os.fsdecode(base64.b64decode(entry.get("auth") or "")).partition(":")
        username, password = username or entry.get("username") or "", password or entry.get("password") or ""
        if (token := entry.get("identitytoken") or "") or password:
            return Login(str(file), username, password, token)
        path = path.rpartition("/")[0]
    return None


def _plain(key: str) -> str:
    """A key as HOST[/NAMESPACE]. In one that is a URL, the path is the version of the API."""
    _, is_url, rest = key.rpartition("://")
    host, _, namespace = rest.partition("/")
    host = HUB if host in (HUB_API, f"registry-1.{HUB}") else host
    return host if is_url else f"{host}/{namespace}".rstrip("/")
