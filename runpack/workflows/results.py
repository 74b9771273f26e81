"""What goes into a run's record once it has ended."""

from __future__ import annotations

from typing import Any

from runpack.runs import reports
from runpack.runs.catalog import Run


def collect(run: Run, attempt: int) -> dict[str, Any]:
    """Fields of the record. `attempt` is the number of the last one, or 0 if the run never started."""
    return {"hardware": reports.hardware(run.folder, attempt), "hub_revisions": reports.hub_revisions(run.folder)}
