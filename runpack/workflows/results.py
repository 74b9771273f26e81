"""What goes into a run's record once it has ended."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import Store
from runpack.errors import RunpackError
from runpack.runs import metrics, reports
from runpack.runs.catalog import Run


def collect(run: Run, attempt: int) -> dict[str, Any]:
    """Fields of the record. `attempt` is the number of the last one, or 0 if the run never started."""
    facts: dict[str, Any] = {
        "hardware": reports.hardware(run.folder, attempt),
        "hub_revisions": reports.hub_revisions(run.folder),
    }
    with contextlib.suppress(RunpackError, OSError):
        recipe = open_bundle(run.record.bundle, Store(Path(run.record.store))).recipe
        facts["metrics"] = metrics.last_values(metrics.read_curves(run.folder, recipe))
    return facts
