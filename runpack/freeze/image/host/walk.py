"""Lists and weighs folders of software, which may hold files that the user cannot read."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator

from runpack.freeze.image.entries import Folder, HostFile, ImageEntry, Link
from runpack.freeze.image.stat_cache import Stamp, StatCache, stamp_of

LARGE = 100_000_000
# conda's base environment holds all the others, and its downloads.
NOT_OF_A_PREFIX = ("envs", "pkgs", "conda-bld", ".git")


def entries_at(
    path: str, stats: StatCache, look: Callable[[str], Stamp | None], is_wanted: Callable[[str, Stamp], bool]
) -> Iterator[tuple[str, ImageEntry]]:
    """A file, a symlink as it is, or a folder with all that it holds. `stats` remembers the folders."""
    stamp = look(path)
    if not stamp or not is_wanted(path, stamp):
        return
    if stat.S_ISLNK(stamp.mode):
        yield path, Link(os.readlink(path))
    elif stat.S_ISREG(stamp.mode) and os.access(path, os.R_OK):
        yield path, HostFile(path, stamp)
    elif stat.S_ISDIR(stamp.mode) and can_list(path):
        yield path, Folder()
        for name in stats.names(path):
            yield from entries_at(f"{path}/{name}", stats, look, is_wanted)


def can_list(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)


def is_larger(folder: str, limit: int = LARGE) -> bool:
    """Whether a folder takes more than `limit` bytes. The walk ends there, so it is quick on any data set."""
    waiting = [folder]
    while waiting and limit >= 0:
        if not can_list(current := waiting.pop()):
            continue
        with os.scandir(current) as listing:
            for entry in listing:
                if not entry.is_dir(follow_symlinks=False):
                    limit -= max(stamp.size if (stamp := stamp_of(entry.path)) else 0, 4096)
                elif current != folder or entry.name not in NOT_OF_A_PREFIX:
                    waiting.append(entry.path)
                if limit < 0:
                    break
    return limit < 0
