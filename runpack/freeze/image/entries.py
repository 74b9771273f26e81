"""What can stand at a path of a file system that is yet to be packed."""

from __future__ import annotations

from typing import NamedTuple

from runpack.freeze.image.stat_cache import Stamp


class HostFile(NamedTuple):
    source: str  # a real path
    stamp: Stamp
    keeps_time: bool = True

    @property
    def time(self) -> int:
        """Its time as SquashFS and .pyc files hold it. A .pyc file is valid only while its source keeps that."""
        return self.stamp.mtime_ns // 10**9 % 2**32 if self.keeps_time else 0


class Generated(NamedTuple):
    content: bytes
    executable: bool = False


class Link(NamedTuple):
    target: str


class Folder(NamedTuple):
    pass


ImageEntry = HostFile | Generated | Link | Folder
ImageEntries = dict[str, ImageEntry]


def size_of(entry: ImageEntry) -> int:
    return entry.stamp.size if isinstance(entry, HostFile) else 0


def is_program(entry: ImageEntry) -> bool:
    """Whether it may be one, given that it lies on PATH."""
    if isinstance(entry, HostFile):
        return bool(entry.stamp.mode & 0o111)
    return isinstance(entry, Link) or (isinstance(entry, Generated) and entry.executable)
