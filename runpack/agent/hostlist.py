"""Slurm's lists of nodes, such as `gpu[08-10,12],login`."""

from __future__ import annotations

import itertools
import os
import re
from typing import Iterator, Mapping

_ENTRY = re.compile(r"(?:[^\s,\[]|\[[^\]]*\])+")
_BRACKETS = re.compile(r"\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]")


def expand(hostlist: str) -> list[str]:
    names: list[str] = []
    for entry in _ENTRY.findall(hostlist):
        parts = _BRACKETS.split(entry)  # text and numbers in turn
        choices = [list(_numbers(part)) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, itertools.product(*choices))
    return names


def of_step(task: Mapping[str, str], nodes: int) -> list[str]:
    """In the order of their ranks. Without Slurm, this machine stands for each."""
    return expand(task.get("SLURM_STEP_NODELIST", "")) or [os.uname().nodename] * nodes


def _numbers(ranges: str) -> Iterator[str]:
    for first, _, last in (text.partition("-") for text in ranges.split(",")):
        yield from (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))
