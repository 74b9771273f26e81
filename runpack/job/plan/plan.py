"""A launch plan: everything that a run's job does, as data."""

from __future__ import annotations

import functools
import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from runpack.agent import layout
from runpack.base.errors import RunpackError
from runpack.base.shell import Place
from runpack.bundle.image import LAYER_MARKER
from runpack.bundle.manifest import Manifest
from runpack.job.plan.header import ResourceRequest
from runpack.job.plan.render import Facts, Rendered, render
from runpack.job.plan.shape import chosen_steps, tasks_per_node
from runpack.launchers import batch_size, launchers
from runpack.paths.mounts import Mount, bound_mounts, plan_mounts
from runpack.paths.resolve import Inheritance
from runpack.recipe import launch_line, sbatch, yamlfile
from runpack.recipe.frozen import Recipe, Step
from runpack.recipe.sbatch import Options
from runpack.recipe.site import Site
from runpack.recipe.template import for_agent
from runpack.runs.folder import RunFolder
from runpack.runs.record import Binding, Flags, Shape
from runpack.runtimes.runtime import ContainerSpec, Invocation, Runtime
from runpack.schedulers.scheduler import Scheduler


class View(Protocol):
    """The files that the program will see. This is the plan's only window on the world."""

    def glob(self, pattern: str) -> list[str]: ...

    def read(self, path: str) -> bytes | None: ...


class InheritedFile(NamedTuple):
    """A frozen file outside the code that both bundles have."""

    theirs: str  # below each run's work/
    ours: str
    old: str  # its sha256 in each bundle
    new: str


@dataclass(frozen=True)
class Ancestry:
    """Which parts of the parent's work/ belong to which of this bundle's."""

    roots: tuple[tuple[str, str], ...] = ()  # their names, in the parent's bundle and in this one
    files: tuple[InheritedFile, ...] = ()


@dataclass(frozen=True, eq=False)
class Request:
    """What all the points of a run share."""

    bundle_id: str
    manifest: Manifest
    recipe: Recipe
    site: Site
    flags: Flags
    shape: Shape
    scheduler: Scheduler
    runtime: Runtime
    store: Path
    agent: Path
    secrets: tuple[str, ...]
    after_jobs: tuple[str, ...]
    view: View
    ancestry: Ancestry = Ancestry()
    writes_back: bool = False  # whether what the program writes to a frozen file outside the code reaches the host's

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:
        return chosen_steps(self.recipe, self.flags)

    @functools.cached_property
    def resources(self) -> ResourceRequest:
        return ResourceRequest(self.site, self.recipe, self.flags, self.shape, [step.launcher for step in self.steps])

    def header(self, folder: RunFolder, more: Options | None = None) -> Options:
        waits: Options = {"dependency": ":".join(["afterok", *self.after_jobs]), "kill-on-invalid-dep": "yes"}
        return self.resources.header(folder, (waits if self.after_jobs else {}) | (more or {}))


@dataclass(frozen=True)
class Point:
    """What is particular to one run."""

    run_id: str
    folder: RunFolder
    fixed: Mapping[str, Any]  # the --set values, and the place in the sweep
    bindings: tuple[Binding, ...]
    inheritance: Inheritance = field(default_factory=Inheritance)
    is_in_sweep: bool = False


@dataclass(frozen=True)
class PlannedStep:
    name: str
    shape: tuple[int, int, int]  # nodes, tasks a node, processes a node
    starter: list[str]  # srun, or its local stand-in
    launcher: list[str]
    command: list[str]
    variables: list[str]


@dataclass(frozen=True, eq=False)
class ContainerPlan:
    """The container's mounts and its command. It names the run folder only as `$run`, so a sweep's points share one."""

    mounts: list[Mount]
    invocation: Invocation


@dataclass(frozen=True)
class Plan:
    request: Request
    point: Point
    rendered: Rendered
    container: ContainerPlan
    steps: list[PlannedStep]
    files: dict[Path, str]  # to be written beside the script

    @property
    def stall_seconds(self) -> int | None:
        limit = self.request.recipe.stall_limit
        return sbatch.seconds_in(limit) if limit else None


def make_plan(request: Request, point: Point) -> Plan:
    manifest, shape, site = request.manifest, request.shape, request.site
    facts = Facts(point.run_id, shape, request.resources.time_limit_seconds, manifest.declared_paths, request.view.glob)
    rendered = render(request.recipe, request.steps, facts, point.fixed, site.env)
    if not rendered.steps:
        raise RunpackError("there is nothing to run: the `when` of every step is false")

    container = _container(request, tuple(bound_mounts(point.bindings, point.folder.path)))
    configs, steps = dict(rendered.configs), []
    for step in rendered.steps:
        step = step.model_copy(update={"command": step.command + request.flags.arguments})
        accelerate_config = _accelerate_config(step, request, rendered)
        _check_batch_sizes(step, accelerate_config, request, rendered)
        launch = launchers.launch(
            launchers.Context(step, shape, manifest.image, rendered.config_folder, accelerate_config)
        )
        configs |= launch.configs
        steps.append(_planned(step, launch, container.invocation, request, point))

    files = {
        point.folder.config / name: for_agent(text) if rendered.has_late_configs else text
        for name, text in configs.items()
    }
    launched = tuple((step.name, step.launcher) for step in rendered.steps)
    files[point.folder.settings] = _settings(request, launched, rendered.has_late_configs)
    return Plan(request, point, rendered, container, steps, files)


@functools.lru_cache(maxsize=1)
def _container(request: Request, bound: tuple[Mount, ...]) -> ContainerPlan:
    image, site = request.manifest.image, request.site
    mounts = plan_mounts(request.manifest, bound, site.mounts, Place.of(request.agent, store=request.store))
    gpu_flag = site.gpu_flag or ("--rocm" if image.torch and image.torch.rocm else "--nv")
    invocation = request.runtime.invoke(ContainerSpec(image, mounts, gpu_flag if request.shape.gpus_per_node else None))
    if not invocation.program and request.scheduler.is_one_machine:
        raise RunpackError("this runtime starts containers only through srun", "Choose another with --runtime.")
    return ContainerPlan(mounts, invocation)


def _planned(
    step: Step, launch: launchers.Launch, invocation: Invocation, request: Request, point: Point
) -> PlannedStep:
    shape, lone = request.shape, step.launcher == "single"
    own = {"RUNPACK_OUTPUT": layout.OUTPUT, "RUNPACK_RUN_ID": point.run_id}
    env = own | launch.env | step.env | request.flags.env
    srun_options = [*request.site.srun, *invocation.srun_options]
    return PlannedStep(
        name=step.name,
        shape=(1, 1, 1) if lone else (shape.nodes, tasks_per_node(step.launcher, shape), shape.procs_per_node),
        starter=request.scheduler.step_command(request.resources.for_step(step.launcher), srun_options),
        launcher=_for_agent(launch.argv),
        command=_for_agent(launchers.rank_command(step, request.manifest.image)),
        variables=_for_agent([f"{name}={value}" for name, value in env.items() if name not in request.secrets]),
    )


def _for_agent(words: Sequence[str]) -> list[str]:
    return [for_agent(word) for word in words]


@functools.lru_cache(maxsize=8)
def _settings(request: Request, launched: tuple[tuple[str, str], ...], has_late_configs: bool) -> str:
    """What the agent needs to know, as JSON."""
    image, recipe, shape = request.manifest.image, request.recipe, request.shape
    local = request.scheduler.is_one_machine
    settings = {
        "workdir": recipe.workdir,
        "image_env": image.env,
        "cuda": image.torch and image.torch.cuda,
        "layer_markers": {
            f"{point}/{LAYER_MARKER}": layer.marker for layer in image.layers for point in layer.mount_points
        },
        "code_roots": {point: root.name for root in request.manifest.code for point in root.mount_points},
        "launchers": dict(launched),
        "gpus_per_node": shape.gpus_per_node,
        "late_configs": has_late_configs,
        "local": local,
        "rehearsal_gpus": shape.gpus_per_node if local and shape.nodes > 1 else 0,
        "requeue_signal": recipe.requeue and recipe.requeue.signal,
        "requeue_before": recipe.requeue.before if recipe.requeue else 0,
        "secrets": request.secrets,
        # All tasks together look for the host's signals about 200 times a second at most.
        "poll_interval": max(0.25, shape.world_size / 200)
        if not request.scheduler.is_batch or recipe.requeue or recipe.stall_limit
        else None,
    }
    return json.dumps(settings, indent=1) + "\n"


def _read(path: str, request: Request, rendered: Rendered) -> str | None:
    folder, name = posixpath.split(path)
    if folder == rendered.config_folder:
        return rendered.configs.get(name)
    content = request.view.read(path)
    return None if content is None else content.decode(errors="replace")


def _accelerate_config(step: Step, request: Request, rendered: Rendered) -> dict[str, Any]:
    name = launch_line.option(step.launcher_options, "config_file") if step.launcher == "accelerate" else None
    if not name:
        return {}
    if (text := _read(name, request, rendered)) is None:
        raise RunpackError(f"accelerate's config file {name} is not in the bundle", "Check its path, and build again.")
    config = yamlfile.parse(for_agent(text).encode(), name).data
    return config if isinstance(config, dict) else {}


def _check_batch_sizes(step: Step, accelerate: dict[str, Any], request: Request, rendered: Rendered) -> None:
    if "deepspeed" not in request.manifest.image.packages or step.launcher == "single":
        return
    section = accelerate.get("deepspeed_config")
    through_accelerate = section.get("deepspeed_config_file") if isinstance(section, dict) else None
    for name in filter(None, (*batch_size.json_files_named_by(step), through_accelerate)):
        if text := _read(str(name), request, rendered):
            batch_size.check(posixpath.basename(str(name)), text, step, request.shape.world_size)
