"""The filters of `runpack ls`."""

from __future__ import annotations

import math
import re
import time
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from runpack.base.errors import RunpackError, suggest
from runpack.runs import labels
from runpack.runs.record import Record, State

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DAYS_AGO = {"today": 0, "yesterday": 1}


@dataclass(frozen=True)
class Selection:
    tags: frozenset[str]  # a run must have them all
    states: frozenset[str]  # and one of these, if there are any
    since: float
    until: float

    @classmethod
    def read(cls, tags: Sequence[str], states: Sequence[str], since: str | None, until: str | None) -> Selection:
        wanted = frozenset(state for text in states for state in text.lower().split(","))
        for state in wanted.difference(typing.get_args(State)):
            raise RunpackError(f'--state: no run is "{state}"', suggest(state, typing.get_args(State)))
        return cls(
            frozenset(labels.checked_tags(tags)),
            wanted,
            -math.inf if since is None else _period(since, "--since")[0],
            math.inf if until is None else _period(until, "--until")[1],
        )

    def may_take(self, record: Record) -> bool:
        """By all but its state, which takes longer to find out."""
        return self.tags <= set(record.tags) and self.since <= record.moment < self.until

    def takes(self, record: Record) -> bool:
        return self.may_take(record) and (not self.states or record.state in self.states)


def _period(text: str, option: str) -> tuple[float, float]:
    """Its start and its end. A date is a whole day in the local time zone, and `14:30` a whole minute."""
    if age := re.fullmatch(r"([0-9]{1,6})([mhdw])", text):
        moment = time.time() - int(age[1]) * _SECONDS[age[2]]
        return moment, moment
    day = str(date.today() - timedelta(_DAYS_AGO[text])) if text in _DAYS_AGO else text
    try:
        start = datetime.fromisoformat(day)
        length = (timedelta(days=1), timedelta(minutes=1), timedelta(seconds=1))[min(day[:19].count(":"), 2)]
        return start.timestamp(), (start + length).timestamp()
    except (ValueError, OverflowError):
        raise RunpackError(
            f'{option}: "{text}" is not a date', 'Write it like 2026-12-30, "2026-12-30 14:30", today, 12h or 3d.'
        ) from None
