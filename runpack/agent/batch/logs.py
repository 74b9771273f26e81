"""Keeps each line in one log only: that of the task which printed it, or else the script's own.

The script's output has the lines of all tasks in an order that is up to chance, which no comparison could use.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import os
import re
from typing import BinaryIO, Iterable

from .. import layout
from ..output import Stream, write_all

_ECHOES = layout.NOTES + "/echoes"
_DIGEST_BYTES = 8
_MOST_AWAITED = 200_000  # lines that went to a file or a variable never arrive
_LINE = re.compile(rb"[^\r\n]*[\r\n]|[^\r\n]+")
_TRACE = re.compile(rb"\++ ")  # of `set -x`


class TaskStream(Stream):
    """Masks secrets in the log alone, since the script may read what a task prints."""

    def __init__(self, source: int, target: int, log: BinaryIO | None, secrets: Iterable[str]) -> None:
        super().__init__(source, os.open(os.devnull, os.O_WRONLY), log, secrets)
        self._target = target

    def _move(self, data: bytes) -> None:
        super()._move(data)
        write_all(self._target, data)


class Echo:
    """Passes a step's output on to a pipe, and tells the script's log of each line first."""

    def __init__(self, target: int) -> None:
        self._target, self._pending = target, b""
        self._notes = os.open(_ECHOES, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def __call__(self, data: bytes) -> None:
        lines = _LINE.findall(self._pending + data)
        self._pending = b"" if data.endswith((b"\r", b"\n")) else lines.pop()[-65536:]
        with contextlib.suppress(OSError):
            os.write(self._notes, b"".join(map(_digest, lines)))
        write_all(self._target, data)


class ScriptLog:
    """A file that takes only the lines which the script and its own commands printed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._notes = open(os.open(_ECHOES, os.O_RDONLY | os.O_CREAT, 0o600), "rb")  # noqa: SIM115
        self._awaited: collections.OrderedDict[bytes, int] = collections.OrderedDict()

    def write(self, lines: bytes) -> int:
        for digest in iter(lambda: self._notes.read(_DIGEST_BYTES), b""):
            self._awaited[digest] = self._awaited.get(digest, 0) + 1
            if len(self._awaited) > _MOST_AWAITED:
                self._awaited.popitem(last=False)
        write_all(self._file.fileno(), b"".join(line for line in _LINE.findall(lines) if self._is_own(line)))
        return len(lines)

    def _is_own(self, line: bytes) -> bool:
        digest = _digest(line)
        count = self._awaited.pop(digest, 0)
        if count > 1:
            self._awaited[digest] = count - 1
        return not (count or _TRACE.match(line))


def _digest(line: bytes) -> bytes:
    return hashlib.blake2b(line, digest_size=_DIGEST_BYTES).digest()
