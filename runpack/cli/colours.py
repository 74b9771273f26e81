"""Colours each line of a job's log by the rank that wrote it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from runpack.runs.folder import RunFolder

_COLOURS = (36, 33, 32, 35, 34, 96, 93, 92, 95, 94)
_MAX_LOGS = 256


@dataclass
class _Cursor:
    rank: int
    offset: int = 0
    next_line: bytes = b""


class RankColours:
    """The log itself has no marks, so a line is matched with the next unseen line of each rank's own log."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._cursors: dict[Path, _Cursor] = {}

    def paint(self, chunk: bytes) -> bytes:
        for path in sorted(self._folder.rank_logs.glob("*.log"))[:_MAX_LOGS]:
            if (rank := path.stem.rpartition(".")[2]).isdecimal() and path.is_file():
                self._peek(path, self._cursors.setdefault(path, _Cursor(int(rank))))
        return b"".join(map(self._paint_line, chunk.splitlines(keepends=True)))

    def _paint_line(self, line: bytes) -> bytes:
        for path, cursor in self._cursors.items():
            # A line that ends a chunk, or that another rank's has cut into, is matched in part.
            if cursor.next_line and (cursor.next_line.startswith(line) or line.endswith(cursor.next_line)):
                cursor.offset += min(len(line), len(cursor.next_line))
                self._peek(path, cursor)
                text = line.rstrip(b"\r\n")
                return b"\x1b[%dm%s\x1b[0m%s" % (_COLOURS[cursor.rank % len(_COLOURS)], text, line[len(text) :])
        return line

    @staticmethod
    def _peek(path: Path, cursor: _Cursor) -> None:
        with path.open("rb") as log:
            log.seek(cursor.offset)
            cursor.next_line = b"".join(log.readline(65536).splitlines(keepends=True)[:1])
