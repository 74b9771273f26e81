"""Finds the lines of a log at which a comparison saw a difference."""

from __future__ import annotations

from collections import Counter

from runpack.recipe.frozen import Recipe
from runpack.reproduction.file_results import Outcome
from runpack.reproduction.verdict import Comparison, other_lines
from runpack.runs.folder import RunFolder
from runpack.runs.results import metrics
from runpack.runs.results.clocks import Occasion
from runpack.runs.results.curves import printed_name
from runpack.runs.results.metrics import LogReader


def with_log_lines(comparison: Comparison, old: Outcome, new: Outcome, folder: RunFolder, recipe: Recipe) -> Comparison:
    """Adds the lines of the new log at which the curves and the text part."""
    keys = ("first_difference", "first_beyond_tolerance")
    partings = {
        (name, key): p for name, result in comparison.metrics.items() for key in keys if (p := getattr(result, key))
    }
    wanted = {(name, parting.index) for (name, _), parting in partings.items()}
    other = other_lines(old, new) if comparison.verdict == "inconclusive" else set()
    if not (wanted or other):
        return comparison

    lines: dict[tuple[str, int], str] = {}
    texts: dict[str, str] = {}
    seen, declared = Counter[str](), {*old.curves.declared, *new.curves.declared}
    reader = LogReader(recipe, Occasion.of(new.record))
    reader.on_text = lambda key, line: texts.update({key: line} if key in other else {})
    for reading in reader.readings(metrics.logs_of(folder, recipe)):
        name = reading.name if reading.is_declared else printed_name(reading.name, declared)
        seen[name] += 1
        if (name, seen[name]) in wanted:
            lines[name, seen[name]] = reading.line.strip()[:200]
            if len(lines) == len(wanted) and not other:
                break
    results = dict(comparison.metrics)
    for (name, key), parting in partings.items():
        located = parting.model_copy(update={"line": lines.get((name, parting.index), "")})
        results[name] = results[name].model_copy(update={key: located})
    examples = (f"only the new log has: {line.strip()[:200]}" for line in list(texts.values())[:3])
    return comparison.model_copy(update={"metrics": results, "notes": (*comparison.notes, *examples)})
