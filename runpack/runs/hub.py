"""Recognises the paths of a Hugging Face cache, wherever that lies."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from runpack.base.regex import Regex
from runpack.runs.files import READS, FileUse

_PATH = Regex(
    r"(?P<cache>/.*?)/(?P<folder>(?:models|datasets|spaces)--[^/]+)(?:/(?P<part>[^/]+)(?:/(?P<rest>.+))?)?", re.S
)
_IN_CACHE = (".locks", "blobs", "version.txt", "CACHEDIR.TAG")
_IN_HOME = ("hub", "datasets", "xet", "modules", "assets", "metrics", "evaluate", "accelerate", "token")


class HubPath(NamedTuple):
    cache: str
    folder: str  # the repository's, such as models--org--name
    part: str  # snapshots, refs, blobs or .no_exist
    rest: str

    @property
    def repository(self) -> str:
        return self.folder.removeprefix("models--").replace("--", "/")

    @property
    def revision(self) -> str:
        return self.rest.partition("/")[0] if self.part == "snapshots" else ""

    @property
    def is_in_snapshot(self) -> bool:
        return self.part == "snapshots" and "/" in self.rest

    @property
    def download_command(self) -> str:
        kind, _, name = self.folder.partition("--")
        options = [] if kind == "models" else ["--repo-type", kind.removesuffix("s")]
        return shlex.join(["hf", "download", name.replace("--", "/"), "--revision", self.revision, *options])


def parse(path: str) -> HubPath | None:
    found = "--" in path and _PATH.fullmatch(path)
    return HubPath(*found.groups("")) if found and found["cache"].rpartition("/")[2] != ".locks" else None


def revisions(entries: Iterable[FileUse]) -> dict[str, tuple[str, ...]]:
    """Those that a run read from, by repository."""
    used: dict[str, set[str]] = {}
    in_caches = [(entry, found) for entry in entries if entry.was_there and (found := parse(entry.path))]
    crowded = {found.folder for entry, found in in_caches if entry.files}
    for entry, found in in_caches:
        if found.revision and ((found.is_in_snapshot and entry.has(READS)) or found.folder in crowded):
            used.setdefault(found.repository, set()).add(found.revision)
    return {name: tuple(sorted(found)) for name, found in sorted(used.items())}


def folders_of_home(home: str) -> list[str]:
    """What the libraries keep in HF_HOME. The user may keep other things there."""
    return [f"{home}/{name}" for name in _IN_HOME]


def folders_around(found: HubPath) -> list[str]:
    """What belongs to the cache that holds `found`."""
    home, name = posixpath.split(found.cache)
    beside = folders_of_home(home.rstrip("/")) if name == "hub" else []
    return [f"{found.cache}/{name}" for name in (found.folder, *_IN_CACHE)] + beside
