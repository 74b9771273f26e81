"""Stops a job whose unpacked layers lose files on the node, since a failed import can go unnoticed."""

from __future__ import annotations

import functools
import os
import time
from typing import TYPE_CHECKING, Callable

from ..task_group import JobSpec
from .answerer import Answerer, Stop
from .notes import Note

if TYPE_CHECKING:
    from .watch import MakeAnswerer

_PAUSE = 60  # seconds between two looks


class PurgeGuard(Answerer):
    def __init__(self, copies: list[str], job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        """`copies` are folders that runtimes/singularity/node_cache.sh has made."""
        self._copies, self._looked = copies, time.monotonic()

    @classmethod
    def of(cls, own: dict[str, str]) -> MakeAnswerer:
        """Takes their descriptors out of a task's own variables. A wrapper around the runtime may have closed them."""
        copies = (f"/proc/self/fd/{number}" for number in own.pop("RUNPACK_COPIES", "").split())
        return functools.partial(cls, list(filter(os.path.isdir, copies)))

    def check(self) -> None:
        if time.monotonic() - self._looked > _PAUSE:
            self.finish([])

    def finish(self, notes: list[Note]) -> None:
        self._looked = time.monotonic()
        if any(map(_has_changed, self._copies)):
            raise Stop(f"the environment's copy on {os.uname().nodename} lost or gained files as the job ran", "purged")


def _has_changed(copy: str) -> bool:
    """Whether a name has come or gone since the unpacking, which one stat of each folder tells."""
    try:
        with open(f"{copy}/folders", "rb") as listing:
            folders = os.fsdecode(listing.read()).split("\0")
        changed = max(os.stat(f"{copy}/files/{name}").st_ctime_ns for name in folders)
        return changed > os.stat(f"{copy}/folders").st_mtime_ns
    except OSError:
        return True
