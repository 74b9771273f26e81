"""Fingerprints data by its content. A file that has not been touched since the last time costs one stat."""

from __future__ import annotations

import hashlib
import itertools
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from runpack.agent.watcher.notes import Stamp
from runpack.base.errors import DamagedError, RunpackError
from runpack.base.files import identity, sha256_of
from runpack.base.parallel import in_parallel
from runpack.base.report import Advance, Reporter
from runpack.base.walk import Found, TooLargeError, Tree
from runpack.bundle.archive import Member
from runpack.bundle.fingerprint import FOLDER, SAMPLED, UNREAD, Fingerprint, Item, Method, is_complete, order
from runpack.bundle.store import Store

CACHE_TOPIC = "hashes"
_SAMPLE = 16 << 10  # bytes, from the start, the middle and the end of a file
_REMEMBERED_BYTES = 1 << 20  # a smaller file is hashed as quickly as it is looked up
_SIZED_AHEAD = 100_000  # entries. The progress bar of a larger tree has no total


@dataclass(frozen=True)
class Effort:
    full_bytes: int | None  # a larger file is sampled; None reads everything
    entries: int | None = None  # a larger tree is given up
    total_bytes: int | None = None  # and so is a heavier one


COMPLETE = Effort(full_bytes=None)
DECLARED = Effort(full_bytes=2_000_000_000)
UNDECLARED = Effort(full_bytes=500_000_000, entries=10_000)
# For an undeclared path of a run that sees the host. The watcher tells what was read; this only gives an early warning.
GLANCE = Effort(full_bytes=500_000_000, entries=1_000, total_bytes=20_000_000)
SHARED = Effort(full_bytes=10_000_000, entries=10_000)  # for a mount, which often is a cache of models


class _Lookup(NamedTuple):
    found: Found
    digest: str | None  # from the cache
    may_be_kept: bool


def fingerprint(tree: Tree, effort: Effort, store: Store, reporter: Reporter) -> Fingerprint | None:
    """Fingerprint `tree`, following links as the program would. None if it is larger than the effort allows."""
    walk = tree.walk(follow_links=True, limit=effort.entries)
    try:
        start = list(itertools.islice(walk, _SIZED_AHEAD))
    except TooLargeError:
        return None
    size = sum(map(_size, start)) if len(start) < _SIZED_AHEAD else None
    if effort.total_bytes and size and size > effort.total_bytes:
        return None

    method: Method = "full"
    files = total = 0
    cache = store.memo_path(CACHE_TOPIC, f"{effort.full_bytes} {tree.prefix} {tree.top}")
    with reporter.task(f"Fingerprinting {tree.top}", size) as advance, store.scratch() as scratch:
        with (scratch / "listing").open("wb") as listing, (scratch / "cache").open("wb") as new_cache:
            for item in _items(itertools.chain(start, walk), effort, cache, new_cache, advance):
                listing.write(item.line)
                files, total = files + (item.digest != FOLDER), total + item.size
                method = "sampled" if item.digest.startswith(SAMPLED) else method
        cache.parent.mkdir(parents=True, exist_ok=True)
        (scratch / "cache").replace(cache)
        return Fingerprint(method=method, files=files, size=total, listing=store.adopt(scratch / "listing"))


def digest_of(found: Found, effort: Effort = COMPLETE, advance: Advance | None = None) -> str:
    if found.is_folder:
        return UNREAD if found.is_closed else FOLDER
    try:
        if stat.S_ISLNK(found.status.st_mode):
            return "link:" + hashlib.sha256(os.fsencode(os.readlink(found.location))).hexdigest()
        if effort.full_bytes is None or found.status.st_size <= max(effort.full_bytes, 3 * _SAMPLE):
            return sha256_of(Path(found.location), advance)
        return _sample(found)
    except OSError:
        return UNREAD


def digest_as_of(location: str, stamp: Stamp, effort: Effort, store: Store, advance: Advance | None = None) -> str:
    """The digest of a file that a run read. Empty unless it has that stamp, both before and after it is hashed."""
    try:
        status = os.stat(location)
        if Stamp.of(status) != stamp or not stat.S_ISREG(status.st_mode):
            return ""
        key, is_large = f"{effort.full_bytes} {identity(status)} {location}", status.st_size > _REMEMBERED_BYTES
        known = store.recall(CACHE_TOPIC, key) if is_large else None
        digest = known or digest_of(Found("", location, status), effort, advance)
        if digest == UNREAD or Stamp.of(os.stat(location)) != stamp:
            return ""
    except OSError:
        return ""
    if is_large and not known and _is_at_rest(status):
        with suppress(OSError):  # the store may be a colleague's
            store.remember(CACHE_TOPIC, key, digest)
    return str(digest)


def digest_of_start(location: str, size: int) -> str:
    """The digest that a file had before it was appended to. Empty if it is shorter, or cannot be read."""
    digest = hashlib.sha256()
    try:
        for chunk in Member(Path(location), 0, size).chunks():
            digest.update(chunk)
    except (OSError, DamagedError):
        return ""
    return digest.hexdigest()


def _sample(found: Found) -> str:
    """Hash samples of a file, with its times, since only those can vouch for the bytes in between."""
    status = found.status
    digest = hashlib.sha256(b"%d\n" % status.st_size)
    with open(found.location, "rb", buffering=0) as file:
        for offset in (0, (status.st_size - _SAMPLE) // 2, status.st_size - _SAMPLE):
            digest.update(os.pread(file.fileno(), _SAMPLE, offset))
    return f"{SAMPLED}{digest.hexdigest()}@{status.st_mtime_ns}:{status.st_ctime_ns}"


def _items(
    walk: Iterable[Found], effort: Effort, cache: Path, new_cache: IO[bytes], advance: Advance
) -> Iterator[Item]:
    def digest(lookup: _Lookup) -> str:
        return lookup.digest or digest_of(lookup.found, effort, advance)

    def cost(lookup: _Lookup) -> int | None:
        return None if lookup.digest else _size(lookup.found)

    for (found, known, may_be_kept), result in in_parallel(digest, _looked_up(walk, cache), cost):
        item = Item(found.path, _size(found), result)
        if known or not is_complete(result):
            advance(item.size)
        if may_be_kept and result not in (FOLDER, UNREAD):
            new_cache.write(_stamp(found.status) + b" " + item.line)
        yield item


def _looked_up(walk: Iterable[Found], cache: Path) -> Iterator[_Lookup]:
    """Pair each file with its cached digest. The cache is a stamped listing, read in step with the walk."""
    with ExitStack() as stack:
        known = _cached(stack.enter_context(cache.open("rb")) if os.access(cache, os.R_OK) else ())
        ahead = next(known, None)
        for found in walk:
            if found.is_closed and os.access(found.location, os.R_OK | os.X_OK):
                raise RunpackError(f"{found.location} lies too deep to fingerprint", "Remove it, or move it higher.")
            while ahead and order(ahead[1].path) < order(found.path):
                ahead = next(known, None)
            is_known = ahead and ahead[0] == _stamp(found.status) and ahead[1].path == found.path
            yield _Lookup(found, ahead[1].digest if ahead and is_known else None, _is_at_rest(found.status))


def _cached(lines: Iterable[bytes]) -> Iterator[tuple[bytes, Item]]:
    for line in lines:
        stamp, _, rest = line.partition(b" ")
        try:
            yield stamp, Item.parse(rest)
        except DamagedError:
            return


def _size(found: Found) -> int:
    return 0 if found.is_folder else found.status.st_size


def _stamp(status: os.stat_result) -> bytes:
    return identity(status).encode()


def _is_at_rest(status: os.stat_result) -> bool:
    """Whether a digest may be cached. A second write in one tick of the clock would not change the stamp."""
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    return time.time() - status.st_ctime > tick
