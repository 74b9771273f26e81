"""What a folder of data held: a summary, and a listing with one line for each file."""

from __future__ import annotations

import heapq
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pydantic import NonNegativeInt

from runpack.bundle.blob import Blob
from runpack.errors import DamagedError
from runpack.model import Model
from runpack.report import counted, human_size

Method = Literal["full", "sampled", "sizes"]

FOLDER = "folder"
UNREAD = "unread"

_NAMED_CHANGES = 20
_METHODS = {"full": "", "sampled": "; sampled, not read in full", "sizes": "; names and sizes only"}


class Fingerprint(Model):
    method: Method
    files: NonNegativeInt
    size: NonNegativeInt
    listing: Blob

    def __str__(self) -> str:
        return f"{counted(self.files, 'file')}, {human_size(self.size)}{_METHODS[self.method]}"


class Item(NamedTuple):
    """A line of a listing."""

    path: str  # from the top, which is itself "" if it is a file
    size: int
    digest: str  # a sha256, `sampled:` or `link:` and one, FOLDER or UNREAD

    @property
    def line(self) -> bytes:
        return f"{self.digest} {self.size} {json.dumps(self.path)}\n".encode()

    @classmethod
    def parse(cls, line: bytes) -> Item:
        try:
            digest, size, path = line.decode().split(" ", 2)
            if not path.startswith('"'):
                raise ValueError
            return cls(json.loads(path), int(size), digest)
        except ValueError:
            raise DamagedError(f"a listing of files is not valid at {line[:80]!r}") from None


class Changes(Model):
    count: int = 0
    first: dict[str, Literal["changed", "added", "removed"]] = {}

    @classmethod
    def of(cls, changed: Iterable[tuple[str, str]]) -> Changes:
        rest = iter(changed)
        first = dict(itertools.islice(rest, _NAMED_CHANGES))
        return cls.model_validate({"count": len(first) + sum(1 for _ in rest), "first": first})

    def lines(self) -> list[str]:
        more = [f"and {self.count - len(self.first):,} more"] if self.count > len(self.first) else []
        return [*(f"{how}: {path or 'the file itself'}" for path, how in self.first.items()), *more]


def order(path: str) -> list[str]:
    """Listings are sorted by this: each folder just before its contents."""
    return path.split("/")


def are_comparable(digest: str, other: str) -> bool:
    return UNREAD not in (digest, other) and digest.startswith("sampled:") == other.startswith("sampled:")


def changes(before: Iterable[Item], after: Iterable[Item]) -> Changes:
    """Reads both listings once, side by side. Only files count."""
    return Changes.of(_changed(before, after))


def _changed(before: Iterable[Item], after: Iterable[Item]) -> Iterator[tuple[str, str]]:
    sides = [zip(items, itertools.repeat(side)) for side, items in enumerate((before, after))]
    merged = heapq.merge(*sides, key=lambda pair: order(pair[0].path))
    for path, group in itertools.groupby(merged, key=lambda pair: pair[0].path):
        found = {side: item for item, side in group if item.digest != FOLDER}
        if found and (len(found) == 1 or _differ(found[0], found[1])):
            yield path, "changed" if len(found) == 2 else "removed" if 0 in found else "added"


def read_listing(chunks: Iterable[bytes]) -> Iterator[Item]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(Item.parse, lines)
        if len(rest) > 1 << 16:
            raise DamagedError("a listing of files is not valid: a line is too long")


def _differ(old: Item, new: Item) -> bool:
    return old.size != new.size or (are_comparable(old.digest, new.digest) and old.digest != new.digest)
