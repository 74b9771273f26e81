"""An image in a registry by its digest, and what a runtime needs to reach it as runpack did."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.freeze.image.bases import logins
from runpack.freeze.image.bases.mirrors import Mirror
from runpack.freeze.image.bases.repository import RUNTIME_PREFIXES, Repository

_OF_A_LOGIN = ("DOCKER_USERNAME", "DOCKER_PASSWORD")


@dataclass(frozen=True)
class Pinned:
    repository: Repository
    digest: str
    mirror: Mirror | None = None
    is_plain_http: bool = False

    def __str__(self) -> str:
        return f"{self.repository}@{self.digest}"


def environment(pins: Sequence[Pinned], env: dict[str, str], with_login: bool) -> dict[str, str]:
    """A runtime's variables for pulling. `with_login` is for one that cannot be given an auth file."""
    if not pins:
        return env
    # A login in variables beats every file, and goes to every registry.
    rivals = {prefix + name for prefix in (*RUNTIME_PREFIXES, "") for name in _OF_A_LOGIN}
    found = {
        login and (login.username, login.password) for login in (logins.find(p.repository) for p in pins if with_login)
    }
    settings = {"NOHTTPS": "true"} if all(pin.is_plain_http for pin in pins) else {}
    if len(found) == 1 and (login := found.pop()) and login[1]:
        settings |= dict(zip(_OF_A_LOGIN, login, strict=True))
    kept = {name: value for name, value in env.items() if name not in rivals}
    return kept | {prefix + name: value for name, value in settings.items() for prefix in RUNTIME_PREFIXES}


def write_auth_file(pins: Sequence[Pinned], file: Path) -> None:
    """Write the logins for these images and their mirrors, and no others, in Docker's format."""
    entries: dict[str, dict[str, str]] = {}
    for repository in (*(pin.repository for pin in pins), *(pin.mirror.repository for pin in pins if pin.mirror)):
        if login := logins.find(repository):
            entry = {"auth": login.basic} if login.username else {}
            entry |= {"identitytoken": login.identity_token} if login.identity_token else {}
            # The runtime tries the longer key first, so two images of one registry can have different logins.
            entries |= dict.fromkeys((logins.key_of(repository), f"{repository.api_host}/{repository.name}"), entry)
    file.touch(0o600)
    file.write_text(json.dumps({"auths": entries}))


def advice(pins: Sequence[Pinned]) -> list[str]:
    """What to know when a pull has failed."""
    return [
        f"{pin.mirror.file} has Apptainer pull {pin.repository} from the mirror {pin.mirror.repository.host}."
        for pin in pins
        if pin.mirror
    ]
