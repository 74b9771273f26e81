"""What a run uses of its nodes, as its agents report it."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from runpack.base.model import Model
from runpack.runs import reports
from runpack.runs.catalog import Run

Amount = Annotated[float, Field(ge=0, le=1e18)]


class Gauge(Model):
    """None where it could not be measured."""

    now: Amount | None = None
    peak: Amount | None = None


class GpuUsage(Model):
    busy: Gauge  # per cent
    memory: Gauge  # bytes
    memory_limit: Amount = 0


class NodeUsage(Model):
    node: str
    time: Amount  # of the sample
    cpus: int
    cores: Gauge  # how many of those are busy
    memory: Gauge
    memory_limit: Amount = 0  # what the job asked Slurm for
    gpus: dict[str, GpuUsage] = {}  # by their indexes on the node


def of_attempts(run: Run) -> dict[int, list[NodeUsage]]:
    """By the attempt's number, for those that have any."""
    numbers = (attempt.number for attempt in run.record.attempts)
    found = {number: list(reports.read(run.folder.reports(number), "*.usage", NodeUsage)) for number in numbers}
    return {number: nodes for number, nodes in found.items() if nodes}
