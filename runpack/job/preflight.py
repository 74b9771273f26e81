"""Checks before the queue, each of which could save someone hours in it."""

from __future__ import annotations

import re

from runpack.base.errors import RunpackError, suggest
from runpack.base.regex import Regex
from runpack.base.report import Reporter, counted
from runpack.bundle.image import Image, Torch
from runpack.job import fast_network
from runpack.job.plan.plan import Plan
from runpack.job.plan.shape import merge
from runpack.paths.view import HostView
from runpack.recipe.command import script_of
from runpack.recipe.frozen import Step
from runpack.runs.record import Flags
from runpack.schedulers.scheduler import Capacity

_SET_FOR_EACH_TASK = Regex(r"MASTER_(ADDR|PORT)|NNODES|NODE_RANK|(GPUS|PROCS)_PER_NODE")
_ARCHITECTURES = {
    "p100": "sm_60", "v100": "sm_70", "t4": "sm_75", "a100": "sm_80", "a30": "sm_80", "a10": "sm_86",
    "a40": "sm_86", "a6000": "sm_86", "l4": "sm_89", "l40": "sm_89", "l40s": "sm_89", "h100": "sm_90",
    "h200": "sm_90", "gh200": "sm_90", "b200": "sm_100", "gb200": "sm_100",
    "mi210": "gfx90a", "mi250": "gfx90a", "mi250x": "gfx90a", "mi300": "gfx942", "mi300x": "gfx942",
}  # fmt: skip


def check_plan(plan: Plan, view: HostView, capacity: Capacity, reporter: Reporter) -> None:
    request = plan.request
    image, shape = request.manifest.image, request.shape
    for step in () if plan.script else plan.rendered.steps:
        _check_program(step, image, view, request.flags)
        if not step.background:
            break  # a later step's program may be made by this one
    if request.scheduler.is_one_machine:
        if shape.nodes > 1:
            what = "this machine stands" if plan.script else f"{shape.nodes} containers on this machine stand"
            reporter.note(f"This is a rehearsal: {what} for the nodes.")
        if (needed := shape.nodes * shape.gpus_per_node) > capacity.gpus_per_node:
            reporter.warn(f"the run asks for {counted(needed, 'GPU')}, and this machine has {capacity.gpus_per_node}.")
    for warning in plan.warnings:
        reporter.warn(warning)
    chosen = {name for step in plan.rendered.steps for name in step.env} | request.flags.env.keys()
    if overruled := sorted(filter(_SET_FOR_EACH_TASK.fullmatch, () if plan.script else chosen)):
        reporter.warn(
            f"each task gets its own {', '.join(overruled)}, whatever `env` says. "
            "To force a value, start the command with: env NAME=VALUE"
        )
    if not shape.gpus_per_node:
        return
    if shape.procs_per_node < shape.gpus_per_node and any(step.group.traits.distributed for step in plan.steps):
        reporter.warn(
            f"each node has {shape.gpus_per_node} GPUs, but {counted(shape.procs_per_node, 'rank')}. "
            f"For one a GPU, add --procs-per-node {shape.gpus_per_node}."
        )
    if shape.procs_per_node > shape.gpus_per_node:
        reporter.warn(f"{shape.procs_per_node} processes a node will share {counted(shape.gpus_per_node, 'GPU')}.")
    wish = merge(request.site.resources, request.recipe.resources, request.flags.resources)
    kind = request.site.gpu_architecture or _architecture_of(f"{wish.gpu_type} {wish.constraint}")
    if image.torch and (problem := _torch_mismatch(image.torch, kind)):
        reporter.warn(f"the image's torch {image.torch.version} {problem}.")
    if shape.nodes > 1 and not request.scheduler.is_one_machine and (problem := fast_network.problem(plan)):
        reporter.warn(problem)


def _check_program(step: Step, image: Image, view: HostView, flags: Flags) -> None:
    program = step.command[0]
    if "/" not in program and image.programs and program not in image.programs and "PATH" not in step.env:
        in_workdir = not view.is_missing_from_code(program)
        hint = f"For the file of that name, write ./{program}" if in_workdir else suggest(program, image.programs)
        raise RunpackError(
            f'the image has no program "{program}"',
            "Install it and build again." if "Choose" in hint else hint,
        )
    script = script_of(step.command) or (program if "/" in program else None)
    if script and "\0" not in script and view.is_missing_from_code(script):
        fix = "Correct the command, and build again."
        if flags.command:
            fix = "`exec` has the code as it was frozen. For today's: runpack run --from RUN -- COMMAND"
        raise RunpackError(
            f"{script} is not in the bundle", f"Relative paths start at {view.bundle.recipe.workdir}. {fix}"
        )


def _architecture_of(text: str) -> str | None:
    return next(
        (_ARCHITECTURES[word] for word in re.findall(r"[a-z]+\d+[a-z]?", text.lower()) if word in _ARCHITECTURES),
        None,
    )


def _torch_mismatch(torch: Torch, kind: str | None) -> str | None:
    if not torch.cuda and not torch.rocm:
        return "is a CPU build, so it will not use the GPUs"
    if kind and kind.startswith("gfx") != bool(torch.rocm):
        return f"is built for {'ROCm' if torch.rocm else 'CUDA'}, but the site's GPUs are {kind}"
    if kind and torch.gpu_architectures and not any(_runs_on(built, kind) for built in torch.gpu_architectures):
        return f"is built for {' '.join(torch.gpu_architectures)}, but the site's GPUs are {kind}"
    return None


def _runs_on(built: str, gpu: str) -> bool:
    """Machine code runs on later GPUs of its own generation, and PTX on all later ones."""
    code, device = re.fullmatch(r"(sm|compute)_(\d+)[a-z]?", built), re.fullmatch(r"sm_(\d+)", gpu)
    if not code or not device:
        return built == gpu
    same_generation = int(code[2]) // 10 == int(device[1]) // 10
    return int(code[2]) <= int(device[1]) and (same_generation or code[1] == "compute")
