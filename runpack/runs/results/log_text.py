"""What a log says besides its metrics, reduced to a count for each line and a digest of their order."""

from __future__ import annotations

import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping

_NOTICE = "~"  # before the key of a line that tells of a download, a cache or the like
_ORDER = "(order)"
_REST = "(other lines)"
_MOST_LINES = 10_000  # that differ in their words. The rest share one sum


class LogText:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._chains: dict[int, int] = {}

    def add(self, words: str, is_notice: bool) -> str:
        """Returns the line's key."""
        digest = hashlib.blake2b(words.encode(), digest_size=6).digest()
        key = _NOTICE * is_notice + digest.hex()
        if key in self._counts or len(self._counts) < _MOST_LINES:
            self._counts[key] += 1
        else:
            self._counts[_REST] += int.from_bytes(digest, "big")
        if not is_notice:
            # Only lines of one length keep their order, since two streams interleave by chance.
            length = min(words.count(" "), 100)
            self._chains[length] = zlib.crc32(digest, self._chains.get(length, 0))
        return key

    @property
    def summary(self) -> dict[str, int]:
        return {**self._counts, _ORDER: sum(self._chains.values())} if self._counts else {}

    @property
    def statements(self) -> dict[str, int]:
        """The counts of the lines that are no notices."""
        return {key: count for key, count in self._counts.items() if not key.startswith(_NOTICE)}


def other_lines(old: Mapping[str, int], new: Mapping[str, int]) -> set[str]:
    """The keys in which two summaries differ. A notice counts only where one stands in place of another."""
    lost, gained = Counter(old) - Counter(new), Counter(new) - Counter(old)
    notices = [{key for key in side if key.startswith(_NOTICE)} for side in (lost, gained)]
    return {*lost, *gained} - (set() if all(notices) else set().union(*notices))
