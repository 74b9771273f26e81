"""What a run's tasks have reported of the network."""

from __future__ import annotations

from runpack.agent.network import nccl, settings
from runpack.credentials import secret_values
from runpack.runs import reports
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import LIVE_STATES, NcclChoice, Network


def reported(folder: RunFolder, attempt: int) -> Network:
    given = next(reports.read(folder.reports(attempt), settings.REPORT, Network), Network())
    return Network(
        variables={n: value for n, value in given.variables.items() if not any(secret_values.in_value(n, value))},
        libraries=given.libraries,
        nccl=tuple(reports.read(folder.reports(attempt), "*.nccl", NcclChoice)),
    )


def of(run: Run) -> Network:
    """In its last attempt, which may still be running."""
    record = run.record
    is_running = record.state in LIVE_STATES and record.attempts
    return reported(run.folder, record.attempts[-1].number) if is_running else record.network


def choices(*runs: Run) -> list[nccl.Choice]:
    return list(dict.fromkeys(nccl.Choice(**dict(choice)) for run in runs for choice in of(run).nccl))
