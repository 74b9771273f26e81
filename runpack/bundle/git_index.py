"""A git index as a bundle keeps it: the records of `git ls-files -v --stage -z`, with no file times."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from runpack.base.errors import DamagedError
from runpack.base.regex import Regex

ORDINARY = "H"
SKIP_WORKTREE = "S"
ASSUME_UNCHANGED = "h"
INTENT_TO_ADD = "N"  # runpack's own: git has no letter for it
SYMLINK_MODE = "120000"
SUBMODULE_MODE = "160000"

_RECORD = Regex(r"([A-Za-z]) ([0-7]{6}) ([0-9a-f]{40,64}) ([0-3])\t([^\0]+)\0")


class IndexEntry(NamedTuple):
    flag: str
    mode: str
    object_id: str
    stage: str  # "0", unless a merge left a conflict
    path: str

    @property
    def index_info(self) -> bytes:
        """Encode the index as `git update-index -z --index-info` reads it."""
        return os.fsencode(f"{self.mode} {self.object_id} {self.stage}\t{self.path}\0")

    @property
    def record(self) -> bytes:
        return f"{self.flag} ".encode() + self.index_info


def parse_index(records: str) -> Iterator[IndexEntry]:
    position = 0
    while position < len(records):
        if not (match := _RECORD.match(records, position)):
            raise DamagedError(f"the recorded git index is malformed at character {position}")
        yield IndexEntry(*match.groups())
        position = match.end()
