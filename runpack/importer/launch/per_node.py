"""Joins the launchers that a script starts with one srun for each node."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from runpack.importer.launch import chores
from runpack.importer.launch.found import Launch
from runpack.importer.shell.symbols import Symbols
from runpack.recipe.counts import Counts


def joined(launches: Sequence[Launch], job: Counts, symbols: Symbols) -> Iterator[Launch]:
    """Raises Refusal where the nodes do different things."""
    for is_placed, group in itertools.groupby(launches, _is_placed):
        parts = list(group)
        if not is_placed or not any(part.in_background for part in parts):
            yield from parts
            continue
        first = parts[0]
        is_whole = str(len(parts)) == str(job.nodes) == symbols.known(first.parsed.topology.get("nodes", ""))
        if not is_whole or not first.placement.counts or any(_work(part) != _work(first) for part in parts):
            raise chores.refuse_driving("an srun for each part of the job", first.line)
        tasks = replace(first.placement.counts, nodes=job.nodes, tasks=job.nodes)
        turns = tuple(turn for turn in first.turns if turn in parts[-1].turns)
        yield replace(first, placement=replace(first.placement, counts=tasks), turns=turns)


def _is_placed(launch: Launch) -> bool:
    """One that may never start is left to its switch."""
    return not (launch.is_staging or launch.switches) and bool({"nodelist", "relative"} & launch.placement.srun.keys())


def _work(launch: Launch) -> object:
    env = {name: value for name, value in launch.env.items() if name not in ("NODE_RANK", "RANK")}
    return launch.parsed, env, launch.folder, launch.placement.container and launch.placement.container.image
