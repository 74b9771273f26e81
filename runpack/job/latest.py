"""Adds to a run what takes too long for every look at it: its large results, or the drift of its data so far."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.bundle.store import Store
from runpack.job.observe import retake_results
from runpack.runs import catalog
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES, Record


def with_current_facts(run: Run, reporter: Reporter) -> Run:
    store = Store(Path(run.record.store))
    lacks_results = run.record.results_error and run.record.state not in LIVE_STATES
    if lacks_results and store.manifest_path(run.record.bundle).exists():
        run = retake_results(run, store)
    record = run.record
    if record.results_due is None and not (record.state in LIVE_STATES and record.inputs):
        return run
    from runpack.bundle.bundle import open_bundle  # these are slow to load, and most looks do without
    from runpack.job import results, used_inputs
    from runpack.runs.results.span import Span

    try:
        if record.state not in LIVE_STATES:
            return results.complete(run, store, reporter)
        subject = catalog.load(run.folder.point(0)) if record.points else run
        found = used_inputs.rechecked(
            subject, open_bundle(record.bundle, store), Span.of(subject).until_now(), reporter
        )
        return replace(run, record=record.model_copy(update={"inputs": found}))
    except (RunpackError, OSError) as error:  # the state is still worth showing
        reporter.warn(f"the data and results of run {record.id} cannot be checked just now: {error}")
        return run


def drift_warnings(record: Record) -> Iterator[str]:
    for name, known in record.inputs.items():
        if (found := known.since_submission).count:
            heading = f'"{name}" ({known.path}) {found.summary()} since run {record.id} was submitted:'
            yield "\n  ".join([heading, *found.lines()])
