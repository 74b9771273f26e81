"""When a run was at work, to tell what it wrote from what was changed before, in between or after."""

from __future__ import annotations

import math
import os
from typing import NamedTuple

from runpack.runs import events
from runpack.runs.catalog import Run
from runpack.runs.record import Record

_SKEW = 2  # seconds between the clocks of two file systems, or lost by one that keeps whole seconds


class Span(NamedTuple):
    attempts: tuple[tuple[float, float], ...]  # the start and end of each
    device: int | None = None  # of the file system whose clock gave the last end

    @classmethod
    def of(cls, run: Run, end: float | None = None) -> Span:
        """By the times of the run's own files. `end` is that of an earlier look, as the event log may have grown."""
        if not (attempts := events.read(run.folder).attempts):
            return cls(())
        status = run.folder.events.stat()
        starts = [
            max(_start_of(run, attempt.number, attempt.started), run.record.inputs_checked) for attempt in attempts
        ]
        ends = [
            min(attempt.ended + 1, following) if attempt.ended else following
            for attempt, following in zip(attempts, [*starts[1:], math.inf], strict=False)
        ]
        if attempts[-1].ended:
            ends[-1] = end or status.st_mtime
        return cls(tuple(zip(starts, ends, strict=True)), status.st_dev)

    def until_now(self) -> Span:
        """For a run that is to start, or start again: nothing is late."""
        return Span((*self.attempts, (math.inf, math.inf)), self.device)

    @classmethod
    def recorded(cls, record: Record) -> Span:
        """By the record alone, which has whole seconds."""
        return cls(tuple((max(a.started, record.inputs_checked), (a.ended or math.inf) + 1) for a in record.attempts))

    @property
    def start(self) -> float:
        return self.attempts[0][0] if self.attempts else math.inf

    @property
    def end(self) -> float:
        return self.attempts[-1][1] if self.attempts else math.inf

    def is_late(self, status: os.stat_result) -> bool:
        """Whether the file has changed since the run ended."""
        same_clock = status.st_dev == self.device and status.st_ctime_ns % 10**9
        return status.st_ctime > self.end + (0 if same_clock else _SKEW)

    def holds(self, status: os.stat_result) -> bool:
        """Whether the file was last written while the run was at work."""
        return self.covers(status.st_mtime, status)

    def covers(self, moment: float, status: os.stat_result) -> bool:
        slack = 0 if self.device in (status.st_dev, None) else _SKEW
        return any(start < moment <= end + slack for start, end in self.attempts)


def _start_of(run: Run, number: int, whole_second: int) -> float:
    """An attempt begins by copying its settings."""
    try:
        moment = run.folder.reports(number).with_name(run.folder.settings.name).stat().st_mtime
    except OSError:
        return whole_second
    return moment if abs(moment - whole_second) < 60 else whole_second  # or the folder has been copied since
