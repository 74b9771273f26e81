"""The kinds of host path, and what each means. Manifests and records store a kind's name; code asks for its traits.

The table lies below paths/, since manifests and records need it too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Protocol

# The kinds that a manifest may hold. The others occur only in a run's record.
ManifestKind = Literal["input", "output", "mount", "existing", "prefix", "missing", "absent"]


@dataclass(frozen=True, kw_only=True)
class PathKind:
    """The traits of one kind of path."""

    wording: str = ""  # how `build` and `inspect` describe it; {source} is what is mounted
    is_declared: bool = False  # the recipe lists it under a name, which templates can use
    is_discovered: bool = False  # found in a command, a variable or a config, and used in place
    is_auxiliary: bool = False  # it only serves the binding whose name it has
    is_read_only: bool = False
    is_created: bool = False  # runpack makes the folder, which must be writable
    is_per_run: bool = False  # each run has its own, unless `--path` names one
    is_shared: bool = False  # other jobs write there too, so a change says nothing about this run
    is_cache: bool = False  # a library's, which runpack mounts unasked
    is_fingerprinted: bool = False  # at build time
    is_dataset: bool = False  # a link in it must lead to the host's file, never to the image's
    is_part_of_folder: bool = False  # what is mounted is a folder above it
    is_to_come: bool = False  # the program is expected to create it
    is_optional: bool = False  # a run does without it
    is_link_target: bool = False  # a symlink chose it, and no person
    is_stand_in: bool = False  # it lies in the run's own folder

    @property
    def is_prefix(self) -> bool:
        """Whether it stands for the files whose names it begins."""
        return self.is_part_of_folder and not self.is_to_come

    @property
    def is_whole(self) -> bool:
        """Whether its mount can be relied on to show all that lies below it."""
        return not (self.is_part_of_folder or self.is_optional)

    @property
    def is_input(self) -> bool:
        return self.is_declared and self.is_read_only


KINDS = {
    "input": PathKind(
        wording="input, read-only", is_declared=True, is_read_only=True, is_fingerprinted=True, is_dataset=True
    ),
    "output": PathKind(wording="output; each run gets its own", is_declared=True, is_created=True, is_per_run=True),
    "mount": PathKind(wording="shared and writable", is_declared=True, is_created=True, is_shared=True),
    "existing": PathKind(wording="in place and writable", is_discovered=True, is_fingerprinted=True),
    # `corpus`, for corpus.bin and corpus.idx.
    "prefix": PathKind(
        wording="a prefix of files, in place and writable",
        is_discovered=True,
        is_fingerprinted=True,
        is_dataset=True,
        is_part_of_folder=True,
    ),
    "missing": PathKind(
        wording="missing; reached through {source}", is_discovered=True, is_part_of_folder=True, is_to_come=True
    ),
    # Neither it nor a usable parent existed. It may be a path in the image, or no path at all.
    "absent": PathKind(
        wording="not on this machine; mounted if it exists when the bundle is run", is_discovered=True, is_optional=True
    ),
    "link": PathKind(is_auxiliary=True, is_read_only=True, is_link_target=True),
    # The real folder behind a reproduction's stand-in.
    "origin": PathKind(is_auxiliary=True, is_read_only=True),
    # A reproduction's own folder, in place of one of the host's that the watcher's notes name.
    "stand_in": PathKind(is_auxiliary=True, is_stand_in=True),
    "cache": PathKind(is_cache=True),
}


class _HasKind(Protocol):
    @property
    def kind(self) -> str: ...


def kind_of(path: _HasKind) -> PathKind:
    """The traits of a manifest's path or a record's binding. A kind from a later release has none."""
    return KINDS.get(path.kind) or PathKind()
