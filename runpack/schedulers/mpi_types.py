"""Asks srun which values its --mpi takes."""

from __future__ import annotations

import re

from runpack.base import process
from runpack.base.errors import ToolError
from runpack.schedulers import variables
from runpack.schedulers.slurm_client import USER_SETTINGS
from runpack.schedulers.slurm_queue import QUEUE

_TIMEOUT = 20


def offered() -> tuple[str, ...]:
    """Empty if srun cannot be asked."""
    if not QUEUE.is_installed():
        return ()
    try:
        done = process.run(["srun", "--mpi=list"], env=variables.inherited(USER_SETTINGS), timeout=_TIMEOUT)
    except ToolError:
        return ()
    return in_listing((done.stdout + done.stderr).decode(errors="replace"))


def in_listing(text: str) -> tuple[str, ...]:
    """The interfaces in what `srun --mpi=list` prints. Before Slurm 22.05, it goes to standard error, after `srun:`."""
    names = re.findall(r"^(?:srun:)?\s*(\w+)\s*$", text, re.MULTILINE)
    versions = " ".join(re.findall(r"versions available:(.*)", text))
    return tuple(dict.fromkeys([*names, *re.findall(r"\w+", versions)]))
