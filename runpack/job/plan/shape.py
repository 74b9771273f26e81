"""Decides how many nodes, GPUs and processes a run has."""

from __future__ import annotations

from collections.abc import Sequence

from runpack.base.errors import RunpackError, suggest
from runpack.bundle.image import Image
from runpack.recipe.frozen import Recipe, Step
from runpack.recipe.resources import Resources
from runpack.recipe.schema import LAUNCHERS
from runpack.runs.record import Flags, Shape
from runpack.schedulers.scheduler import Capacity, Scheduler


def chosen_steps(recipe: Recipe, flags: Flags) -> tuple[Step, ...]:
    steps = recipe.steps
    if flags.step:
        names = [step.name for step in steps]
        if flags.step not in names:
            raise RunpackError(f'the bundle has no step "{flags.step}"', suggest(flags.step, names))
        steps = (steps[names.index(flags.step)].model_copy(update={"when": None}),)
    if flags.arguments and len(steps) > 1:
        raise RunpackError("arguments after -- fit only one step", "Choose it with --step, or use --set.")
    if not flags.launcher:
        return steps
    # Among several steps, those that prepare or evaluate in one process stay as they are.
    return tuple(
        _relaunched(step, flags.launcher) if len(steps) == 1 or step.launcher != "single" else step for step in steps
    )


def merge(*layers: Resources) -> Resources:
    """Key by key, a later layer wins. The sbatch options are merged by header.py."""
    keys = {key: value for layer in layers for key, value in layer if value is not None}
    return Resources().model_copy(update=keys | {"sbatch": ()})


def decide(
    site: Resources, recipe: Recipe, flags: Flags, image: Image, scheduler: Scheduler, capacity: Capacity
) -> Shape:
    held = not scheduler.is_batch
    wish = merge(recipe.resources, flags.resources) if held else merge(site, recipe.resources, flags.resources)
    lone = all(step.launcher == "single" for step in chosen_steps(recipe, flags))
    if lone:
        # One step of a larger recipe needs less than the whole. Any other wish for more cannot be met.
        partial = flags.step or flags.launcher
        _refuse_many(flags.resources if partial else merge(recipe.resources, flags.resources))
    nodes = 1 if lone else wish.nodes or capacity.nodes

    gpus = wish.gpus_per_node
    if gpus is None and held:
        gpus = capacity.gpus_per_node // nodes if scheduler.is_one_machine else capacity.gpus_per_node
    if gpus is None and image.torch and (image.torch.cuda or image.torch.rocm):
        raise RunpackError(
            f"the image has a GPU build of torch ({image.torch.version}), but no GPUs are asked for",
            "Pass --gpus-per-node N, or set resources.gpus_per_node in the recipe or the site. 0 means CPUs.",
        )
    procs = wish.procs_per_node
    if procs == recipe.resources.gpus_per_node and not flags.resources.procs_per_node and gpus:
        procs = gpus  # the recipe has one process a GPU, so they change together
    shape = Shape(nodes=nodes, gpus_per_node=gpus or 0, procs_per_node=1 if lone else procs or gpus or 1)
    is_too_large = nodes > capacity.nodes or shape.gpus_per_node > capacity.gpus_per_node
    if held and is_too_large and not scheduler.is_one_machine:
        raise RunpackError(
            f"the run needs {nodes} node(s) with {shape.gpus_per_node} GPU(s) each, "
            f"but this allocation has {capacity.nodes} with {capacity.gpus_per_node}",
            "Lower --nodes or --gpus-per-node, or queue a job of its own with --submit.",
        )
    return shape


def _refuse_many(wish: Resources) -> None:
    if (wish.nodes or 1) > 1 or (wish.procs_per_node or 1) > 1:
        asked = f"{wish.nodes} nodes" if (wish.nodes or 1) > 1 else f"{wish.procs_per_node} processes"
        raise RunpackError(
            f'{asked} were asked for, but the launcher "single" starts one process',
            f"Choose another with --launcher: {', '.join(LAUNCHERS[1:])}.",
        )


def _relaunched(step: Step, launcher: str) -> Step:
    if launcher == step.launcher:
        return step
    return step.model_copy(update={"launcher": launcher, "launcher_options": ()})


def tasks_per_node(launcher: str, shape: Shape) -> int:
    return shape.procs_per_node if launcher == "srun" else 1


def widest(launchers: Sequence[str], shape: Shape) -> int:
    return max(tasks_per_node(launcher, shape) for launcher in launchers)
