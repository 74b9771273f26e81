"""A launch plan: everything that a run's job does, as data."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from runpack import launchers
from runpack.agent import layout
from runpack.agent.task_group import JobSpec, LauncherTraits, TaskGroup
from runpack.agent.watcher.spec import WatchSpec
from runpack.base.errors import RunpackError
from runpack.base.shell import ScriptPath
from runpack.bundle.image import LAYER_MARKER
from runpack.bundle.manifest import Manifest
from runpack.bundle.path_kinds import kind_of
from runpack.job.plan import addresses, nodes
from runpack.job.plan.header import ResourceRequest
from runpack.job.plan.launch_script import DESK, ScriptPlan
from runpack.job.plan.render import Facts, Rendered, render
from runpack.job.plan.shape import allocation_warnings, chosen_steps
from runpack.job.plan.watch import Surroundings, areas_of
from runpack.launchers.launcher import Cluster, LaunchContext, Launcher, LaunchSpec
from runpack.paths.classify import is_of_kernel
from runpack.paths.host_data import HostData
from runpack.paths.mounts import Mount, bound_mounts, plan_mounts
from runpack.paths.resolve import Inheritance
from runpack.recipe import sbatch
from runpack.recipe.frozen import Recipe, Step
from runpack.recipe.launch_script import ARRAY_AXIS
from runpack.recipe.sbatch import Options
from runpack.recipe.site import Site
from runpack.recipe.template import for_agent
from runpack.runs.folder import RunFolder
from runpack.runs.record import Binding, Flags, Shape
from runpack.runtimes.runtime import ContainerSpec, Invocation, Runtime
from runpack.schedulers.scheduler import Capacity, Scheduler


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
    placeholders: Path  # their register
    ancestry: Ancestry = Ancestry()
    other_parents: tuple[tuple[str, str, Ancestry], ...] = ()  # the folder and the bundle's id of each
    writes_back: bool = False  # whether what the program writes to a frozen file outside the code reaches the host's
    repeats: bool = False  # another run, so that it may write to nothing of the host's
    is_own: bool = False  # the user built the bundle
    submitted: float = 0
    surroundings: Surroundings = field(default_factory=Surroundings)
    host: HostData | None = None  # None for a run that is isolated
    home: str | None = None  # $HOME, unless the run has its own
    shell_variables: Mapping[str, str] = field(default_factory=dict)
    lends: bool = False  # whether work/ gets links to files of the live checkout
    mpi_interfaces: tuple[str, ...] = ()  # as the scheduler lists them, if a step needs one
    capacity: Capacity = field(default_factory=Capacity)
    defaults: Options = field(default_factory=dict)  # the CPUs and memory that go with the job's GPUs

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:
        return chosen_steps(self.recipe, self.flags)

    @functools.cached_property
    def resources(self) -> ResourceRequest:
        tasks = max(launchers.named(step.launcher).tasks_per_node(self.shape) for step in self.steps)
        held = None if self.scheduler.is_batch or self.scheduler.is_one_machine else self.capacity
        return ResourceRequest(self.site, self.recipe, self.flags, self.shape, tasks, self.defaults, held)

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
    ancestors: tuple[str, ...] = ()  # the runs that it continues by --from

    @property
    def shared(self) -> str:
        """Where, from its folder, the files are that the points of a sweep have in common."""
        return "../../.runpack" if self.is_in_sweep else ".runpack"


@dataclass(frozen=True)
class PlannedStep:
    """A step's tasks, and the command on the host that starts them."""

    group: TaskGroup
    starter: list[str]  # srun, or its local stand-in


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
    warnings: list[str]  # from the launchers
    script: ScriptPlan | None = None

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
    read = functools.partial(_read, request=request, rendered=rendered)
    configs, steps, warnings = dict(rendered.configs), [], nodes.warnings(rendered.steps, rendered.places, shape)
    warnings += allocation_warnings(shape, request.capacity)
    cluster = Cluster(site.srun, request.mpi_interfaces, (*request.secrets, *request.shell_variables), request.is_own)
    for step in rendered.steps:
        if not step.background:
            step = step.model_copy(update={"command": step.command + request.flags.arguments})
        place = rendered.places[step.name]
        launcher = launchers.named(step.launcher)
        launcher = launcher.on_one_machine() if request.scheduler.is_one_machine else launcher
        own_shape = nodes.own_shape(step, place, shape)
        context = LaunchContext(
            step, own_shape, manifest.image, rendered.config_folder, read, request.flags.env, cluster
        )
        warnings += launcher.check(context)
        launch = launcher.launch(context)
        configs |= launch.configs
        group = _task_group(launcher, context, launch, request, point.run_id)
        resources = request.resources.for_group(group)
        if nodes.are_placed(request.steps):
            group = group._replace(first_node=place.first)
            resources = replace(resources, first_node=place.first, overlaps=True)
        if step.background:
            service = addresses.service(step, rendered.steps, rendered.configs, rendered.places, request.bundle_id)
            group = group._replace(service=service)
        srun_options = [*launch.srun_options, *site.srun, *container.invocation.srun_options]
        steps.append(PlannedStep(group, request.scheduler.step_command(resources, srun_options)))

    files = {
        point.folder.config / name: for_agent(text) if rendered.has_late_configs else text
        for name, text in configs.items()
    }
    watch = _watch_spec(request, point, container)
    job = _job_spec(request, [step.group for step in steps], rendered.has_late_configs, watch)
    files[point.folder.settings] = job.to_json()
    script = _script_plan(request, rendered, container)
    files |= script.files(point.folder) if script else {}
    return Plan(request, point, rendered, container, steps, files, warnings, script)


def _script_plan(request: Request, rendered: Rendered, container: ContainerPlan) -> ScriptPlan | None:
    recipe = request.recipe
    if not recipe.script:
        return None
    return ScriptPlan(
        script=recipe.script,
        manifest=request.manifest,
        workdir=recipe.workdir,
        site=request.site,
        runtime=request.runtime,
        mounts=container.mounts,
        shape=request.shape,
        array_tasks=recipe.sweep[ARRAY_AXIS] if "array" in recipe.script.options else (),
        params=rendered.params,
        gpu_flag="" if request.scheduler.is_one_machine else _gpu_flag(request),
        has_slurm=not request.scheduler.is_one_machine,
        is_own=request.is_own,
        is_trusted=request.host is not None and request.is_own and not request.repeats,
        repeats=request.repeats,
    )


def _gpu_flag(request: Request) -> str:
    torch = request.manifest.image.torch
    return request.site.gpu_flag or ("--rocm" if torch and torch.rocm else "--nv")


@functools.lru_cache(maxsize=1)
def _container(request: Request, bound: tuple[Mount, ...]) -> ContainerPlan:
    image, site = request.manifest.image, request.site
    agent = ScriptPath.of(request.agent, store=request.store)
    binds = [b._replace(read_only=True) if request.repeats and not is_of_kernel(b.source) else b for b in site.mounts]
    script = request.recipe.script
    if not request.is_own and (script or any(step.background for step in request.recipe.steps)):
        bound += _pinned_outputs(bound)
    mounts = plan_mounts(request.manifest, (*bound, DESK) if script else bound, binds, agent, request.host)
    # A script may have GPUs that it never asks for, as with --exclusive, so each of its nodes decides.
    has_gpus = request.shape.gpus_per_node and (request.scheduler.is_one_machine or not script)
    has_part = request.resources.shares_a_gpu and not (request.scheduler.is_one_machine or script)
    spec = ContainerSpec(image, mounts, _gpu_flag(request) if has_gpus or has_part else None, request.repeats)
    invocation = request.runtime.invoke(spec)
    if not invocation.program and request.scheduler.is_one_machine:
        raise RunpackError("this runtime starts containers only through srun", "Choose another with --runtime.")
    return ContainerPlan(mounts, invocation)


def _pinned_outputs(bound: tuple[Mount, ...]) -> tuple[Mount, ...]:
    """As mount points, they cannot be swapped for links to the host's files while another container starts."""
    sources = (mount.source for mount in bound if mount.source.variable == "run")
    outputs = (source for source in sources if posixpath.dirname(source.rest) == "output")
    return tuple(Mount(source, f"{layout.ROOT}/{source.rest}") for source in outputs)


def _task_group(
    launcher: Launcher, context: LaunchContext, launch: LaunchSpec, request: Request, run_id: str
) -> TaskGroup:
    shape = context.shape
    own = {"RUNPACK_OUTPUT": layout.OUTPUT, "RUNPACK_RUN_ID": run_id}
    env = context.variables({**request.shell_variables, **own, **launch.variables})
    return TaskGroup(
        name=context.step.name,
        nodes=shape.nodes if launcher.distributed else 1,
        tasks_per_node=launcher.tasks_per_node(shape),
        procs_per_node=shape.procs_per_node if launcher.distributed else 1,
        gpus_per_node=shape.gpus_per_node,
        traits=LauncherTraits(launcher.distributed, launcher.tasks_are_ranks, launch.replaces_visible_gpus),
        launcher=[for_agent(word) for word in launch.argv],
        command=[for_agent(word) for word in launcher.rank_command(context.step, context.image)],
        variables={name: for_agent(value) for name, value in env.items() if name not in request.secrets},
    )


def _watch_spec(request: Request, point: Point, container: ContainerPlan) -> WatchSpec:
    return WatchSpec(
        areas=areas_of(container.mounts, point.bindings, point.folder.path, request.host),
        home=request.home or layout.HOME,
        sees_host=request.host is not None,
        is_own=request.is_own,
        submitted=request.submitted,
        run_id=point.run_id,
        rivals=list(point.ancestors),
        awaited=request.surroundings.awaited,
        created=request.surroundings.created or request.submitted,
        own_outputs=[binding.source for binding in point.bindings if kind_of(binding).is_per_run],
        site_points=[posixpath.normpath(bind.target) for bind in request.site.mounts],
        lacking=request.surroundings.lacking,
        kept_folders=request.surroundings.kept_folders,
        kept_results=request.surroundings.kept_results,
    )


def _job_spec(request: Request, groups: list[TaskGroup], has_late_configs: bool, watch: WatchSpec) -> JobSpec:
    image, recipe, shape = request.manifest.image, request.recipe, request.shape
    one_host = request.scheduler.is_one_machine
    gets_signals = (
        not request.scheduler.is_batch or recipe.requeue or recipe.stall_limit or any(g.service for g in groups)
    )
    return JobSpec(
        groups=groups,
        workdir=recipe.workdir,
        image_env=image.env,
        cuda=image.torch.cuda if image.torch else None,
        layer_markers={
            f"{point}/{LAYER_MARKER}": layer.marker for layer in image.layers for point in layer.mount_points
        },
        code_roots={point: root.name for root in request.manifest.code for point in root.mount_points},
        launcher_pattern=launchers.process_pattern(),
        late_configs=has_late_configs,
        one_host=one_host,
        rehearsal_gpus=shape.gpus_per_node if one_host and shape.nodes > 1 else 0,
        requeue_signal=recipe.requeue.signal if recipe.requeue else None,
        requeue_before=recipe.requeue.before if recipe.requeue else 0,
        secrets=list(request.secrets),
        # All tasks together look for the host's signals about 200 times a second at most.
        poll_interval=max(0.25, shape.world_size / 200) if gets_signals else None,
        watch=watch,
    )


def _read(path: str, request: Request, rendered: Rendered) -> str | None:
    folder, name = posixpath.split(path)
    if folder == rendered.config_folder:
        return rendered.configs.get(name)
    content = request.view.read(path)
    return None if content is None else content.decode(errors="replace")
