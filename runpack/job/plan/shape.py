"""Decides how many nodes, GPUs and processes a run has."""

from __future__ import annotations

from collections.abc import Collection

from runpack import launchers
from runpack.base.errors import RunpackError, suggest
from runpack.base.report import counted
from runpack.bundle.image import Image
from runpack.job.plan import nodes as step_nodes
from runpack.launchers import total
from runpack.recipe import counts
from runpack.recipe.frozen import Recipe, Step
from runpack.recipe.launch_script import LaunchScript
from runpack.recipe.resources import Resources
from runpack.runs.record import Flags, Shape
from runpack.schedulers.scheduler import Capacity, Scheduler


def chosen_steps(recipe: Recipe, flags: Flags) -> tuple[Step, ...]:
    """The steps that the flags select, with the launcher that they ask for."""
    launchers.check_saved(recipe, "the bundle")
    if flags.launcher is not None:
        launchers.named(flags.launcher, "the command line: launcher")
    if flags.launcher and recipe.script:
        raise RunpackError("this bundle's script starts its processes itself", "Leave out --launcher.")
    steps = recipe.steps
    if flags.step:
        names = [step.name for step in steps]
        require_step(flags.step, names)
        *earlier, chosen = steps[: names.index(flags.step) + 1]
        if chosen.background:
            raise RunpackError(
                f'step "{chosen.name}" runs in the background, and only for as long as the steps after it',
                "Name one of those with --step: it is started for that one.",
            )
        steps = (*(step for step in earlier if step.background), chosen.model_copy(update={"when": None}))
    is_alone = sum(not step.background for step in steps) == 1
    if flags.arguments and not is_alone:
        raise RunpackError("arguments after -- fit only one step", "Choose it with --step, or use --set.")
    if not flags.launcher:
        return steps
    # Among several steps, those that prepare or evaluate in one process stay as they are.
    return tuple(
        _relaunched(step, flags.launcher) if not step.background and (is_alone or is_distributed(step)) else step
        for step in steps
    )


def require_step(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise RunpackError(f'the bundle has no step "{name}"', suggest(name, known))


def is_distributed(step: Step) -> bool:
    return launchers.named(step.launcher).distributed


def merge(*layers: Resources) -> Resources:
    """Key by key, a later layer wins. The sbatch options are merged by header.py."""
    keys = {key: value for layer in layers for key, value in layer if value is not None}
    return Resources().model_copy(update=keys | {"sbatch": ()})


def decide(
    site: Resources, recipe: Recipe, flags: Flags, image: Image, scheduler: Scheduler, capacity: Capacity
) -> Shape:
    if recipe.script:
        changes = merge(recipe.resources, flags.resources).model_dump(
            include=set(Shape.model_fields), exclude_none=True
        )
        return script_shape(recipe.script).model_copy(update=changes)
    held = not scheduler.is_batch
    wish = merge(recipe.resources, flags.resources) if held else merge(site, recipe.resources, flags.resources)
    steps = chosen_steps(recipe, flags)
    lone = not any(map(is_distributed, steps))
    has_own_nodes = any(step.nodes for step in steps)
    if lone:
        # One step of a larger recipe needs less than the whole. Any other wish for more cannot be met.
        partial = flags.step or flags.launcher
        asked = flags.resources if partial else merge(recipe.resources, flags.resources)
        _refuse_many(steps[-1].launcher, asked.model_copy(update={"nodes": None}) if has_own_nodes else asked)
    nodes = 1 if lone else wish.nodes or capacity.nodes
    if has_own_nodes:
        nodes = step_nodes.total(steps, recipe, flags, nodes, scheduler, capacity)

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
    if not lone:
        sizes = {name: place.size for name, place in step_nodes.place(steps, nodes).items()}
        shape = total.keep(shape, list(filter(is_distributed, steps)), sizes, recipe.resources, flags.resources)
    is_too_large = nodes > capacity.nodes or shape.gpus_per_node > capacity.gpus_per_node
    if held and is_too_large and not scheduler.is_one_machine:
        raise RunpackError(
            f"the run needs {nodes} node(s) with {shape.gpus_per_node} GPU(s) each, "
            f"but this allocation has {capacity.nodes} with {capacity.gpus_per_node}{_spread(capacity)}",
            "Lower --nodes or --gpus-per-node, or queue a job of its own with --submit.",
        )
    return shape


def allocation_warnings(shape: Shape, held: Capacity) -> list[str]:
    """About an allocation that was asked for in a way that slows the run."""
    found = []
    if held.spare_gpus:
        found.append(
            f"the allocation has {counted(held.gpus_per_node, 'GPU')} a node{_spread(held)}. "
            "To use them all, give salloc --gpus-per-node in place of --gpus."
        )
    if 0 < held.cpus_per_node < max(shape.procs_per_node, shape.gpus_per_node):
        what = f"{shape.gpus_per_node} GPUs" if shape.gpus_per_node > 1 else f"{shape.procs_per_node} processes"
        found.append(
            f"the allocation has {counted(held.cpus_per_node, 'CPU')} a node for {what}, so the run will be slow. "
            "Give salloc more with --cpus-per-task, or queue a job with --submit."
        )
    return found


def script_shape(script: LaunchScript) -> Shape:
    """As far as its header tells. Slurm may spread the tasks over more nodes."""
    asked = counts.of_job(script.options)
    return Shape(nodes=asked.nodes, gpus_per_node=asked.gpus_per_node or 0, procs_per_node=asked.tasks_per_node)


def _spread(held: Capacity) -> str:
    return f", and {held.spare_gpus} more that a run cannot use, as not every node has them" * bool(held.spare_gpus)


def _refuse_many(launcher: str, wish: Resources) -> None:
    if (wish.nodes or 1) > 1 or (wish.procs_per_node or 1) > 1:
        asked = f"{wish.nodes} nodes" if (wish.nodes or 1) > 1 else f"{wish.procs_per_node} processes"
        others = (name for name, other in launchers.LAUNCHERS.items() if other.distributed)
        raise RunpackError(
            f'{asked} were asked for, but the launcher "{launcher}" starts one process',
            f"Choose another with --launcher: {', '.join(others)}.",
        )


def _relaunched(step: Step, launcher: str) -> Step:
    if launcher == step.launcher:
        return step
    nodes = step.nodes if launchers.named(launcher).distributed else None
    return step.model_copy(update={"launcher": launcher, "launcher_options": (), "nodes": nodes})
