"""Stops a job whose unpacked layers are taken from the node, since a failed import can go unnoticed."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Callable

from ..task_group import JobSpec
from .answerer import Answerer, Stop
from .notes import Note

if TYPE_CHECKING:
    from .watch import MakeAnswerer


class PurgeGuard(Answerer):
    def __init__(self, copies: list[int], job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        """`copies` are descriptors of folders that runtimes/singularity/node_cache.sh has made."""
        self._copies = copies

    @classmethod
    def of(cls, own: dict[str, str]) -> MakeAnswerer:
        """Takes what it needs out of a task's own variables."""
        return functools.partial(cls, list(map(int, own.pop("RUNPACK_COPIES", "").split())))

    def check(self) -> None:
        if not all(os.access("canary", os.F_OK, dir_fd=copy) for copy in self._copies):
            raise Stop(f"the environment's copy on {os.uname().nodename} was deleted while the job ran", "purged")

    def finish(self, notes: list[Note]) -> None:
        self.check()
