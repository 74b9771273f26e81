"""Reads the watcher's notes from a run's reports. A program can write there too, so a bad report is skipped."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator

import pydantic

from runpack.agent.watcher.notes import Report
from runpack.agent.watcher.spec import WatchSpec
from runpack.base.regex import Regex
from runpack.runs.folder import RunFolder

_MAX_BYTES = 32 << 20
_REPORTS = "attempt-*/reports/*.files"
_OF_GUEST = Regex(r"\.guest[0-9a-f]{8}\.files$")
_REPORT = pydantic.TypeAdapter(Report)


def count(folder: RunFolder) -> int:
    """Of the reports that are there, good or bad."""
    return sum(1 for _ in folder.private.glob(_REPORTS))


def read(folder: RunFolder, of_guests: bool | None = None) -> Iterator[Report]:
    """Those of every attempt, step and node, the oldest first. A guest is an image that a launch script starts."""
    paths = (path for path in folder.private.glob(_REPORTS) if of_guests in (None, bool(_OF_GUEST.search(path.name))))
    for path in sorted(paths, key=lambda path: path.lstat().st_mtime):
        with contextlib.suppress(OSError, ValueError, RecursionError):
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_BYTES:
                yield _REPORT.validate_python(json.loads(path.read_bytes()))


def spec_of(folder: RunFolder) -> WatchSpec | None:
    """What its agents were told; of a sweep, those of its first point. None for a run that was never watched."""
    for candidate in (folder, folder.point(0)):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return WatchSpec.from_json(json.loads(os.fsdecode(candidate.settings.read_bytes()))["watch"])
    return None
