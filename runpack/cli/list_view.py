"""The rows of `runpack ls`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from runpack.cli import outcome, terminal
from runpack.recipe.values import as_text
from runpack.reproduction.redaction import Redactor
from runpack.runs.catalog import Run
from runpack.runs.projects import origin_of
from runpack.runs.record import LIVE_STATES
from runpack.runs.results.main_metric import is_higher_better, main_metric
from runpack.runs.variations import Settings

_WIDEST = {"PARAMS": 48, "NOTE": 40}


def row(run: Run, points: Sequence[Run], changed: Settings) -> dict[str, Any]:
    record, origin = run.record, origin_of(run.record)
    axes: dict[str, dict[str, None]] = {}
    for name, value in (item for point in points for item in point.record.point.items()):
        axes.setdefault(name, {})[as_text(value)] = None
    changed = {name: ",".join(values) for name, values in axes.items() if len(values) > 1} | changed
    masked = Redactor.of(record).text if changed or record.note else str
    return outcome.brief(run) | {
        "tags": list(record.tags),
        "note": masked(record.note),
        "project": origin.project or origin.submitted_from,
        "commit": origin.commit,
        "dirty": origin.is_dirty,
        "points": record.points,
        "changed": {masked(name): value and masked(value) for name, value in changed.items()},
        "metric": _metric(points or [run], origin.metrics),
    }


def _metric(runs: Sequence[Run], declared: Sequence[str]) -> dict[str, Any] | None:
    """Of a sweep, that of its best completed point. A resumed run's record still has the values of its last end."""
    ended = [run.record for run in runs if run.record.state not in LIVE_STATES]
    records = ended if len(runs) == 1 else [record for record in ended if record.state == "completed"]
    if not (name := main_metric((name for record in records for name in record.metrics), declared)):
        return None
    values = {record.id: record.metrics[name] for record in records if name in record.metrics}
    if len(runs) > 1:
        finite = {key: value for key, value in values.items() if isinstance(value, float) and math.isfinite(value)}
        if not finite or (is_higher := is_higher_better(name)) is None:
            return None
        best = (max if is_higher else min)(finite, key=finite.__getitem__)
        values = {best: finite[best]}
    return next({"name": name, "value": value, "run": key} for key, value in values.items())


def show(rows: Sequence[dict[str, Any]]) -> None:
    """A column that would be empty is left out."""
    cells = [_cells(row) for row in rows]
    headings = [heading for heading in cells[0] if any(own[heading] for own in cells)]
    if len({row["project"] for row in rows}) == 1 and "PROJECT" in headings:
        headings.remove("PROJECT")
    terminal.show_table([headings, *([_fitted(own[h], _WIDEST.get(h)) or "-" for h in headings] for own in cells)])


def _cells(row: dict[str, Any]) -> dict[str, str]:
    changed = (name if value is None else f"{name}={value}" for name, value in row["changed"].items())
    return {
        "RUN": row["id"],
        "NAME": row["name"],
        "STATE": row["state"] + f" ({row['points']} points)" * (row["points"] > 1),
        "JOB": row["job_id"] or "",
        "CREATED": outcome.clock(row["created"]),
        "COMMIT": row["commit"][:7] + "+" * row["dirty"] if row["commit"] else "",
        "PARAMS": " ".join(changed),
        "METRIC": _metric_text(row["metric"], row["id"]) if row["metric"] else "",
        "TAGS": ",".join(row["tags"]),
        "NOTE": row["note"],
        "PROJECT": row["project"] or "",
    }


def _metric_text(metric: dict[str, Any], run_id: str) -> str:
    value, point = metric["value"], metric["run"].removeprefix(run_id)
    number = value if isinstance(value, str) else f"{value:.5g}"
    return f"{_fitted(metric['name'], 24)}={number}" + f" (best: {point})" * bool(point)


def _fitted(text: str, width: int | None) -> str:
    """One line, with no word cut in two unless it is the first: `lr=0.01` must not read as `lr=0.0`."""
    text = terminal.printable(" ".join(text.split()))
    if not width or len(text) <= width:
        return text
    whole_words = text[: width - 3].rpartition(" ")[0]
    return f"{whole_words} ..." if whole_words else f"{text[: width - 3]}..."
