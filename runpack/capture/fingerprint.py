"""Fingerprints data by its content. A file that has not been touched since the last time costs one stat."""

from __future__ import annotations

import hashlib
import itertools
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from runpack.bundle.fingerprint import FOLDER, UNREAD, Fingerprint, Item, Method, order
from runpack.bundle.store import Store
from runpack.capture.walk import Found, TooLargeError, Tree
from runpack.errors import DamagedError
from runpack.files import identity, sha256_of
from runpack.report import Advance, Reporter

CACHE_TOPIC = "hashes"

_SAMPLE = 16 << 10  # bytes, from the start, the middle and the end of a file
_MOST_SAMPLED_FILES = 100_000


@dataclass(frozen=True)
class Effort:
    full_bytes: int | None  # more than this is sampled; None reads everything
    entries: int | None = None  # a larger tree is given up


COMPLETE = Effort(full_bytes=None)
DECLARED = Effort(full_bytes=2_000_000_000)
UNDECLARED = Effort(full_bytes=500_000_000, entries=10_000)


def fingerprint(tree: Tree, effort: Effort, store: Store, reporter: Reporter) -> Fingerprint | None:
    """None if the tree is larger than the effort allows. Links are followed, as the program would."""
    walk = tree.walk(follow_links=True, limit=effort.entries)
    try:
        start = list(itertools.islice(walk, _MOST_SAMPLED_FILES + 1))
    except TooLargeError:
        return None
    is_vast = len(start) > _MOST_SAMPLED_FILES
    size = sum(map(_size, start))
    method: Method = "full"
    if effort.full_bytes is not None:
        method = "sizes" if is_vast else "sampled" if size > effort.full_bytes else "full"

    files = total = 0
    cache = store.memo_path(CACHE_TOPIC, f"{method} {tree.prefix} {tree.top}")
    with reporter.task(f"Fingerprinting {tree.top}", None if is_vast else size) as advance, store.scratch() as scratch:
        with (scratch / "listing").open("wb") as listing, (scratch / "cache").open("wb") as new_cache:
            for item in _items(itertools.chain(start, walk), method, cache, new_cache, advance):
                listing.write(item.line)
                files, total = files + (item.digest != FOLDER), total + item.size
        cache.parent.mkdir(parents=True, exist_ok=True)
        (scratch / "cache").replace(cache)
        return Fingerprint(method=method, files=files, size=total, listing=store.adopt(scratch / "listing"))


def digest_of(found: Found, method: Method, advance: Advance | None = None) -> str:
    if found.is_folder:
        return FOLDER
    try:
        if stat.S_ISLNK(found.status.st_mode):
            return "link:" + hashlib.sha256(os.fsencode(os.readlink(found.location))).hexdigest()
        if method == "full" or (method == "sampled" and found.status.st_size <= 3 * _SAMPLE):
            return sha256_of(Path(found.location), advance)
        return _sample(found) if method == "sampled" else UNREAD
    except OSError:
        return UNREAD


def _sample(found: Found) -> str:
    size = found.status.st_size
    digest = hashlib.sha256(b"%d\n" % size)
    with open(found.location, "rb", buffering=0) as file:
        for offset in (0, (size - _SAMPLE) // 2, size - _SAMPLE):
            digest.update(os.pread(file.fileno(), _SAMPLE, offset))
    return f"sampled:{digest.hexdigest()}"


def _items(
    walk: Iterable[Found], method: Method, cache: Path, new_cache: IO[bytes], advance: Advance
) -> Iterator[Item]:
    """The cache is a listing with a stamp before each line, so it is read in step with the walk."""
    with ExitStack() as stack:
        known = _cached(stack.enter_context(cache.open("rb")) if cache.exists() else ())
        ahead = next(known, None)
        for found in walk:
            while ahead and order(ahead[1].path) < order(found.path):
                ahead = next(known, None)
            stamp = _stamp(found.status)
            is_known = ahead and ahead[0] == stamp and ahead[1].path == found.path
            may_be_kept = _is_at_rest(found.status)
            digest = ahead[1].digest if ahead and is_known else digest_of(found, method, advance)
            item = Item(found.path, _size(found), digest)
            if is_known or ":" in digest or digest == UNREAD:
                advance(item.size)
            if may_be_kept and digest not in (FOLDER, UNREAD):
                new_cache.write(stamp + b" " + item.line)
            yield item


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
    """A second write within one tick of the file system's clock would leave the stamp as it is."""
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    return time.time() - status.st_ctime > tick
