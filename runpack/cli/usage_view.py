"""How `status` shows each node's use of CPUs, memory and GPUs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

from runpack.base.report import counted, human_size
from runpack.cli import terminal
from runpack.runs import usage
from runpack.runs.catalog import Run
from runpack.runs.usage import Gauge, NodeUsage

_MOST_NODES = 8
_STALE_SECONDS = 90


def show(run: Run) -> None:
    if rows := table(run):
        terminal.show("")
        terminal.show_table(rows)


def summary(run: Run) -> dict[str, Any]:
    """For --json: every node of every attempt."""
    attempts = usage.of_attempts(run).items()
    return {"usage": [{"attempt": number, **node.model_dump()} for number, nodes in attempts for node in nodes]}


def table(run: Run) -> list[list[str]]:
    """While it runs, the latest sample and the peaks so far. Afterwards, the peaks of its last attempt."""
    attempts = usage.of_attempts(run)
    is_running = run.record.state == "running"
    if not attempts or (is_running and max(attempts) != run.record.attempts[-1].number):
        return []
    nodes = attempts[max(attempts)]
    peak = "" if is_running else "PEAK "
    rows = [["NODE", f"{peak}CPUS", f"{peak}MEMORY", "GPU", f"{peak}GPU USE", f"{peak}GPU MEMORY"]]
    rows += [row for node in _chosen(nodes) for row in _rows(node, is_running)]
    if len(nodes) > _MOST_NODES:
        rows.append([f"and {counted(len(nodes) - _MOST_NODES, 'other')}", "in --json", "", "", "", ""])
    return rows if any(node.gpus for node in nodes) else [row[:3] for row in rows]


def _chosen(nodes: list[NodeUsage]) -> list[NodeUsage]:
    """Of many nodes, the first ones, the one with the most memory and the one that is least busy."""
    fullest = max(nodes, key=lambda node: node.memory.peak or 0)
    idlest = min(nodes, key=lambda node: (sum(gpu.busy.now or 0 for gpu in node.gpus.values()), node.cores.now or 0))
    shown = list(dict.fromkeys(map(id, [fullest, idlest, *nodes])))[:_MOST_NODES]
    return [node for node in nodes if id(node) in shown]


def _rows(node: NodeUsage, is_running: bool) -> Iterator[list[str]]:
    def cell(gauge: Gauge, text: Callable[[float], str], limit: str = "") -> str:
        if gauge.peak is None:
            return "-"
        of = f" of {limit}" if limit else ""
        if not is_running:
            return text(gauge.peak) + of
        return f"{'-' if gauge.now is None else text(gauge.now)}{of} (peak {text(gauge.peak)})"

    def memory(gauge: Gauge, limit: float) -> str:
        return cell(gauge, human_size, human_size(limit) if limit else "")

    age = time.time() - node.time
    name = f"{node.node} ({age / 60:.0f} min ago)" if is_running and age > _STALE_SECONDS else node.node
    first = [name, cell(node.cores, "{:.1f}".format, str(node.cpus)), memory(node.memory, node.memory_limit)]
    gpus = [[i, cell(g.busy, "{:.0f}%".format), memory(g.memory, g.memory_limit)] for i, g in node.gpus.items()]
    for row, gpu in enumerate(gpus or [["", "", ""]]):
        yield [*(["", "", ""] if row else first), *gpu]
