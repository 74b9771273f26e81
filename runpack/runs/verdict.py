"""Judges whether two runs came out the same."""

from __future__ import annotations

import math
import posixpath
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from runpack.bundle.fingerprint import are_comparable
from runpack.files import is_within
from runpack.model import Model
from runpack.recipe.frozen import Recipe
from runpack.recipe.schema import Metric
from runpack.report import counted
from runpack.runs.compared import Selection, is_about_the_clock, timeless
from runpack.runs.metrics import METRICS_FILE, Curves, json_safe
from runpack.runs.record import Record

Verdict = Literal["identical", "within_tolerance", "different", "inconclusive"]

_METRICS_OUTPUT = f"output/{METRICS_FILE}"


@dataclass(frozen=True)
class Outcome:
    record: Record
    curves: Curves


class Parting(Model):
    index: int  # counted from 1
    original: float | str | None  # None where a curve has ended
    reproduced: float | str | None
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
        text = f"{first} -> {second}{where}" + (f" ({parting.line})" if parting.line else "")
        if self.verdict == "within_tolerance":
            return f"within tolerance; first difference: {text}"
        if self.first_difference and self.first_difference.index != parting.index:
            return f"{text}; within tolerance from value {self.first_difference.index:,} until then"
        return text


class Comparison(Model):
    verdict: Verdict
    metrics: dict[str, MetricResult]
    files: dict[str, Literal["same", "changed", "missing", "extra", "unknown"]]
    notes: tuple[str, ...]  # what the verdict does not cover


def compare(old: Outcome, new: Outcome, recipe: Recipe, first: int | None = None) -> Comparison:
    """With `first`, by that many values of each metric alone."""
    unfinished = [run.record for run in (old, new) if run.record.state != "completed"]
    has_results = not (old.record.results_error or new.record.results_error)
    is_whole = has_results and not (first or unfinished)
    names = [name for name in old.curves | new.curves if not is_about_the_clock(name, recipe)]
    if not is_whole:  # metrics.json tells of a run's end
        names = [name for name in names if recipe.metrics.get(name, Metric()).pattern]
    metrics = {name: _metric(name, old, new, recipe, first, is_whole) for name in names}
    files = _files(old, new, recipe) if is_whole else {}

    doubts = [f"run {run.record.id} has no results: {why}" for run in (old, new) if (why := run.record.results_error)]
    if first:
        leader = leading_metric(old.curves, recipe)
        if leader and metrics[leader].compared < min(first, len(old.curves[leader])):
            doubts.append(f"run {new.record.id} ended before it gave {counted(first, 'value')} of {leader}")
    else:
        doubts += [f"run {record.id} did not complete ({record.state})" for record in unfinished]
    doubts += [
        f"{name} cannot be compared: {_why_unknown(name, old, new)}" for name in files if files[name] == "unknown"
    ]
    doubts += [f"{name} differs, but its source was edited after the run" for name in _inconclusive_late(metrics)]
    has_evidence = any(result.compared for result in metrics.values()) or bool(files)
    if not has_evidence and not doubts:
        doubts.append("there is nothing to compare: no metrics, and no output files other than logs")

    has_tolerance = any(_is_tolerant(recipe.metrics.get(name)) and metrics[name].compared for name in metrics)
    found = {*files.values(), *(result.verdict for result in metrics.values())}
    broke = old.record.state == "completed" and new.record.state == "failed" and new.record.cause != "node_lost"
    verdict: Verdict = "identical"
    if broke or found & {"different", "missing", "extra"} or ("changed" in found and not has_tolerance):
        verdict = "different"
    elif doubts:
        verdict = "inconclusive"
    elif found & {"changed", "within_tolerance"}:
        verdict = "within_tolerance"
    notes = (*doubts, *_limits(old, new, recipe, first))
    return Comparison.model_validate({"verdict": verdict, "metrics": metrics, "files": files, "notes": notes})


def leading_metric(curves: Curves, recipe: Recipe) -> str | None:
    """The one that the logs report most often."""
    logged = [name for name, metric in recipe.metrics.items() if metric.pattern and curves.get(name)]
    return max(logged, key=lambda name: len(curves[name]), default=None)


def _metric(name: str, old: Outcome, new: Outcome, recipe: Recipe, first: int | None, is_whole: bool) -> MetricResult:
    curves = [run.curves.get(name, [])[:first] for run in (old, new)]
    length = (max if is_whole else min)(map(len, curves))
    limits = recipe.metrics.get(name, Metric())
    difference = beyond = None
    for index in range(length):
        a, b = (curve[index] if index < len(curve) else None for curve in curves)
        if a == b or (a is not None and b is not None and math.isnan(a) and math.isnan(b)):
            continue
        values = [None if value is None else json_safe(value) for value in (a, b)]
        parting = Parting(index=index + 1, original=values[0], reproduced=values[1])
        difference = difference or parting
        if a is None or b is None or not (math.isfinite(a) and abs(a - b) <= limits.atol + limits.rtol * abs(a)):
            beyond = parting
            break
    source = "logs/" if limits.pattern else _METRICS_OUTPUT
    is_edited = any(path.startswith(source) for run in (old, new) for path in run.record.edited_later)
    verdict: Verdict = "within_tolerance" if difference else "identical" if length else "inconclusive"
    if beyond:
        verdict = "inconclusive" if is_edited else "different"
    return MetricResult(verdict=verdict, compared=length, first_difference=difference, first_beyond_tolerance=beyond)


def _inconclusive_late(metrics: dict[str, MetricResult]) -> list[str]:
    return [name for name, result in metrics.items() if result.verdict == "inconclusive" and result.compared]


def _files(old: Outcome, new: Outcome, recipe: Recipe) -> dict[str, str]:
    selection = Selection(recipe)
    # It holds a time, say, so only its other values can be compared.
    has_clock = any(is_about_the_clock(name, recipe) for name in old.curves | new.curves)
    sides = [_by_timeless_name(run.record) for run in (old, new)]
    found = {}
    for key in sides[0] | sides[1]:
        before, after = (side.get(key) for side in sides)
        name = before or after or key
        digests = old.record.outputs.get(before or ""), new.record.outputs.get(after or "")
        if selection.excludes(name) or (has_clock and name == _METRICS_OUTPUT):
            continue
        if digests[0] and digests[1] and not are_comparable(digests[0], digests[1]):
            found[name] = "unknown"
        elif digests[0] == digests[1]:
            found[name] = "same"
        elif _is_edited(before, after, old.record) or _is_edited(after, before, new.record):
            found[name] = "unknown"
        else:
            found[name] = "changed" if before and after else "missing" if before else "extra"
    return found


def _by_timeless_name(record: Record) -> dict[str, str]:
    keys = {name: timeless(name, record.id) for name in record.outputs}
    uses = Counter(keys.values())
    return {key if uses[key] == 1 else name: name for name, key in keys.items()}


def _is_edited(name: str | None, other_name: str | None, record: Record) -> bool:
    """Whether the file was written after the run, or may have been removed then."""
    if name:
        return name in record.edited_later
    return any(is_within(posixpath.dirname(other_name or ""), folder) for folder in record.edited_later)


def _why_unknown(name: str, old: Outcome, new: Outcome) -> str:
    for record in (old.record, new.record):
        if any(is_within(name, path) for path in record.edited_later):
            return f"it was changed after run {record.id} had ended, before runpack had looked at it"
    return "it was unreadable, or only one of the runs read it in full"


def _is_tolerant(metric: Metric | None) -> bool:
    return bool(metric and (metric.rtol or metric.atol))


def _limits(old: Outcome, new: Outcome, recipe: Recipe, first: int | None) -> list[str]:
    notes = [f"only the first {counted(first, 'value')} of each metric counted, and no files"] if first else []
    if silent := [name for name in recipe.metrics if name not in old.curves | new.curves]:
        notes.append(f"neither run gave a value for {', '.join(silent)}")
    if clocks := [name for name in old.curves if is_about_the_clock(name, recipe)]:
        notes.append(f"not compared, as they measure time: {', '.join(clocks)}")
    if not first and old.record.outputs_ignored:
        notes.append(f"not compared: {counted(old.record.outputs_ignored, 'file')}, logs or left out by `compare`")
    if not first and any(digest.startswith("sampled:") for digest in old.record.outputs.values()):
        notes.append("large files were sampled, not read in full; `build --full-fingerprints` reads everything")
    return notes
