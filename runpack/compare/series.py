"""A metric's curves, ready to be drawn: on one axis of steps, and with a bounded number of points."""

from __future__ import annotations

import itertools
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from runpack.compare.entrants import Entrant
from runpack.reproduction.experiment import Experiment
from runpack.runs.results.clocks import Occasion
from runpack.runs.results.curves import PRINTED, Curve
from runpack.runs.results.metrics import LogReader
from runpack.runs.results.printed import step_name

COUNTED = "value number"  # the axis of curves that have no usable steps
_MOST_READINGS = 10_000  # of a log, in the search for what its steps are called
_WIDE = 50  # the ratio from which an axis is logarithmic


@dataclass(frozen=True)
class Series:
    index: int  # of its row in the table
    steps: Sequence[float] = field(default_factory=lambda: array("d"))
    values: Sequence[float] = field(default_factory=lambda: array("d"))  # nan for a gap
    is_averaged: bool = False

    @property
    def finite(self) -> list[tuple[float, float]]:
        return [point for point in zip(self.steps, self.values, strict=True) if math.isfinite(point[1])]

    @property
    def has_diverged(self) -> bool:
        return not math.isfinite(self.values[-1])


@dataclass(frozen=True)
class Panel:
    metric: str
    axis: str  # what the programs call their steps
    series: list[Series]
    low: float
    high: float  # a run that blows up may leave this range
    is_log: bool


def panel_of(metric: str, rows: Sequence[Entrant], points: Sequence[int]) -> Panel | None:
    """`points` has the most points for each row that is to be drawn. None if no value is finite."""
    drawn = [(index, row, most) for index, (row, most) in enumerate(zip(rows, points, strict=False))]
    drawn = [item for item in drawn if metric in item[1].curved]
    by_steps: list[Series] = []
    by_count: list[Series] = []
    axes: dict[str, None] = {}
    for index, row, most in drawn:
        subject = row.load()
        assert subject.outcome
        if not (curve := subject.outcome.curves.named.get(metric)):
            continue
        by_count.append(_thinned(index, zip(itertools.count(1), curve), len(curve), most))
        if (stepped := _stepped(curve, len(subject.outcome.record.attempts))) is not None:
            by_steps.append(_thinned(index, stepped, len(curve), most))
            if most == points[0]:
                axes[_step_name(subject, metric, by_steps[-1])] = None
    has_steps = len(by_steps) == len(by_count) and len(axes) < 2
    series = by_steps if has_steps else by_count
    if not (finite := [each for each in series if any(map(math.isfinite, each.values))]):
        return None
    low, high = _range(finite)
    return Panel(metric, next(iter(axes), "step") if has_steps else COUNTED, finite, low, high, is_wide(low, high))


def is_wide(low: float, high: float) -> bool:
    """Whether values are better shown on a logarithmic axis."""
    return low > 0 and high > _WIDE * low


def _stepped(curve: Curve, attempts: int) -> Iterator[tuple[float, float]] | None:
    """Each step with its value, less those that a later attempt did again. None if the steps do not order them."""
    restarts: list[tuple[int, float]] = []
    advances, previous = 0, -math.inf
    for position, step in enumerate(curve.steps or ()):
        if step < previous:
            restarts.append((position, step))
        if len(restarts) >= max(attempts, 1):  # it counts anew in each epoch
            return None
        if math.isfinite(step):
            advances, previous = advances + (step != previous), step
    if 2 * advances <= len(curve):
        return None
    return (
        (step, value)
        for position, (value, step) in enumerate(curve.points())
        if math.isfinite(step) and not any(position < at and step >= again for at, again in restarts)
    )


def _thinned(index: int, points: Iterable[tuple[float, float]], length: int, most: int) -> Series:
    """Neighbours are averaged."""
    share, rest = math.ceil(length / most), iter(points)
    steps, values = array("d"), array("d")
    while batch := list(itertools.islice(rest, share)):
        usable = [point for point in batch if abs(point[1]) < 1e300]
        if usable:
            steps.append(sum(step for step, _ in usable) / len(usable))
            values.append(sum(value / len(usable) for _, value in usable))
        if not abs(batch[-1][1]) < 1e300:
            steps.append(batch[-1][0])
            values.append(math.nan)
    return Series(index, steps, values, share > 1)


def _range(series: Sequence[Series]) -> tuple[float, float]:
    """All values, unless a run that blew up would flatten the others."""
    low, high = math.inf, -math.inf
    usual = 0.0
    for each in series:
        values = [value for value in each.values if math.isfinite(value)]
        low, high = min(low, *values), max(high, *values)
        usual = max(usual, *map(abs, values if each is series[0] else values[:1]))
    tops = sorted(max(abs(value) for value in each.values if math.isfinite(value)) for each in series)
    usual = max(usual, tops[(len(tops) - 1) // 2])
    if usual and len(series) > 1:
        low, high = (end if abs(end) < 20 * usual else math.copysign(3 * usual, end) for end in (low, high))
    return low, high


def _step_name(subject: Experiment, metric: str, series: Series) -> str:
    """As the log has it, which is `epoch` for Transformers' Trainer."""
    readings = LogReader(subject.bundle.recipe, Occasion()).readings(subject.logs())
    try:
        for reading in itertools.islice(readings, _MOST_READINGS):
            if reading.name == metric.removesuffix(PRINTED) and (name := step_name(reading.line)):
                return re.sub(r".*step.*", "step", name)
    finally:
        readings.close()
    return "step" if series.is_averaged or all(step.is_integer() for step in series.steps) else "epoch"
