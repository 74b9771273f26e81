"""Stops a job that loses a mount. The kernel takes one away when its mount point is deleted or moved on the host."""

from __future__ import annotations

import os
import sys
from typing import Callable

from ..machine import mount_points
from ..task_group import JobSpec
from .answerer import Answerer, Stop
from .notes import Note
from .spec import Holder


class MountGuard(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        own = (area.point for area in job.watch.areas if area.holder in (Holder.IMAGE, Holder.CODE, Holder.OWN))
        self._points = mount_points().intersection(own)
        self._files = set(filter(os.path.isfile, self._points))

    def check(self) -> None:
        for point in sorted(self._points - mount_points()):
            self._points.remove(point)
            if point not in self._files:
                raise Stop(f"{point} was deleted or moved on the host, and the job's mount went with it", "unmounted")
            # An editor does this at each save, usually long after the program has read its config.
            print(f"runpack: warning: {point} was replaced on the host; the job now sees that one", file=sys.stderr)

    def finish(self, notes: list[Note]) -> None:
        self.check()
