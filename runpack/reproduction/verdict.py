"""Judges whether two runs came out the same."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from runpack.base.model import Model
from runpack.base.report import counted
from runpack.recipe.frozen import Recipe
from runpack.recipe.schema import Metric
from runpack.reproduction.file_results import METRICS_OUTPUT, FileVerdict, Outcome, compare_files
from runpack.reproduction.metric_results import MetricResult, Pair, Verdict, compare_curves, leading_metric, pairs
from runpack.runs.results.compared import Selection
from runpack.runs.results.metrics import OTHER_NAMES, is_about_the_clock, without_values

LOG_TEXT = "log-text"  # for --ignore and `compare.exclude`


class Comparison(Model):
    verdict: Verdict
    metrics: dict[str, MetricResult]
    files: dict[str, FileVerdict]
    notes: tuple[str, ...]  # what the verdict does not cover


def compare(
    old: Outcome, new: Outcome, recipe: Recipe, first: int | None = None, rtol: float | None = None
) -> Comparison:
    """With `first`, by that many values of each metric alone. `rtol` is a tolerance for every metric."""
    runs = (old, new)
    is_whole = not first and all(run.record.state == "completed" and not run.record.results_error for run in runs)
    has_same_ranks = old.record.shape.world_size == new.record.shape.world_size
    paired = list(pairs(old.curves, new.curves, recipe, is_whole=is_whole, has_same_ranks=has_same_ranks))
    if rtol is not None:
        paired = [pair._replace(rule=(pair.rule or Metric()).model_copy(update={"rtol": rtol})) for pair in paired]
    # Training that varies within a stated tolerance varies in all else that it prints and saves.
    is_tolerant = any(pair.rule and (pair.rule.rtol or pair.rule.atol) and pair.old and pair.new for pair in paired)
    metrics = {pair.name: _judged(pair, runs, first, is_whole, is_tolerant) for pair in paired}
    files = list(compare_files(old, new, recipe)) if is_whole else []
    has_other_text = is_whole and has_same_ranks and not Selection(recipe).excludes(LOG_TEXT) and other_lines(old, new)

    found = {*(file.verdict for file in files), *(result.verdict for result in metrics.values())}
    is_different = _has_broken(old, new) or bool(found & {"different", "missing", "extra"})
    is_different |= "changed" in found and not is_tolerant

    doubts = [*_unfinished(old, new, recipe, metrics, first), *(_unmeasured(runs, recipe) if is_whole else ())]
    doubts += [f"{file.name} cannot be compared: {file.doubt}" for file in files if file.doubt]
    doubts += [
        f"{name} differs, but its source was edited after the run"
        for name, result in metrics.items()
        if result.verdict == "inconclusive" and result.compared
    ]
    if has_other_text and not (is_tolerant or is_different):
        doubts.append(f"the logs differ in text, or in numbers with no name. If that is no result: --ignore {LOG_TEXT}")
    if not (doubts or files or any(result.compared for result in metrics.values())):
        doubts.append("there is nothing to compare: no metrics, and no output files other than logs")

    verdict: Verdict = "identical"
    if is_different:
        verdict = "different"
    elif doubts:
        verdict = "inconclusive"
    elif found & {"changed", "within_tolerance"} or has_other_text:
        verdict = "within_tolerance"
    notes = (*doubts, *_limits(old, new, recipe, first))
    return Comparison(verdict=verdict, metrics=metrics, files={f.name: f.verdict for f in files}, notes=notes)


def other_lines(old: Outcome, new: Outcome) -> set[str]:
    """The keys of the lines that the second log has in place of the first's. A line that was only added is a notice."""
    before, after = Counter(old.curves.text), Counter(new.curves.text)
    is_rest_other = before.pop(OTHER_NAMES, 0) != after.pop(OTHER_NAMES, 0)
    return {*(after - before if before - after else ()), *[OTHER_NAMES] * is_rest_other}


def _judged(
    pair: Pair, runs: tuple[Outcome, ...], first: int | None, is_whole: bool, is_tolerant: bool
) -> MetricResult:
    result = compare_curves(pair, first, is_whole)
    if result.verdict != "different":
        return result
    if is_tolerant and pair.is_logged and not pair.rule:
        return result.model_copy(update={"verdict": "within_tolerance", "first_beyond_tolerance": None})
    source = "logs/" if pair.is_logged else METRICS_OUTPUT
    is_edited = any(path.startswith(source) for run in runs for path in run.edited_later)
    return result.model_copy(update={"verdict": "inconclusive"}) if is_edited else result


def _has_broken(old: Outcome, new: Outcome) -> bool:
    """Whether the program failed where it had completed, and with all that it had then."""
    has_failed = old.record.state == "completed" and new.record.state == "failed" and new.record.cause != "node_lost"
    return has_failed and not any(known.forgotten for known in new.record.inputs.values())


def _unfinished(
    old: Outcome, new: Outcome, recipe: Recipe, metrics: dict[str, MetricResult], first: int | None
) -> Iterator[str]:
    for record in (old.record, new.record):
        if record.results_error:
            yield f"run {record.id} has no results: {record.results_error}"
        if not first and record.state != "completed":
            yield f"run {record.id} did not complete ({record.state})"
    if first and (leader := leading_metric(old.curves, recipe)):
        compared = metrics[leader].compared if leader in metrics else 0
        if compared < min(first, len(old.curves.named[leader])):
            yield f"run {new.record.id} ended before it gave {counted(first, 'value')} of {leader}"


def _unmeasured(runs: tuple[Outcome, ...], recipe: Recipe) -> Iterator[str]:
    old, new = (without_values(run.curves, recipe) for run in runs)
    if silent := [name for name in old if name in new and not Selection(recipe).excludes(name)]:
        yield f"neither run gave a value for {', '.join(silent)}, which the recipe names under `metrics`"
    for run, other in (runs, runs[::-1]):
        if run.curves.printed is None and other.curves.printed:
            yield f"the numbers that run {run.record.id} printed were not recorded, and its logs are not here"


def _limits(old: Outcome, new: Outcome, recipe: Recipe, first: int | None) -> Iterator[str]:
    if first:
        yield f"only the first {counted(first, 'value')} of each metric counted, and no files"
    if clocks := [name for name in old.curves.declared if is_about_the_clock(name, recipe)]:
        yield f"not compared, as they measure time, speed or memory: {', '.join(clocks)}"
    if not first and old.record.outputs_ignored:
        yield f"not compared: {counted(old.record.outputs_ignored, 'file')}, logs or left out by `compare`"
    for name, known in new.record.inputs.items():
        if known.forgotten:
            yield (
                f"run {old.record.id} overwrote {', '.join(path or known.path for path in known.forgotten[:3])}, "
                f"so this one started without. If the program reads it, name the old content: --path {name}=PATH"
            )
