"""Works out what the save signal did to a program, so that the job can tell a finished one from a stopped one."""

from __future__ import annotations

import binascii
import collections
import contextlib
import os
import re
from typing import Sequence

from . import failure, layout
from .job import mark, publish
from .processes import Process

_CLOCK = re.compile(rb"\d{4}-\d\d-\d\d|\d+:\d\d[\d:.,]*|[\d.]+ ?(?:m?s|sec|\w+/s|s/it)\b")
_COMPARED_BYTES = 1 << 20  # of each attempt's log
_PROGRESS_LINES = 5


class SaveSignal:
    def __init__(self, number: int, step: str) -> None:
        self.number = number
        self._step = step
        self._notes = f"{layout.NOTES}/{os.urandom(8).hex()}"
        self._handling: list[Process] = []
        self._has_killed = False

    def watched(self, env: dict[str, str]) -> dict[str, str]:
        """`env`, such that a Python program leaves a note if its handler cannot have stopped it."""
        folders = [folder for folder in env.get("PYTHONPATH", "").split(":") if folder != layout.PYTHON_HOOK]
        path = ":".join([layout.PYTHON_HOOK, *(folders if env.get("PYTHONPATH") else [])])
        return dict(env, PYTHONPATH=path, RUNPACK_HANDLERS=f"{self.number} {self._notes}")

    def goes_to(self, programs: Sequence[Process]) -> None:
        self._handling = [program for program in programs if program.handles(self.number)]
        self._has_killed = any(program.dies_of(self.number) for program in programs)
        if self._handling:
            mark(f"{self._step}.handled")

    def has_stopped(self, status: int) -> bool:
        """Whether the program may have ended because of the signal. A wrapper can hide that it died of it."""
        if self._has_killed or (self._handling and failure.exit_code(status) == 128 + self.number):
            mark(f"{self._step}.killed")
            return True
        return any(status or not os.path.exists(f"{self._notes}/{program.pid}") for program in self._handling)


def report_log(step: str, log: str, offset: int) -> None:
    """Publish a checksum of what this attempt printed, clocks aside, for the host to compare with the one before."""
    with contextlib.suppress(OSError), open(log, "rb") as file:
        file.seek(max(offset, os.path.getsize(log) - _COMPARED_BYTES))
        publish(f"{step}.printed", binascii.crc32(_CLOCK.sub(b"", file.read())))


def has_started_over(log: str, offset: int) -> bool:
    """Whether this attempt, whose log starts at `offset`, has only counted through what the first one did."""
    with open(log, "rb") as file:
        first = re.split(rb"[\r\n]+", file.read(min(offset, _COMPARED_BYTES)))[:-1]
        file.seek(offset)
        latest = re.split(rb"[\r\n]+", file.read(_COMPARED_BYTES))[:-1]
    first, latest = ([_CLOCK.sub(b"", line) for line in lines] for lines in (first, latest))
    both = min(len(first), len(latest))
    shapes = collections.Counter(re.sub(rb"\d+", b"", line) for line in set(latest[:both]))
    is_counting = max(shapes.values(), default=0) >= _PROGRESS_LINES
    return is_counting and first[:both] == latest[:both]
