"""Tells the job script where on the host a program under `requeue` has written, so that it finds checkpoints there."""

from __future__ import annotations

import os
from typing import Callable

from .. import layout
from ..job import noting_loss
from ..task_group import JobSpec
from .answerer import Answerer
from .notes import WRITES, Note
from .spec import Holder

_MOST_PATHS = 200


class Saves(Answerer):
    def __init__(self, job: JobSpec, step: str, notes: Callable[[], list[Note]]) -> None:
        self._job = job
        self._report = f"{layout.REPORTS}/{step}.{os.urandom(4).hex()}.saved"

    def review(self, notes: list[Note]) -> None:
        spec = self._job.watch
        if not (self._job.requeue_signal and spec.sees_host):
            return
        written = (note.real for note in notes if note.uses & WRITES and (note.files or not note.is_folder))
        # Libraries keep their caches and settings in hidden folders.
        saved = [path for path in written if spec.area_of(path).holder is Holder.HOST and f"{spec.home}/." not in path]
        if saved:
            with noting_loss(), open(self._report, "wb") as report:
                report.writelines(os.fsencode(path) + b"\0" for path in saved[-_MOST_PATHS:])

    def finish(self, notes: list[Note]) -> None:
        self.review(notes)
