"""Reads a run's logs as they grow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from runpack.base.files import chunks
from runpack.runs import events
from runpack.runs.folder import RunFolder

_ENDING_BYTES = 8192


@dataclass
class Tail:
    path: Path
    offset: int = 0

    def news(self) -> Iterator[bytes]:
        """What was added since the last call. The file is opened anew each time, as NFS requires."""
        try:
            with self.path.open("rb") as log:
                log.seek(self.offset)
                for chunk in chunks(log):
                    self.offset += len(chunk)
                    yield chunk
        except FileNotFoundError:
            return


class RankLog(NamedTuple):
    step: str
    rank: int
    path: Path


def rank_logs(folder: RunFolder, steps: list[str]) -> list[RankLog]:
    """In the order of `steps`, then by rank."""
    found = []
    for path in folder.rank_logs.glob("*.log"):
        name = re.fullmatch(r"(.+)\.(\d+)\.log", path.name)
        if name and place_among(steps, name[1]) and path.is_file() and not path.is_symlink():
            found.append(RankLog(name[1], int(name[2]), path))
    return sorted(found, key=lambda log: (place_among(steps, log.step), log.rank))


def place_among(steps: list[str], name: str) -> tuple[int, ...]:
    """What sorts a step's logs, and nothing for an unknown one. Those of a script's `srun`s follow its own."""
    step, mark, numbers = name.partition(".srun") if name not in steps else (name, "", "")
    return (steps.index(step), *map(int, re.findall(r"\d{1,9}", mark + numbers))) if step in steps else ()


def ending(path: Path) -> str:
    try:
        return b"".join(Tail(path, max(path.stat().st_size - _ENDING_BYTES, 0)).news()).decode(errors="replace")
    except FileNotFoundError:
        return ""


def _start_of_last(path: Path, lines: int) -> tuple[int, int]:
    """Where a file's last lines begin, and how many of them it has. It is read from its end."""
    with path.open("rb") as log:
        size, found = log.seek(0, os.SEEK_END), 0
        if not (lines and size):
            return size, 0
        for end in range(size - 1, 0, -_ENDING_BYTES):  # a line break at the very end begins no line
            start = log.seek(max(end - _ENDING_BYTES, 0))
            block = log.read(end - start)
            while (place := block.rfind(b"\n")) >= 0:
                block, found = block[:place], found + 1
                if found == lines:
                    return start + place + 1, found
    return 0, found + 1


@dataclass
class LogSelection:
    """The whole log of a run, or the part of one rank or step. Logs may appear while it is being read."""

    folder: RunFolder
    rank: int | None = None
    step: str | None = None
    _tails: dict[Path, Tail] = field(default_factory=dict)

    @property
    def has_found_any(self) -> bool:
        return bool(self._tails)

    def news(self) -> Iterator[bytes]:
        for path in self._paths():
            if path.is_file():
                yield from self._tails.setdefault(path, Tail(path)).news()

    def skip_to_last(self, lines: int) -> None:
        """Has `news` begin with that many lines of what is there now."""
        for path in reversed([path for path in self._paths() if path.is_file()]):
            offset, found = _start_of_last(path, lines)
            self._tails[path], lines = Tail(path, offset), lines - found

    def _paths(self) -> list[Path]:
        if self.rank is not None:
            steps = [self.step] if self.step else events.read(self.folder).steps
            return [log.path for log in rank_logs(self.folder, steps) if log.rank == self.rank]
        # The job script gives every step but main a log of its own.
        return [self.folder.step_log(self.step) if self.step and self.step != "main" else self.folder.log]
