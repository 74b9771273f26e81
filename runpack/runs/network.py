"""What a run's tasks have reported of the network."""

from __future__ import annotations

from collections.abc import Mapping

from runpack.agent.network import nccl
from runpack.credentials import secret_values
from runpack.runs import reports
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.record import LIVE_STATES, NcclChoice, Network, Record


def reported(folder: RunFolder, attempt: int) -> Network:
    from runpack.agent.network import settings  # slow to load, and a run that has ended has this in its record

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


def not_in(record: Record, env: Mapping[str, str]) -> list[str]:
    """Each `NAME=value` that the last attempt took, and `env` lacks. What the site or `--env` set stays."""
    taken, chosen = record.network.variables.items(), record.site.env | record.flags.env
    return [f"{name}={value}" for name, value in taken if env.get(name) != value and name not in chosen]


def choices(*runs: Run) -> list[nccl.Choice]:
    return list(dict.fromkeys(nccl.Choice(**dict(choice)) for run in runs for choice in of(run).nccl))
