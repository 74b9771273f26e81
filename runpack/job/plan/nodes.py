"""Shares a job's nodes among its steps.

A background step with `nodes` takes them from the end. Every other step begins at the first node.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from runpack import launchers
from runpack.base.errors import RunpackError
from runpack.base.report import counted
from runpack.recipe.frozen import Recipe, Step
from runpack.runs.record import Flags, Shape
from runpack.schedulers.scheduler import Capacity, Scheduler


class NodeRange(NamedTuple):
    first: int
    size: int

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.size)


def are_placed(steps: Sequence[Step]) -> bool:
    """Whether it matters which of the job's nodes each step gets."""
    return any(step.background or step.nodes for step in steps)


def takes_all_nodes(step: Step) -> bool:
    return not step.nodes and launchers.named(step.launcher).distributed


def needed(steps: Sequence[Step]) -> int:
    """The fewest nodes with which no step is on those of a background step."""
    most = taken = 0
    for step in steps:
        most = max(most, taken + (step.nodes or 1))
        taken += (step.nodes or 0) * step.background
    return most


def fewest(steps: Sequence[Step]) -> int:
    return max(step.nodes or 1 for step in steps)


def total(
    steps: Sequence[Step], recipe: Recipe, flags: Flags, usual: int, scheduler: Scheduler, capacity: Capacity
) -> int:
    """The nodes of a job in which some steps have their own. `usual` is what it would have otherwise."""
    can_grow = any(map(takes_all_nodes, steps))
    count = max(needed(steps), usual) if can_grow else needed(steps)
    if scheduler.is_one_machine and 0 < capacity.gpus_per_node < count:
        count = fewest(steps)  # the GPUs are divided among the nodes, and each would get none
    elif not (scheduler.is_batch or scheduler.is_one_machine):
        count = max(min(count, capacity.nodes), fewest(steps))
    if whole := recipe.resources.nodes:
        count = min(count, whole) if flags.step and not can_grow else whole  # one step needs less than the whole
    count = flags.resources.nodes or count
    check_fit(steps, count)
    return count


def check_fit(steps: Sequence[Step], count: int) -> None:
    if step := next((step for step in steps if (step.nodes or 1) > count), None):
        raise RunpackError(
            f'step "{step.name}" has {step.nodes} nodes, but the run has only {count}',
            f"Give the run at least {fewest(steps)}, with --nodes or resources.nodes. "
            "Or remove `nodes` from the step, which then takes those that are free.",
        )


def place(steps: Sequence[Step], count: int) -> dict[str, NodeRange]:
    """The nodes of each step, by its name."""
    places, free = {}, count
    for step in steps:
        size = min(step.nodes or ((free or count) if takes_all_nodes(step) else 1), count)
        if step.background and step.nodes:
            places[step.name] = NodeRange((free if size <= free else count) - size, size)
            free = max(free - size, 0)
        else:
            places[step.name] = NodeRange(0, size)
    return places


def own_shape(step: Step, place: NodeRange, job: Shape) -> Shape:
    procs = job.procs_per_node if launchers.named(step.launcher).distributed else 1
    return job.model_copy(update={"nodes": place.size, "procs_per_node": procs})


def shared_shape(steps: Sequence[Step], places: dict[str, NodeRange], job: Shape) -> Shape:
    """The shape for what all steps share, such as a config: that of the widest step in the foreground."""
    if not are_placed(steps):
        return job
    return job.model_copy(update={"nodes": max((places[s.name].size for s in steps if not s.background), default=1)})


def warnings(steps: Sequence[Step], places: dict[str, NodeRange], job: Shape) -> list[str]:
    """About nodes that the steps which will run leave idle, and GPUs that they share."""
    if not are_placed(steps):
        return []
    found = []
    used = {number for step in steps for number in places[step.name].numbers}
    if idle := job.nodes - len(used):
        found.append(f"the run has {counted(job.nodes, 'node')}, and no step uses {idle} of them.")
    for index, step in enumerate(steps):
        own = set(places[step.name].numbers)
        beside = next((later for later in steps[index + 1 :] if own.intersection(places[later.name].numbers)), None)
        if step.background and step.nodes and beside:
            found.append(
                f'step "{step.name}" shares a node{" and its GPUs" * bool(job.gpus_per_node)} with "{beside.name}". '
                f"To keep them apart, the run needs {needed(steps)} nodes."
            )
    return found
