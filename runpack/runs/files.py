"""files.json: what a run did with files that are not its own, as the watcher saw it.

Paths are those in the container, with their links followed, so they are the same in a run and in its reproduction.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, StringConstraints

from runpack.agent.watcher.notes import WRITES, Stamp, Use
from runpack.base.model import AbsolutePath, FileName, Model
from runpack.base.regex import Regex
from runpack.bundle.fingerprint import is_complete
from runpack.bundle.manifest import FORMAT, parse_saved

UNDECLARED = "undeclared data"  # the key among a record's inputs for the changes in what the notes name
READS = Use.READ | Use.STARTED

_IN_HOME = Regex(r"/\.[^/]+")


class FileUse(Model):
    """A file, a folder, or with `files` a crowd of paths somewhere below one folder."""

    path: AbsolutePath
    uses: Annotated[int, Field(ge=0, lt=1 << 16)]  # of `Use`
    is_folder: bool = False
    files: NonNegativeInt = 0
    before: Stamp | None = None  # of a file that was there before the run
    digest: str = ""  # of its content then. Empty if that was not read, or was gone when the results were taken
    is_private: bool = False  # it may hold a credential, so it has no digest
    # What a folder that was listed held before the run, unless that was very much.
    file_names: tuple[FileName, ...] | None = None
    folder_names: tuple[FileName, ...] = ()

    def has(self, uses: Use) -> bool:
        return bool(self.uses & uses.value)

    @property
    def is_written(self) -> bool:
        return self.has(WRITES)

    @property
    def was_there(self) -> bool:
        if self.files:
            return self.uses != Use.MISSED
        return not self.has(Use.CREATED | Use.MISSED) if self.is_folder else self.before is not None

    @property
    def is_input(self) -> bool:
        """Whether what it held before the run may have reached the program."""
        return self.was_there and (self.has(READS | Use.LISTED) or (self.has(Use.UPDATED) and not self.is_folder))

    def change_to(self, later: FileUse) -> str | None:
        """How the file that another run found differs, in the words of `Changes`."""
        if not (self.before and later.before) or self.before == later.before:
            return None
        digests = [use.digest.partition("@")[0] for use in (self, later)]
        if self.before.size != later.before.size or (all(digests) and digests[0] != digests[1]):
            return "changed"
        return None if all(digests) and is_complete(self.digest) else "unverified"


class Files(Model):
    format: int = FORMAT
    entries: tuple[FileUse, ...] = ()
    links: dict[AbsolutePath, Annotated[str, StringConstraints(pattern=r"^[^\x00]+$")]] = {}  # on the way to those
    places: dict[AbsolutePath, AbsolutePath] = {}  # where on the host each of these folders was
    stand_ins: dict[AbsolutePath, AbsolutePath] = {}  # of a reproduction: where it wrote instead
    hub_refs: dict[AbsolutePath, Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]] = {}  # branch files
    caches: tuple[AbsolutePath, ...] = ()  # of libraries, apart from the dot files in home
    home: AbsolutePath | None = None  # with its links followed
    spans: tuple[tuple[float, float], ...] = ()  # when it was at work, after those of the runs that it repeats
    unwatched: tuple[str, ...] = ()
    code: dict[AbsolutePath, str] = {}  # in an archive: the member with the copy of each file of unfrozen code
    names: dict[AbsolutePath, str] = {}  # how the results in these paths are named, such as paths/out
    crowded: tuple[str, ...] = ()  # the names of the folders whose results were told by their times alone

    @classmethod
    def saved(cls, file: Path) -> Files | None:
        """None for a run that has not ended, or that an earlier release recorded."""
        return parse_saved(cls, file.read_bytes(), str(file)) if file.is_file() else None

    def on_host(self, path: str) -> str:
        return moved(path, self.places)

    def written_at(self, path: str) -> str:
        return moved(path, self.stand_ins) if holder_of(path, self.stand_ins) else self.on_host(path)

    def is_cache(self, path: str) -> bool:
        """Whether it is a library's cache or a setting, and so no result."""
        return bool(self.dot_file(path) or holder_of(path, self.caches)) or is_bytecode(path)

    def is_setting(self, path: str) -> bool:
        return self.dot_file(path) not in ("", ".cache") and not holder_of(path, self.caches)

    def dot_file(self, path: str) -> str:
        """The name of the dot file or folder in home that holds `path`, if one does."""
        found = self.home and path.startswith(self.home) and _IN_HOME.match(path, len(self.home))
        return found[0][1:] if found else ""


def is_bytecode(path: str) -> bool:
    """Whether it is a `__pycache__` folder, or lies in one."""
    return "/__pycache__/" in f"{path}/"


def upwards(path: str) -> Iterator[str]:
    """An absolute path and the folders above it, apart from the root."""
    while path.strip("/"):
        yield path
        path = posixpath.dirname(path)


def holder_of(path: str, folders: Collection[str]) -> str | None:
    """The innermost of `folders` that is `path` or holds it."""
    return next((folder for folder in upwards(path) if folder in folders), None)


def moved(path: str, places: Mapping[str, str]) -> str:
    holder = holder_of(path, places)
    return (places[holder].rstrip("/") + path[len(holder) :] or "/") if holder else path
