"""Measures and deletes folders, and fills one as a whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from runpack.base.errors import RunpackError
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


@contextlib.contextmanager
def filling(target: Path) -> Iterator[Path]:
    """The real path of a folder that must be new or empty. If the block fails, it is so again."""
    real = Path(os.path.realpath(target))  # `missing/../folder` does not exist, but what it stands for may
    is_new = not (os.path.lexists(target) or os.path.lexists(real))
    if not is_new and not (real.is_dir() and not os.listdir(real)):
        raise RunpackError(f"{target} already exists", "Name a new or empty folder.")
    try:
        yield real
    except BaseException:
        if os.path.isdir(real):
            for made in [real] if is_new else real.iterdir():
                delete(made)
        raise
