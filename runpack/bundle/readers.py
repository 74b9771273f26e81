"""Who may read a file, so that what runpack makes of it is open to nobody else."""

from __future__ import annotations

import functools
import os
import stat
import struct
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from runpack.base import process

# Linux keeps a POSIX access list in this attribute: a version, then entries of tag, rights and id.
_ACL = "system.posix_acl_access"
_ACL_VERSION, _ACL_ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _NAMED_USER, _GROUP, _MASK, _OTHERS, _NO_ID = 1, 2, 4, 16, 32, 0xFFFFFFFF


@dataclass(frozen=True)
class Readers:
    """Those beside the owner: everyone, one group, or nobody."""

    everyone: bool = False
    group: int | None = None

    def __and__(self, other: Readers) -> Readers:
        if self.everyone or other.everyone:
            return other if self.everyone else self
        return self if self == other else NOBODY

    def mask(self, group: int) -> int:
        """The mode bits that a file of this group may have."""
        return 0o777 if self.everyone else 0o770 if group == self.group else 0o700


EVERYONE, NOBODY = Readers(everyone=True), Readers()


def common(readers: Iterable[Readers]) -> Readers:
    result = EVERYONE
    for each in readers:
        result &= each
    return result


def of(path: str | Path, inside: int = 0o444) -> Readers:
    """Who can reach `path` and read it. For a folder, `inside` has the read bits that all its files have."""
    real = Path(os.path.realpath(path))
    return common([by_mode(real, inside), *map(by_mode, real.parents)])


def by_mode(path: Path, inside: int = 0o444) -> Readers:
    """Who may read a file or enter a folder, whatever the folders above it allow."""
    status = path.stat()
    # With an access list, the mode's group bits are only a ceiling for its entries.
    group = next((rights for tag, rights, _ in _acl(path) if tag == _GROUP), 7)
    mode = status.st_mode & (0o707 | group << 3)
    bits = (mode << 2 if stat.S_ISDIR(status.st_mode) else mode) & inside
    if not bits & stat.S_IRGRP:
        return NOBODY
    return EVERYONE if bits & stat.S_IROTH else Readers(group=status.st_gid)


def named_users(path: Path) -> set[int]:
    """The owner of a file, and the users whom its access list lets read it."""
    status = path.stat()
    listed = (user for tag, rights, user in _acl(path) if tag == _NAMED_USER and rights & status.st_mode >> 3 & 4)
    return {status.st_uid, *listed}


def admit(path: Path, readers: Readers, mode: int, users: Collection[int] = ()) -> None:
    """Give `path` as much of `mode` as `readers` and the umask allow, and let `users` read it as well."""
    status = path.stat()
    mode &= readers.mask(status.st_gid) & (~_umask() | stat.S_IRWXU)
    others = sorted(set(users) - {status.st_uid})
    if mode & stat.S_IROTH or not (others or _acl(path)):
        path.chmod(status.st_mode & stat.S_ISGID | mode)
        return
    owner, group = mode >> 6, mode >> 3 & 7
    named = [(_NAMED_USER, owner & 5, user) for user in others]
    ceiling = [(_MASK, group | owner & 5, _NO_ID)] if others else []
    entries = [(_OWNER, owner, _NO_ID), *named, (_GROUP, group, _NO_ID), *ceiling, (_OTHERS, 0, _NO_ID)]
    os.setxattr(path, _ACL, _ACL_VERSION + b"".join(_ACL_ENTRY.pack(*entry) for entry in entries))


def widen(path: Path, readers: Readers, mode: int) -> None:
    """Like `admit`, if the file is the user's and that adds readers. Nobody who could read it is shut out."""
    status, now = path.stat(), by_mode(path)
    added = readers.mask(status.st_gid) & ~now.mask(status.st_gid) & 0o044
    if status.st_uid == os.getuid() and added and added & ~_umask():
        admit(path, readers, mode, named_users(path))


def narrow(path: Path, readers: Readers) -> None:
    """Shut out all but `readers`."""
    if not readers.everyone:
        admit(path, readers, stat.S_IMODE(path.stat().st_mode))


def _acl(path: Path) -> list[tuple[int, int, int]]:
    try:
        return list(_ACL_ENTRY.iter_unpack(os.getxattr(path, _ACL)[len(_ACL_VERSION) :]))
    except OSError:  # it has none, or the file system knows of none
        return []


@functools.cache
def _umask() -> int:
    """The process's umask. `os.umask` tells it only by changing it, under the threads that pack layers."""
    return int(process.run(["/bin/sh", "-c", "umask"]).text, 8)
