"""Unpacked copies in the store. One that has been thinned out or written to is made again before it is used.

A copy's seal is a digest of the stamps of its files, so a check costs one stat a file.
"""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import itertools
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from runpack.base.files import identity, publish, write_atomically
from runpack.base.walk import Found, Tree
from runpack.bundle import owner, readers, stamps
from runpack.bundle.readers import Readers
from runpack.bundle.store import STALE, Store


def reuse(store: Store, copy: Path, shown_to: Readers, *, keep_mtimes: bool) -> bool:
    """Whether the copy is as it was made. If so, it no longer looks old."""
    try:
        seal = seal_path(store, copy).read_bytes()
    except OSError:
        return False
    found = list(_walk(copy))
    if not (found and os.access(copy, os.R_OK) and seal == _digest(found)):
        return False
    mode = copy.stat().st_mode
    readers.widen(copy, shown_to, _mode(copy))
    if copy.stat().st_mode != mode or any(_needs_renewal(entry, keep_mtimes) for entry in found):
        renew_and_seal(store, copy, keep_mtimes)
    return True


def put(store: Store, fresh: Path, copy: Path, shown_to: Readers, *, keep_mtimes: bool) -> None:
    """Make `copy` hold what `fresh`, in a scratch folder, does."""
    former: set[int] = set()
    if os.path.lexists(copy) and not _is_same(fresh, copy, keep_mtimes):
        # Running jobs may have it mounted, so it is left for gc.
        with contextlib.suppress(FileNotFoundError):  # another run was first
            former = set() if readers.by_mode(copy).everyone else readers.named_users(copy)
            copy.rename(copy.with_name(f"{copy.name}.{owner.tag()}{STALE}"))
    readers.admit(fresh, shown_to, _mode(fresh), former)
    publish(fresh, copy)
    readers.widen(copy, shown_to, _mode(copy))
    renew_and_seal(store, copy, keep_mtimes)


def seal_path(store: Store, copy: Path) -> Path:
    """Not among the caches, since all users of a store share the copy."""
    return store.root / "seals" / copy.name


def renew_and_seal(store: Store, copy: Path, keep_mtimes: bool) -> None:
    for entry in _walk(copy):
        if entry.status.st_uid != os.getuid():
            continue
        if keep_mtimes:
            os.utime(entry.location, ns=(time.time_ns(), entry.status.st_mtime_ns), follow_symlinks=False)
        else:
            stamps.renew(entry.location)
    if found := list(_walk(copy)):
        stamps.settle(max((entry.status for entry in found), key=lambda status: status.st_ctime_ns))
        store.make_folder("seals")
        with contextlib.suppress(PermissionError):  # unsealed, it is checked in full the next time
            write_atomically(seal_path(store, copy), _digest(found))


def _needs_renewal(entry: Found, keep_mtimes: bool) -> bool:
    status = entry.status
    if keep_mtimes:
        return stamps.is_old(status.st_atime, status.st_ctime) and status.st_uid == os.getuid()
    return stamps.needs_renewal(status)


def _digest(found: list[Found]) -> bytes:
    digest = hashlib.sha256()
    for entry in found:
        digest.update(os.fsencode(f"{entry.path}\0{'' if entry.is_folder else identity(entry.status)}\0"))
    return digest.hexdigest().encode()


def _is_same(fresh: Path, copy: Path, keep_mtimes: bool) -> bool:
    def agree(new: Found | None, old: Found | None) -> bool:
        if not (new and old and new.path == old.path):
            return False
        kind = stat.S_IFMT(new.status.st_mode)
        if kind != stat.S_IFMT(old.status.st_mode) or new.status.st_mode & ~old.status.st_mode & stat.S_IXUSR:
            return False
        if kind != stat.S_IFREG:
            return new.is_folder or os.readlink(new.location) == os.readlink(old.location)
        is_dated_alike = not keep_mtimes or new.status.st_mtime_ns == old.status.st_mtime_ns
        return is_dated_alike and filecmp.cmp(new.location, old.location, shallow=False)

    try:
        return all(itertools.starmap(agree, itertools.zip_longest(_walk(fresh), _walk(copy))))
    except OSError:
        return False


def _walk(copy: Path) -> Iterator[Found]:
    return Tree(str(copy)).walk(follow_links=False)


def _mode(copy: Path) -> int:
    return 0o755 if copy.is_dir() else 0o444
