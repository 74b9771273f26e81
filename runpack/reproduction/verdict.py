"""Judges whether two runs came out the same."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Iterator, Sequence

from runpack.agent.starting import CANNOT_START
from runpack.base.model import Model
from runpack.base.report import counted
from runpack.recipe.frozen import Recipe
from runpack.recipe.settings import Metric
from runpack.reproduction.file_results import (
    LOG_TEXT,
    METRICS_OUTPUT,
    OTHER_TEXT,
    FileResult,
    FileVerdict,
    Outcome,
    compare_files,
    logged_numbers,
)
from runpack.reproduction.metric_results import MetricResult, Pair, Verdict, compare_curves, leading_metric, pairs
from runpack.runs.causes import OF_THE_MACHINE
from runpack.runs.record import Record
from runpack.runs.results import log_text
from runpack.runs.results.clocks import may_be_clock
from runpack.runs.results.compared import ComparedFiles
from runpack.runs.results.metrics import is_about_the_clock, without_values


class Comparison(Model):
    verdict: Verdict
    metrics: dict[str, MetricResult]
    files: dict[str, FileVerdict]
    notes: tuple[str, ...]  # what the verdict does not cover


def compare(
    old: Outcome, new: Outcome, recipe: Recipe, first: int | None = None, rtol: float | None = None
) -> Comparison:
    """With `first`, by that many values of each metric alone. `rtol` is a tolerance for every metric."""
    runs, compared = (old, new), ComparedFiles(recipe)
    is_whole = not first and all(run.record.state == "completed" and not run.record.results_error for run in runs)
    has_same_ranks = old.record.shape.world_size == new.record.shape.world_size
    paired = list(pairs(old.curves, new.curves, recipe, is_whole=is_whole, has_same_ranks=has_same_ranks))
    if rtol is not None:
        paired = [pair._replace(rule=(pair.rule or Metric()).model_copy(update={"rtol": rtol})) for pair in paired]
    # Training that varies within a stated tolerance varies in all else that it prints and saves.
    is_tolerant = any(pair.rule and (pair.rule.rtol or pair.rule.atol) and pair.old and pair.new for pair in paired)
    metrics = {pair.name: _judged(pair, runs, first, is_whole, is_tolerant) for pair in paired}
    files = list(compare_files(old, new, recipe)) if is_whole else []
    has_other_text = is_whole and has_same_ranks and not compared.excludes(LOG_TEXT) and other_lines(old, new)

    found = {*(file.verdict for file in files), *(result.verdict for result in metrics.values())}
    is_different = _has_broken(old, new) or bool(found & {"different", "missing", "extra"})
    is_different |= "changed" in found and not is_tolerant

    doubts = [*_unfinished(old, new, recipe, metrics, first), *(_unmeasured(runs, recipe) if is_whole else ())]
    doubts += _unseen(runs, compared) if is_whole else ()
    doubts += [f"{file.name} cannot be compared: {file.doubt}" for file in files if file.doubt]
    doubts += [
        f"{pair.name} differs, but {_doubt(pair, runs)}"
        for pair in paired
        if metrics[pair.name].verdict == "inconclusive" and metrics[pair.name].compared
    ]
    if has_other_text and not (is_tolerant or is_different):
        doubts.append(OTHER_TEXT.format("the logs differ"))
    has_files = any(not compared.is_log(file.name) or logged_numbers(old, file.name) for file in files)
    if not (doubts or has_files or any(result.compared for result in metrics.values())):
        doubts.append("there is nothing to compare: no metrics, and no output files other than logs")

    verdict: Verdict = "identical"
    if is_different:
        verdict = "different"
    elif doubts:
        verdict = "inconclusive"
    elif found & {"changed", "within_tolerance"} or has_other_text:
        verdict = "within_tolerance"
    notes = (*doubts, *_limits(old, new, recipe, first), *_equal_by_value(files, old, new))
    return Comparison(verdict=verdict, metrics=metrics, files={f.name: f.verdict for f in files}, notes=notes)


def other_lines(old: Outcome, new: Outcome) -> set[str]:
    """The keys of the lines in which the logs differ. Empty unless both logs were read."""
    is_known = old.curves.printed is not None and new.curves.printed is not None
    return log_text.other_lines(old.curves.text, new.curves.text) if is_known else set()


def _judged(
    pair: Pair, runs: tuple[Outcome, ...], first: int | None, is_whole: bool, is_tolerant: bool
) -> MetricResult:
    result = compare_curves(pair, first, is_whole)
    if result.verdict != "different":
        return result
    if is_tolerant and pair.is_logged and not pair.rule:
        return result.model_copy(update={"verdict": "within_tolerance", "first_beyond_tolerance": None})
    return result.model_copy(update={"verdict": "inconclusive"}) if _doubt(pair, runs) else result


def _doubt(pair: Pair, runs: tuple[Outcome, ...]) -> str:
    """Why a difference in a metric would prove nothing."""
    source = "logs/" if pair.is_logged else METRICS_OUTPUT
    if any(path.startswith(source) for run in runs for path in run.edited_later):
        return "its source was edited after the run"
    if any(run.record.cause == "disk_full" for run in runs):
        return "a disk was full, so values may be missing or cut short"
    if not pair.rule and may_be_clock(pair.name):
        return f"it may be a clock. If so: --ignore {shlex.quote(pair.name)}. If not, name it under `metrics`"
    return ""


def _has_broken(old: Outcome, new: Outcome) -> bool:
    """Whether the program failed where it had completed, and with all that it had then."""
    has_failed = old.record.state == "completed" and new.record.state == "failed" and not _could_not_start(new.record)
    # What the original only opened for writing is read-only in a reproduction.
    has_failed &= new.record.cause not in (*OF_THE_MACHINE, "write_to_input")
    has_failed &= not (old.record.home and old.record.unwatched)  # it may lack a file that no note names
    return has_failed and not any(known.forgotten for known in new.record.inputs.values())


def _could_not_start(record: Record) -> bool:
    """Whether the job failed on the way to its program: on the host, in the runtime, or in the agent."""
    if record.failure:
        return record.failure.rank is None and record.failure.code == CANNOT_START
    return record.cause in (None, "conflict")  # the agent reports every program that fails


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


def _unseen(runs: tuple[Outcome, ...], compared: ComparedFiles) -> Iterator[str]:
    for program in sorted({program for run in runs if run.record.home for program in run.record.unwatched}):
        if not compared.excludes(name := posixpath.basename(program)):
            yield (
                f"{program} could not be watched, so it may have left results that were not compared. "
                f"If it writes none outside the run's own folders: --ignore {shlex.quote(name)}"
            )


def _unmeasured(runs: tuple[Outcome, ...], recipe: Recipe) -> Iterator[str]:
    old, new = (without_values(run.curves, recipe) for run in runs)
    if silent := [name for name in old if name in new and not ComparedFiles(recipe).excludes(name)]:
        yield f"neither run gave a value for {', '.join(silent)}, which the recipe names under `metrics`"
    for run, other in (runs, runs[::-1]):
        if run.curves.printed is None and other.curves.printed:
            yield f"the numbers that run {run.record.id} printed were not recorded, and its logs are not here"


def _equal_by_value(files: Sequence[FileResult], old: Outcome, new: Outcome) -> Iterator[str]:
    same = (file.name for file in files if file.verdict == "same" and file.name in new.files.outputs)
    if names := [name for name in same if old.files.outputs.get(name) != new.files.outputs[name]]:
        yield f"equal apart from clocks and layout: {counted(len(names), 'file')}, such as {', '.join(names[:3])}"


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
                f"so this one started without. If the program reads it, name the old content: "
                f"--path {shlex.quote(name)}=PATH"
            )
