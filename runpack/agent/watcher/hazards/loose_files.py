"""Frozen files outside the code. A run writes to a copy of its own, which the job script writes back to the host."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

from ..spec import Holder, WatchSpec
from .claims import Claims


class LooseFiles:
    def __init__(self, spec: WatchSpec, claims: Claims) -> None:
        self._claims = claims
        points = (area for area in spec.areas if area.holder is Holder.CODE and os.path.isfile(area.point))
        self._times = {area: os.stat(area.point).st_mtime_ns for area in points}

    def held_by_others(self) -> Iterator[str]:
        """Claim those that the task has written. Gives the number of each that is another run's."""
        for area, modified in self._times.items():
            with contextlib.suppress(OSError):
                if os.stat(area.point).st_mtime_ns != modified and not self._claim(area.point):
                    yield os.path.basename(area.source)

    def _claim(self, path: str) -> bool:
        last = self._claims.on(path)
        while not (last and self._claims.rivalry(last.run)):
            last = self._claims.take(path, last)
            if not last:
                return True
        return False
