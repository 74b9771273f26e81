"""Keeps two live runs from writing into one folder. It needs no file locks, which clusters often lack."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path

from runpack.runs.folder import RunFolder


def claim(folder: str, run: RunFolder, runs: Path, is_rival: Callable[[RunFolder], bool]) -> RunFolder | None:
    """Claim `folder` for `run`, or return the rival that holds it.

    Claims are numbered symlinks. Making one is atomic, so of two runs that race, one sees the other.
    """
    claims = runs / ".claims" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    claims.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            (claims / str(number)).symlink_to(run.path)
        except FileExistsError:
            holder = RunFolder((claims / str(number)).readlink())
            if holder != run and holder.record.is_file() and is_rival(holder):
                return holder
        else:
            break
    return None
