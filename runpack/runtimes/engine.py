"""Reaches the Docker engine that DOCKER_HOST names, or the default one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from runpack.base.errors import RunpackError

if TYPE_CHECKING:
    from docker import APIClient

_SECONDS_TO_ANSWER = 10
_SECONDS_TO_WORK = 24 * 3600  # the engine is silent while it imports or saves an image


def connect() -> APIClient:
    import docker  # slow to import, and most commands do without

    try:
        api = docker.from_env(timeout=_SECONDS_TO_ANSWER).api
    except docker.errors.DockerException as error:
        where = os.environ.get("DOCKER_HOST") or "its default socket"
        denied = "PermissionError" in str(error)
        raise RunpackError(
            f"you may not use the Docker engine at {where}" if denied else f"no Docker engine answers at {where}",
            "Ask to be added to the docker group." if denied else "Start Docker, or set DOCKER_HOST.",
        ) from None
    api.timeout = _SECONDS_TO_WORK
    return api


def find() -> APIClient | None:
    try:
        return connect()
    except RunpackError:
        return None


@contextmanager
def failures(doing: str, hint: str = "") -> Iterator[None]:
    """Turns what the engine refuses, and a lost connection, into an error that completes "Docker could not"."""
    from docker.errors import DockerException

    try:
        yield
    except (DockerException, OSError) as error:
        raise RunpackError(f"Docker could not {doing}: {getattr(error, 'explanation', None) or error}", hint) from None
