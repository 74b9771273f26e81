"""How `reproduce` tells its verdict: the answer, the evidence, then the causes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from runpack.bundle.path_kinds import kind_of
from runpack.cli import outcome
from runpack.paths import filetypes
from runpack.reproduction.metric_results import Verdict
from runpack.reproduction.reproduce import Reproduction
from runpack.runs.record import Binding, Record

_LISTED = 20
_METRICS_LISTED = 8
# These rarely change a result, so they are not offered as its cause.
_CIRCUMSTANCES = ("runtime",)


def summary(result: Reproduction) -> dict[str, Any]:
    record = result.run.record
    return result.comparison.model_dump() | {
        "original": result.original.id,
        "id": record.id,
        "folder": str(result.run.folder.path),
        "state": record.state,
        "drift": [difference.model_dump() for difference in result.drift],
        "cause": _cause(result),
    }


def lines(result: Reproduction) -> Iterator[str]:
    comparison, record = result.comparison, result.run.record
    yield f"{comparison.verdict.replace('_', ' ')}: run {record.id} repeats run {result.original.id}"
    by_weight = sorted(comparison.metrics.items(), key=lambda item: (not item[1].first_difference, -item[1].compared))
    yield from (f"  metric {name}: {found}" for name, found in by_weight[:_METRICS_LISTED])
    if rest := Counter(found.verdict.replace("_", " ") for _, found in by_weight[_METRICS_LISTED:]):
        yield "  other metrics: " + ", ".join(f"{count:,} {verdict}" for verdict, count in rest.items())
    if comparison.files:
        yield "  files: " + ", ".join(f"{count:,} {how}" for how, count in Counter(comparison.files.values()).items())
    differing = [f"    {how}: {name}" for name, how in comparison.files.items() if how != "same"]
    yield from differing[:_LISTED]
    yield from (f"  note: {note}" for note in comparison.notes[:_LISTED])
    yield "What drifted:" if result.drift else "Nothing drifted."
    for difference in result.drift:
        yield f"  {difference.topic}: {difference.summary}"
        yield from (f"    {detail}" for detail in difference.details)
    if record.state == "failed":
        yield from outcome.explanation(result.run)
    if cause := _cause(result):
        yield cause
    yield f"Its folder: {result.run.folder.path}"


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=("different", "inconclusive", "within_tolerance", "identical").index)


def of_sweep(verdicts: Sequence[Verdict]) -> str:
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(verdicts).items())
    return f"{worst(verdicts)}: of the sweep's {len(verdicts):,} completed points, {counts}".replace("_", " ")


def _cause(result: Reproduction) -> str:
    if result.verdict != "different" or result.run.record.state == "failed":
        return ""
    if topics := list(dict.fromkeys(found.topic for found in result.drift if found.topic not in _CIRCUMSTANCES)):
        return f"The likely cause is the change in: {', '.join(topics)}."
    if any(known.forgotten for known in result.run.record.inputs.values()):
        return "Either the program reads a file that the original overwrote, or it is not deterministic."
    if result.drift:
        return "Only the runtime has changed. That rarely changes a result: to rule it out, reproduce the new run."
    changed = [name for name, how in result.comparison.files.items() if how == "changed"]
    has_other_metrics = any(found.verdict == "different" for found in result.comparison.metrics.values())
    if not (has_other_metrics or any(map(filetypes.is_weights, changed))):
        return "No metric and no weights differ. If those files are no results, leave them out with --ignore."
    record = result.run.record
    shared = [b for b in record.bindings if kind_of(b).is_shared or kind_of(b).is_cache]
    unseen = [b.path or b.source for b in shared if not _is_listed(b, record)]
    several_writers = "ranks that save to the same file, " * (record.shape.world_size > 1 and not has_other_metrics)
    return (
        "The code, data, parameters and hardware are the same, so the program is probably not deterministic: "
        f"look for {several_writers}a missing seed, the clock, or GPU kernels that race."
        + (f" It could also read {', '.join(unseen)}, whose content is not compared." if unseen else "")
    )


def _is_listed(binding: Binding, record: Record) -> bool:
    return binding.name in record.inputs and bool(record.inputs[binding.name].fingerprint)
