"""Compares the metrics of two runs, value by value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from runpack.base.model import Model
from runpack.base.report import counted
from runpack.recipe.frozen import Recipe
from runpack.recipe.settings import Metric
from runpack.runs.results.compared import ComparedFiles
from runpack.runs.results.curves import Curve, Curves, json_safe, printed_name
from runpack.runs.results.metrics import IN_BAR, OTHER_RANKS, is_about_the_clock, is_own_curve

Verdict = Literal["identical", "within_tolerance", "different", "inconclusive"]


class Parting(Model):
    index: int  # counted from 1
    original: float | str | None  # None where a curve has ended
    reproduced: float | str | None
    step: int | float | None = None  # the program's own count, if the line has one
    line: str = ""  # of the second run's log


class MetricResult(Model):
    verdict: Verdict
    compared: int
    first_difference: Parting | None = None
    first_beyond_tolerance: Parting | None = None

    def __str__(self) -> str:
        if not (parting := self.first_beyond_tolerance or self.first_difference):
            return f"{counted(self.compared, 'value')} equal" if self.compared else "no values to compare"
        first, second = ("nothing" if value is None else value for value in (parting.original, parting.reproduced))
        where = f" at value {parting.index:,} of {self.compared:,}" if self.compared > 1 else ""
        where += "" if parting.step is None else f", step {parting.step}"
        text = f"{first} -> {second}{where}" + (f" ({parting.line})" if parting.line else "")
        if self.verdict == "within_tolerance":
            return f"within tolerance; first difference: {text}"
        if self.first_difference and self.first_difference.index != parting.index:
            return f"{text}; within tolerance from value {self.first_difference.index:,} until then"
        return text


class Pair(NamedTuple):
    """One metric of two runs."""

    name: str
    old: Curve
    new: Curve
    is_logged: bool  # and not from metrics.json
    rule: Metric | None  # None if the recipe does not name it


def pairs(old: Curves, new: Curves, recipe: Recipe, *, is_whole: bool, has_same_ranks: bool) -> Iterator[Pair]:
    """Unless both runs are whole, only what they logged as they went."""
    selection, declared = ComparedFiles(recipe), {**old.declared, **new.declared}
    for name in declared:
        rule = recipe.metrics.get(name)
        is_logged = bool(rule and rule.pattern)
        is_left_out = is_about_the_clock(name, recipe) or (not rule and selection.excludes(name))
        if (is_whole or is_logged) and not is_left_out:
            yield Pair(name, old.declared.get(name, Curve()), new.declared.get(name, Curve()), is_logged, rule)
    if old.printed is None or new.printed is None:
        return
    for name in {**old.printed, **new.printed}:
        stem = name.removesuffix(OTHER_RANKS).removesuffix(IN_BAR)
        before, after = old.printed.get(name, Curve()), new.printed.get(name, Curve())
        is_comparable = (is_whole or (stem == name and is_own_curve(name))) and (has_same_ranks or is_own_curve(name))
        # A count that only one run prints tells of a cache being filled, or the like.
        is_notice = not (before and after) and all(value.is_integer() for value in before or after)
        if is_comparable and not (is_notice or selection.excludes(stem)):
            yield Pair(printed_name(name, declared), before, after, True, recipe.metrics.get(stem))


def compare_curves(pair: Pair, first: int | None, is_whole: bool) -> MetricResult:
    length = min((max if is_whole else min)(len(pair.old), len(pair.new)), first or math.inf)
    limits = pair.rule or Metric()
    difference = beyond = None
    points = itertools.zip_longest(pair.old.points(), pair.new.points(), fillvalue=(None, math.nan))
    for index, ((a, step_a), (b, step_b)) in enumerate(itertools.islice(points, int(length)), start=1):
        is_moved = step_a < step_b or step_b < step_a  # false if either has no step
        if not is_moved and (a == b or (a is not None and b is not None and math.isnan(a) and math.isnan(b))):
            continue
        is_near = a is not None and b is not None and math.isfinite(a) and not is_moved
        is_near = is_near and abs(a - b) <= limits.atol + limits.rtol * abs(a)  # type: ignore[operator, arg-type]
        if difference and is_near:
            continue
        parting = Parting(index=index, original=_shown(a), reproduced=_shown(b), step=_step(step_b, step_a))
        difference = difference or parting
        if not is_near:
            beyond = parting
            break
    verdict: Verdict = "within_tolerance" if difference else "identical" if length else "inconclusive"
    return MetricResult(
        verdict="different" if beyond else verdict,
        compared=int(length),
        first_difference=difference,
        first_beyond_tolerance=beyond,
    )


def leading_metric(curves: Curves, recipe: Recipe) -> str | None:
    """The one that the logs report most often, among the recipe's if it has any."""
    declared = [name for name, metric in recipe.metrics.items() if metric.pattern and curves.declared.get(name)]
    printed = [
        printed_name(name, curves.declared)
        for name, curve in (curves.printed or {}).items()
        if is_own_curve(name) and not name.endswith(IN_BAR) and not all(value.is_integer() for value in curve)
    ]
    named = curves.named
    return max(declared or printed, key=lambda name: len(named[name]), default=None)


def _shown(value: float | None) -> float | str | None:
    return None if value is None else json_safe(value)


def _step(*steps: float) -> int | float | None:
    return next((int(step) if step.is_integer() else step for step in steps if math.isfinite(step)), None)
