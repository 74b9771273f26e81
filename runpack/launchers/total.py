"""A count of all processes, as accelerate's --num_processes and mpirun's -np give it. A global batch depends on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from runpack.base.errors import RunpackError

if TYPE_CHECKING:
    from runpack.recipe.frozen import Step
    from runpack.recipe.resources import Resources
    from runpack.runs.record import Shape


def keep(shape: Shape, steps: Sequence[Step], nodes: Mapping[str, int], built: Resources, flags: Resources) -> Shape:
    """The shape with the steps' total divided over the nodes that each has, unless the flags ask for another size."""
    totals = [(step.total, nodes[step.name]) for step in steps if step.total and step.total.is_divided]
    if flags.procs_per_node or len({total.processes / count for total, count in totals}) != 1:
        return shape  # steps share their number of processes a node
    total, count = totals[0]
    if total.processes == count * (built.procs_per_node or 0):
        return shape
    if total.is_from_config and flags.gpus_per_node:  # a config describes the machines that it was written on
        return shape.model_copy(update={"procs_per_node": flags.gpus_per_node})
    each, rest = divmod(total.processes, count)
    if rest:
        raise RunpackError(
            f"{total.origin} asks for a world size of {total.processes}, which {count} nodes cannot share evenly",
            "Choose another --nodes, or set another size with --procs-per-node.",
        )
    return shape if _lacks_gpus(each, shape.gpus_per_node, shape) else shape.model_copy(update={"procs_per_node": each})


def repeated(steps: Sequence[Step], old: Shape, flags: Resources) -> Resources:
    """The flags for a repeat of a run. If that had its total and they change the nodes, this one has it too."""
    totals = {step.total.processes for step in steps if step.total and step.total.is_divided and not step.nodes}
    if totals != {old.world_size} or not flags.nodes or flags.procs_per_node:
        return flags
    each, rest = divmod(old.world_size, flags.nodes)
    gpus = old.gpus_per_node if flags.gpus_per_node is None else flags.gpus_per_node
    return flags if rest or _lacks_gpus(each, gpus, old) else flags.model_copy(update={"procs_per_node": each})


def _lacks_gpus(each: int, gpus: int, usual: Shape) -> bool:
    """Whether so many processes a node would share GPUs more than the usual number does."""
    return 0 < gpus < each and usual.procs_per_node < each


def warnings(origin: str, processes: int, shape: Shape) -> list[str]:
    """About a run that has another number of processes than `origin` asks for."""
    if processes == shape.world_size:
        return []
    each, rest = divmod(processes, shape.nodes)
    way = "" if rest or each > shape.gpus_per_node > 0 else f" For {processes}, add --procs-per-node {each}."
    return [
        f"{origin} asks for a world size of {processes}, but this run has {shape.world_size}. "
        f"A batch size for each process then gives another global batch.{way}"
    ]
