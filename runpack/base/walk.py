"""Walks a tree of any size in the order of a listing, with one stat a file and little memory."""

from __future__ import annotations

import heapq
import itertools
import json
import os
import posixpath
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

MAX_DEPTH = 200  # of a path in a work tree; tools that recurse into folders give up not far beyond
_SORTED_AT_ONCE = 100_000


class TooLargeError(Exception):
    """The tree has more entries than the walk's limit."""


class Found(NamedTuple):
    path: str  # from the top of the tree
    location: str
    status: os.stat_result
    is_closed: bool = False  # a folder whose content the walk cannot give

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


@dataclass(frozen=True)
class Tree:
    top: str
    prefix: str | None = None  # only the entry of this name, and the files whose names continue it
    left_out: Collection[str] = ()  # paths from the top
    only: Collection[str] | None = None  # if given, every other path is left out

    def walk(self, *, follow_links: bool, limit: int | None = None) -> Iterator[Found]:
        """Folders, regular files and links. What vanishes meanwhile is passed over."""
        seen = itertools.count(1)

        def names_in(found: Found) -> Iterator[str]:
            try:
                with os.scandir(found.location) as entries:
                    for entry in entries:
                        if self._is_wanted(found.path, entry):
                            if limit is not None and next(seen) > limit:
                                raise TooLargeError
                            yield entry.name
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                return

        def visit(path: str, location: str, above: tuple[tuple[int, int], ...]) -> Iterator[Found]:
            if path in self.left_out or not (status := _status(location, follow_links)):
                return
            found, inode = Found(path, location, status), (status.st_dev, status.st_ino)
            if found.is_folder and (len(above) >= MAX_DEPTH or not os.access(location, os.R_OK | os.X_OK)):
                yield found._replace(is_closed=True)
                return
            if path or not found.is_folder:
                yield found
            if found.is_folder and inode not in above:
                for name in _sorted(names_in(found)):
                    yield from visit(f"{path}/{name}" if path else name, f"{location}/{name}", (*above, inode))

        return visit("", self.top, ())

    def _is_wanted(self, folder: str, entry: os.DirEntry[str]) -> bool:
        if self.only is not None and posixpath.join(folder, entry.name) not in self.only:
            return False
        return bool(folder) or self.prefix is None or self.prefix == entry.name or continues_prefix(entry, self.prefix)


def continues_prefix(entry: os.DirEntry[str], prefix: str) -> bool:
    """`corpus` stands for corpus.bin and corpus_text_document.idx, but `run1` not for the folder run1.old."""
    return entry.name.startswith(tuple(prefix + mark for mark in "._-")) and entry.is_file()


def _status(location: str, follow_links: bool) -> os.stat_result | None:
    try:
        status = os.lstat(location)
    except OSError:
        return None
    if follow_links and stat.S_ISLNK(status.st_mode) and os.path.exists(location):
        status = os.stat(location)
    return status if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK) else None


def _sorted(names: Iterator[str]) -> Iterator[str]:
    """One folder can hold millions of names, so all but the last batch wait on disk."""
    with ExitStack() as stack:
        spilled = []
        while len(batch := sorted(itertools.islice(names, _SORTED_AT_ONCE))) == _SORTED_AT_ONCE:
            file = stack.enter_context(tempfile.TemporaryFile("w+"))
            file.writelines(json.dumps(name) + "\n" for name in batch)
            file.seek(0)
            spilled.append(map(json.loads, file))
        yield from heapq.merge(batch, *spilled)
