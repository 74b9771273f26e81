"""Measures and deletes folders that a program has written."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from pathlib import Path

from runpack.base.walk import Tree


def size_of(path: Path) -> int:
    return sum(found.status.st_size for found in Tree(str(path)).walk(follow_links=False) if not found.is_folder)


def delete(path: Path) -> None:
    """A program may have left folders that are read-only, and links that lead anywhere."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with contextlib.suppress(FileNotFoundError):  # another gc was first
        path.chmod(stat.S_IRWXU)
        for found in Tree(str(path)).walk(follow_links=False):
            if found.is_folder and ~found.status.st_mode & stat.S_IRWXU:
                os.chmod(found.location, stat.S_IRWXU)
        shutil.rmtree(path)
