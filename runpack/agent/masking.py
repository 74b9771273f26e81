"""Takes the values of a run's secrets out of a stream of output."""

from __future__ import annotations

import json
import os
import re
import urllib.parse
from typing import Iterable

MASK = b"***"
_ORDINARY = re.compile(r".{0,3}|[-+.\d]{0,7}|true|false|none|null", re.IGNORECASE)


def can_mask(value: str) -> bool:
    """False for a value such as `1` or `true`, whose masking would garble ordinary lines and their metrics."""
    return not _ORDINARY.fullmatch(value)


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        spellings = {os.fsencode(text) for value in values if can_mask(value) for text in _spellings(value)}
        self._texts = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._texts)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What is safe to write now. An end that may be the start of a secret waits, until `data` is empty."""
        text = self._held + data
        safe = min((_unfinished(secret, text) for secret in self._texts if data), default=len(text))
        parts, done = [], 0
        if any(secret in text for secret in self._texts):  # far quicker than the pattern
            for match in self._pattern.finditer(text):
                if match.start() < safe:
                    parts += [text[done : match.start()], MASK]
                    done = match.end()
        self._held = text[max(done, safe) :]
        return b"".join([*parts, text[done:safe]])


def _spellings(value: str) -> list[str]:
    """As it is, as a dict, JSON or a URL shows it, and by its lines, which a logger may print apart."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= 8]
    in_url = urllib.parse.quote(os.fsencode(value), safe="")
    return [value, repr(value)[1:-1], json.dumps(value)[1:-1], in_url, *lines]


def _unfinished(secret: bytes, text: bytes) -> int:
    """Where `text` ends with only a part of `secret`, or else its length."""
    start = text.find(secret[:1], max(len(text) - len(secret) + 1, 0))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[:1], start + 1)
    return len(text) if start < 0 else start
