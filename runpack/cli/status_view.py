"""What `runpack status` prints."""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runpack.base.errors import RunpackError
from runpack.base.report import counted
from runpack.cli import network_view, outcome, places_view, terminal, usage_view, watch_view
from runpack.recipe.values import as_text
from runpack.reproduction.redaction import Redactor
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES, Record
from runpack.runs.results import metrics
from runpack.runs.results.curves import Curve, Curves

if TYPE_CHECKING:
    from runpack.recipe.frozen import Recipe

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 40
_MOST_METRICS = 10


def show(run: Run, points: Sequence[Run], waiting_reason: str | None) -> None:
    terminal.show_table(list(_facts(run, points, waiting_reason)))
    usage_view.show(run)
    if points:
        terminal.show("")
        terminal.show_table(_sweep_table(points))
    warnings = (f"warning: {text}" for text in (*watch_view.warnings(run, points), *network_view.warnings(run, points)))
    if lines := [*warnings, *outcome.explanation(run)]:
        terminal.show("\n".join(["", *lines]))


def sparkline(curve: Curve) -> str:
    """Each bar is the mean of its share of the values. One that is not finite shows as `!`."""
    bars, values = min(len(curve), _WIDTH), iter(curve)
    shares = [len(curve) * (bar + 1) // bars - len(curve) * bar // bars for bar in range(bars)]
    means = [sum(itertools.islice(values, share)) / share for share in shares]
    finite = [mean for mean in means if math.isfinite(mean)] or [0.0]
    low, span = min(finite), (max(finite) - min(finite)) or 1
    return "".join(_BARS[round((mean - low) / span * 7)] if math.isfinite(mean - low) else "!" for mean in means)


def _facts(run: Run, points: Sequence[Run], waiting_reason: str | None) -> Iterator[tuple[str, str]]:
    record = run.record
    yield "run", f"{record.id} ({record.name})"
    masked = Redactor.of(record).text
    if record.tags:
        yield "tags", " ".join(record.tags)
    if note := " ".join(record.note.split()):
        yield "note", masked(note)
    yield "state", outcome.state_of(run)
    if waiting_reason:
        yield "reason", waiting_reason
    yield "bundle", record.bundle[:12]
    yield "shape", f"{record.shape} processes, {record.shape.gpus_per_node} GPUs a node"
    yield "folder", str(run.folder.path)
    yield from places_view.rows(run, places_view.find(run))
    if record.parent:
        yield "continues", record.parent
    if record.job_cluster:
        yield "cluster", record.job_cluster
    if record.job_id and not record.attempts:
        yield "job", record.job_id
    for attempt in record.attempts:
        is_running = attempt is record.attempts[-1] and record.state in LIVE_STATES
        end = attempt.ended or (int(time.time()) if is_running else None)
        took = f" for {timedelta(seconds=end - attempt.started)}" if end else ""
        where = f"job {attempt.job_id} on {attempt.nodes}" if attempt.job_id != "local" else f"on {attempt.nodes}"
        ending = f": {attempt.outcome.replace('_', ' ')}" if attempt.outcome else ""
        yield f"attempt {attempt.number}", f"{where}, from {outcome.clock(attempt.started)}{took}{ending}"
    yield from network_view.rows(run, points)
    yield from network_view.settings(run)
    if record.params:
        yield "params", masked(" ".join(f"{name}={as_text(value)}" for name, value in record.params.items()))
    if record.results_error:
        yield "results", record.results_error
    yield from _drift(record)
    curves = _curves(run)
    shown = metrics.headline(curves, _MOST_METRICS)
    for name, curve in shown.items():
        yield (
            name,
            f"{sparkline(curve)} {next(iter(curve)):.4g} -> {curve.last:.4g}"
            if len(curve) > 1
            else f"{curve.last:.4g}",
        )
    if more := len(metrics.last_values(curves)) - len(shown):
        yield "", f"and {counted(more, 'other metric')}, which --json lists"


def _drift(record: Record) -> Iterator[tuple[str, str]]:
    for name, known in record.inputs.items():
        for when, found in (("the build", known.since_build), ("the submission", known.since_submission)):
            if found.count:
                yield "data", f'"{name}" ({known.path}) {found.summary()} since {when}'
                yield from (("", f"  {line}") for line in found.lines())


def _sweep_table(points: Sequence[Run]) -> list[list[str]]:
    def last_values(point: Run) -> dict[str, Any]:
        if point.record.state == "running":
            return metrics.last_values(_curves(point))
        return dict(point.record.metrics)

    measured = [last_values(point) for point in points]
    axes, measures = list(points[0].record.point), list(dict.fromkeys(name for row in measured for name in row))
    if sum(map(bool, measured)) > 2:  # a name that one point alone has printed is a part of some message
        measures = [name for name in measures if sum(name in row for row in measured) > 1]
    # Those that tell the points apart come first.
    measures.sort(key=lambda name: len({row.get(name) for row in measured}) == 1)
    del measures[_MOST_METRICS:]
    return [["RUN", *axes, "STATE", *measures]] + [
        [
            point.record.id,
            *(_cell(point.record.point[axis]) for axis in axes),
            outcome.state_of(point),
            *(_cell(values.get(name, "-")) for name in measures),
        ]
        for point, values in zip(points, measured, strict=True)
    ]


def _curves(run: Run) -> Curves:
    if run.record.points:
        return Curves()
    try:
        if run.record.state not in LIVE_STATES:
            return metrics.saved_curves(run.folder) or Curves()
        return metrics.read_curves(run, _recipe(run.record.bundle, run.record.store))
    except RunpackError as error:  # the state is still worth showing
        terminal.Terminal().warn(error.message)
        return Curves()


def _cell(value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        return as_text(value["name"])
    return f"{value:.4g}" if type(value) is float else as_text(value)


@functools.cache
def _recipe(bundle_id: str, store: str) -> Recipe:
    from runpack.bundle.bundle import open_bundle  # slow to load, and a run that has ended does without
    from runpack.bundle.store import Store

    return open_bundle(bundle_id, Store(Path(store))).recipe
