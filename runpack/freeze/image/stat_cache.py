"""Looks at host files and remembers each look, so that one pass of stat shows whether anything changed."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypedDict

from runpack.base.errors import RunpackError
from runpack.base.regex import Regex

MOST_LINKS = 40  # as in the kernel
_BATCH = 500  # an install shows in the first batch, and the check ends there


class Stamp(NamedTuple):
    """What changes whenever a file does. It has no device number, as those differ between login nodes."""

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int


class Receipt(TypedDict):
    batches: list[tuple[list[str], str]]  # paths and their digest, in the order in which they were met
    passed_folders: list[str]  # only ever on the way to something, so what else they hold is no matter


def stamp_of(path: str) -> Stamp | None:
    return Stamp._make(bare) if (bare := _bare_stamp_of(path)) else None


def still_holds(receipt: Receipt) -> bool:
    """Whether the stat cache that gave `receipt` would see the same today."""
    return all(
        (stamp := stamp_of(folder)) and stat.S_ISDIR(stamp.mode) for folder in receipt["passed_folders"]
    ) and all(digest == _digest(map(_bare_stamp_of, paths)) for paths, digest in receipt["batches"])


def digest_of_tree(path: Path, skipped: Regex[str] | None = None, follow_links: bool = True) -> str:
    """A digest that changes whenever a file, or anything in a folder, does, but for folders that match `skipped`."""
    found, entered = [] if path.is_dir() else [str(path)], {os.path.realpath(path)}
    for folder, folders, files in os.walk(path, followlinks=follow_links):
        folders[:] = sorted(name for name in folders if not (skipped and skipped.fullmatch(name)))
        found += [os.path.join(folder, name) for name in (*folders, *sorted(files))]
        for name in [name for name in folders if os.path.islink(f"{folder}/{name}")]:
            if (real := os.path.realpath(f"{folder}/{name}")) in entered:
                folders.remove(name)
            entered.add(real)
    found += [os.path.realpath(name) for name in found if (follow_links or name == str(path)) and os.path.islink(name)]
    stamps = (None if os.path.isdir(name) and not os.path.islink(name) else stamp_of(name) for name in found)
    return hashlib.sha256(os.fsencode("\0".join(found))).hexdigest() + _digest(stamps)


class StatCache:
    """Stats each host file once, and gives a receipt by which a later build can tell that none has changed."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp | None] = {}
        self._listed: set[str] = set()
        self._resolved: dict[str, str | None] = {"/": "/"}

    def stamp(self, path: str) -> Stamp | None:
        """The stamp of `path`, not following a symlink. None where there is nothing."""
        if path not in self._stamps:
            self._stamps[path] = stamp_of(path)
        return self._stamps[path]

    def resolve(self, path: str, links_left: int = MOST_LINKS) -> str | None:
        """The real path, or None if it leads nowhere."""
        if path not in self._resolved:
            self._resolved[path] = self._resolve(path, links_left)
        return self._resolved[path]

    def is_file(self, path: str) -> bool:
        return stat.S_ISREG(self.followed(path).mode)

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self.followed(path).mode)

    def followed(self, path: str) -> Stamp:
        """The stamp of what `path` leads to; all zeros where that is nothing."""
        real = self.resolve(path)
        return (real and self.stamp(real)) or Stamp(0, 0, 0, 0)

    def names(self, folder: str) -> list[str]:
        """What a folder holds, sorted; nothing if there is no such folder."""
        real = self.resolve(folder)
        if not real or not self.is_folder(real):
            return []
        self._listed.add(real)
        try:
            return sorted(os.listdir(real))
        except OSError as error:
            raise unreadable(folder, error) from None

    def receipt(self) -> Receipt:
        folders = {path for path, stamp in self._stamps.items() if stamp and stat.S_ISDIR(stamp.mode)}
        passed = folders - self._listed
        paths = [path for path in self._stamps if path not in passed]
        batches = (paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH))
        digested = [(batch, _digest(map(self._stamps.get, batch))) for batch in batches]
        return Receipt(batches=digested, passed_folders=sorted(passed))

    def _resolve(self, path: str, links_left: int) -> str | None:
        folder, _, name = path.rpartition("/")
        parent = self.resolve(folder or "/", links_left)
        if parent is None:
            return None
        here = os.path.normpath(f"{parent.rstrip('/')}/{name}")
        stamp = self.stamp(here)
        if stamp and stat.S_ISLNK(stamp.mode):
            return self.resolve(os.path.join(parent, os.readlink(here)), links_left - 1) if links_left else None
        return here if stamp else None


def unreadable(path: str, error: OSError) -> RunpackError:
    return RunpackError(
        f"cannot read {path} for the image: {error.strerror}",
        "Make it readable or remove it, let any installer finish, and build again.",
    )


def _bare_stamp_of(path: str) -> tuple[int, ...] | None:
    """As a plain tuple, which is quicker to make for the many files of an environment."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(stamps: Iterable[tuple[int, ...] | None]) -> str:
    return hashlib.sha256(b"\n".join([b"%d %d %d %d" % stamp if stamp else b"" for stamp in stamps])).hexdigest()
