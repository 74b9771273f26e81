"""Temporary files bear the name of their process, so that what a killed one left can be told from work in hand."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import secrets
import time
from pathlib import Path

_FORGOTTEN_AFTER = 2 * 86400


def tag() -> str:
    """A part of a file name that no other has."""
    return f"{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"


def is_tagged(name: str) -> bool:
    return bool(re.search(r"\.[0-9a-f]{12}-\d+-[0-9a-f]{8}\b", name))


def is_alive(name: str) -> bool | None:
    """Whether the process in this file name still runs. None if it is on another machine."""
    if not (tagged := re.search(rf"\.{_machine()}-(\d{{1,9}})-", name)):
        return None
    try:
        os.kill(int(tagged[1]), 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def is_abandoned(path: Path) -> bool:
    if (alive := is_alive(path.name)) is not None:
        return not alive
    try:
        return time.time() - path.lstat().st_mtime > _FORGOTTEN_AFTER
    except FileNotFoundError:
        return False


@functools.cache
def _machine() -> str:
    """The same for exactly those processes that share their pids. A host name would not do in a container."""
    identity = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
