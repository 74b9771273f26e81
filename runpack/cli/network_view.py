"""Tells which network a run used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runpack.base.report import counted
from runpack.runs import network
from runpack.runs.catalog import Run


def rows(run: Run, points: Sequence[Run]) -> Iterator[tuple[str, str]]:
    for summary in dict.fromkeys(choice.summary for choice in network.choices(run, *points)):
        yield "network", f"NCCL chose {summary}"


def settings(run: Run) -> Iterator[tuple[str, str]]:
    given = network.of(run)
    if given.variables or given.libraries:
        taken = f"{counted(len(given.variables), 'variable')} and {len(given.libraries)} of its libraries"
        yield "fabric", f"the node gave {taken}, which --json lists"


def warnings(run: Run, points: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(filter(None, (choice.warning for choice in network.choices(run, *points)))))
