"""What a folder of data held: a summary, and a listing with one line for each file."""

from __future__ import annotations

import heapq
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pydantic import NonNegativeInt

from runpack.base.errors import DamagedError
from runpack.base.model import Model
from runpack.base.report import counted, human_size
from runpack.bundle.blob import Blob

Method = Literal["full", "sampled", "sizes"]

FOLDER = "folder"
UNREAD = "unread"
SAMPLED = "sampled:"

_NAMED_CHANGES = 20
_METHODS = {"full": "", "sampled": "; large files sampled", "sizes": "; names and sizes only"}
_WORDS = {"unverified": "perhaps changed (it was not read in full, and its times differ)"}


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
    digest: str  # a sha256, `link:` and one, `sampled:` and one with `@` and the file's times, FOLDER or UNREAD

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
    first: dict[str, Literal["changed", "added", "removed", "unverified"]] = {}

    @classmethod
    def of(cls, changed: Iterable[tuple[str, str]]) -> Changes:
        rest = iter(changed)
        first = dict(itertools.islice(rest, _NAMED_CHANGES))
        return cls.model_validate({"count": len(first) + sum(1 for _ in rest), "first": first})

    def joined(self, later: Changes) -> Changes:
        both = Changes.of((self.first | later.first).items())
        return both.model_copy(update={"count": max(both.count, self.count, later.count)})

    def summary(self) -> str:
        """Such as "differs in 2 files"."""
        is_sure = set(self.first.values()) != {"unverified"}
        return f"{'differs' if is_sure else 'may differ'} in {counted(self.count, 'file')}"

    def lines(self) -> list[str]:
        more = [f"and {self.count - len(self.first):,} more"] if self.count > len(self.first) else []
        return [*(f"{_WORDS.get(how, how)}: {path or 'the file itself'}" for path, how in self.first.items()), *more]


def order(path: str) -> list[str]:
    """Listings are sorted by this: each folder just before its contents."""
    return path.split("/")


def is_complete(digest: str) -> bool:
    """Whether it was made of every byte."""
    return digest != UNREAD and not digest.startswith(SAMPLED)


def changes(before: Iterable[Item], after: Iterable[Item]) -> Changes:
    """Reads both listings once, side by side. Only files count."""
    return Changes.of(changed_files(before, after))


def changed_files(before: Iterable[Item], after: Iterable[Item]) -> Iterator[tuple[str, str]]:
    """The path of each, and how it has changed."""
    sides = [zip(items, itertools.repeat(side)) for side, items in enumerate((before, after))]
    merged = heapq.merge(*sides, key=lambda pair: order(pair[0].path))
    for path, group in itertools.groupby(merged, key=lambda pair: pair[0].path):
        found = {side: item for item, side in group if item.digest != FOLDER}
        if len(found) == 1:
            yield path, "removed" if 0 in found else "added"
        elif found and found[0] != found[1]:
            yield path, "changed" if _surely_differ(found[0], found[1]) else "unverified"


def read_listing(chunks: Iterable[bytes]) -> Iterator[Item]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(Item.parse, lines)
        if len(rest) > 1 << 16:
            raise DamagedError("a listing of files is not valid: a line is too long")


def _surely_differ(old: Item, new: Item) -> bool:
    """For items that are not equal. Samples that agree say nothing of the rest of a file."""
    if old.size != new.size or (is_complete(old.digest) and is_complete(new.digest)):
        return True
    before, after = (item.digest.partition("@")[0] for item in (old, new))
    return before.startswith(SAMPLED) and after.startswith(SAMPLED) and before != after
