"""Stops a job that loses a mount. The kernel takes one away when its mount point is deleted or moved on the host."""

from __future__ import annotations

import os
from typing import Callable

from ..machine import mount_points
from ..task_group import JobSpec
from .answerer import Answerer, Stop
from .files import have_same_bytes
from .notes import Answer, Note, Question, Topic
from .spec import Holder


class MountGuard(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        own = (area.point for area in job.watch.areas if area.holder in (Holder.IMAGE, Holder.CODE, Holder.OWN))
        self._points = mount_points().intersection(own)
        self._files = set(filter(os.path.isfile, self._points))
        self._points -= self._files
        self._spec = job.watch

    def answer(self, question: Question) -> Answer | None:
        """An editor takes a file's mount away at each save. That matters only if the program goes on to read it."""
        if question.topic in (Topic.READS_MOUNTED_FILE, Topic.LOADS_CODE):
            path = os.path.realpath(question.path)
            if path in self._files and path not in mount_points() and not self._is_as_frozen(path):
                raise Stop(f"{path} was replaced on the host while the job ran, and is no longer frozen", "unmounted")
        return None

    def _is_as_frozen(self, path: str) -> bool:
        try:
            return have_same_bytes(path, self._spec.on_host(path))
        except OSError:
            return False

    def check(self) -> None:
        for point in sorted(self._points - mount_points()):
            raise Stop(f"{point} was deleted or moved on the host, and the job's mount went with it", "unmounted")

    def finish(self, notes: list[Note]) -> None:
        self.check()
