"""The code that a run loaded from outside its bundle. A program can write to its copies, so no link is followed."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from pathlib import Path

from runpack.base.walk import Tree
from runpack.runs.folder import RunFolder


def kept(folder: RunFolder) -> dict[str, Path]:
    """The copy of each file, by the path that the file had in the run. It may hold credentials."""
    if not (folder.unfrozen.is_dir() and os.access(folder.unfrozen, os.R_OK)):
        return {}
    files = (
        found for found in Tree(str(folder.unfrozen)).walk(follow_links=False) if stat.S_ISREG(found.status.st_mode)
    )
    return {f"/{found.path}": Path(found.location) for found in files if not found.path.startswith(".")}


def unkept(folder: RunFolder) -> set[str]:
    """Some of the files of which there is no copy, since they were too large or too many."""
    names = set()
    for report in folder.private.glob("attempt-*/reports/*.unkept"):
        with contextlib.suppress(OSError, ValueError):
            if not report.is_symlink() and report.is_file() and report.stat().st_size < 1 << 16:
                names.add(str(json.loads(report.read_bytes())))
    return names


def names(folder: RunFolder) -> list[str]:
    return sorted({*kept(folder), *unkept(folder)})
