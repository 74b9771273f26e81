"""How `reproduce` tells its verdict: the answer, the evidence, then the causes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from runpack.cli import outcome
from runpack.workflows.reproduce import Reproduction

_LISTED = 20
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
    yield from (f"  metric {name}: {found}" for name, found in comparison.metrics.items())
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


def _cause(result: Reproduction) -> str:
    if result.verdict != "different" or result.run.record.state == "failed":
        return ""
    if topics := list(dict.fromkeys(found.topic for found in result.drift if found.topic not in _CIRCUMSTANCES)):
        return f"The likely cause is the change in: {', '.join(topics)}."
    shared = [binding.source for binding in result.run.record.bindings if binding.kind in ("mount", "cache")]
    return (
        "The code, data, parameters and hardware are the same, so the program is probably not deterministic: "
        "look for a missing seed, the clock, or GPU kernels that race."
        + (f" It could also read {', '.join(shared)}, whose content is not compared." if shared else "")
    )
