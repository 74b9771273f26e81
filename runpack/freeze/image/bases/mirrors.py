"""Reads registries.conf, to find the mirror from which Apptainer will pull an image.

Of containers-registries.conf(5), Apptainer follows only the first mirror of a table that covers a whole registry.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from runpack.base.errors import RunpackError
from runpack.freeze.image.bases.repository import HUB, HUB_API, Repository

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SYSTEM_FILE = Path("/etc/containers/registries.conf")


class Mirror(NamedTuple):
    repository: Repository
    file: Path  # that names it
    knows_tags: bool  # False where the site trusts it only with digests


def find(repository: Repository) -> Mirror | None:
    """Raises RunpackError for a file that is not valid, with which Apptainer uses no mirror."""
    by_prefix: dict[str, Mirror | None] = {}
    for file in _files():
        try:
            tables = tomllib.loads(file.read_text("utf-8")).get("registry", [])
            by_prefix |= {_prefix(table): _first_mirror(table, repository, file) for table in reversed(tables)}
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise RunpackError(f"no mirror is used, since {file} cannot be read: {error}") from None
    for host in (HUB_API, HUB) if repository.api_host == HUB_API else (repository.host,):
        if fitting := [prefix for prefix in by_prefix if _covers(prefix, host)]:
            return by_prefix[max(fitting, key=len)]
    return None


def _files() -> list[Path]:
    """A later one replaces the tables of an earlier one. A user's own main file hides all of the system's."""
    own = Path.home() / ".config/containers/registries.conf"
    mains = [own] if os.path.exists(own) else [SYSTEM_FILE, own]
    files = (file for main in mains for file in (main, *sorted(Path(f"{main}.d").glob("*.conf"))))
    return list(filter(os.path.isfile, files))


def _prefix(table: dict[str, Any]) -> str:
    return str(table.get("prefix") or table["location"]).rstrip("/")


def _covers(prefix: str, host: str) -> bool:
    """A prefix with no port covers each port of its host."""
    names = (host, host.partition(":")[0])
    return any(name.endswith(prefix[1:]) for name in names) if prefix.startswith("*.") else prefix in names


def _first_mirror(table: dict[str, Any], repository: Repository, file: Path) -> Mirror | None:
    if not table.get("mirror"):
        return None
    first = table["mirror"][0]
    host, _, name = f"{first['location'].rstrip('/')}/{repository.name}".partition("/")
    only_digests = table.get("mirror-by-digest-only") or first.get("pull-from-mirror") == "digest-only"
    return Mirror(Repository(host, name, bool(first.get("insecure"))), file, not only_digests)
