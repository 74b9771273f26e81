"""What a run asks of its scheduler, for the whole job and for each step."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field

from runpack.agent.task_group import TaskGroup
from runpack.base.errors import RunpackError
from runpack.job.plan.shape import merge, script_shape
from runpack.recipe import sbatch
from runpack.recipe.counts import GPU_GRES
from runpack.recipe.frozen import Recipe
from runpack.recipe.launch_script import NOT_FOR_SLURM, LaunchScript
from runpack.recipe.resources import Resources
from runpack.recipe.sbatch import Options
from runpack.recipe.site import Site
from runpack.runs.folder import RunFolder
from runpack.runs.record import Flags, Shape
from runpack.schedulers.scheduler import Capacity, StepResources


def job_name(recipe: Recipe, flags: Flags) -> str:
    """Unless an sbatch option says otherwise. A script keeps its own, of which it may make the names of files."""
    return recipe.name if recipe.script else flags.name or recipe.name


@dataclass(frozen=True)
class ResourceRequest:
    """The resources of the site, the recipe and the flags, merged into options with sbatch's names."""

    site: Site
    recipe: Recipe
    flags: Flags
    shape: Shape
    tasks_per_node: int  # the most of any step that may run
    defaults: Options = field(default_factory=dict)  # the scheduler's, for what all three leave open
    held: Capacity | None = None  # the allocation that the run is in

    @functools.cached_property
    def time_limit_seconds(self) -> int | None:
        limit = self._options.get("time")
        return sbatch.seconds_in(limit) if limit else None

    @property
    def shares_a_gpu(self) -> bool:
        """Whether it asks for a part of one, which is not counted but needs the driver."""
        return bool(re.search(r"(?:^|,)(?:gres[:/])?(?:shard|mps)(?:[:,]|$)", self._options.get("gres") or ""))

    def header(self, folder: RunFolder, more: Options) -> Options:
        header = self._wishes_of(self.recipe.script) if self.recipe.script else self.wishes
        if "dependency" in header and "dependency" in more:
            more = more | {"dependency": f"{header['dependency']},{more['dependency']}"}
        log = str(folder.log).replace("%", "%%")
        return header | more | {"chdir": str(folder.path), "output": log, "open-mode": "append", "export": "ALL"}

    def for_group(self, group: TaskGroup) -> StepResources:
        return StepResources(
            nodes=group.nodes,
            tasks_per_node=group.tasks_per_node,
            cpus_per_node=self._cpus_per_node(self._options),
            gpus=self._gpu_request(None),
            # Later releases of Slurm give such steps the nodes in turn, and each would miss what the last left in tmp.
            first_node=0 if group.nodes < (self.held or self.shape).nodes else None,
            has_fewer_tasks=group.tasks_per_node < self.tasks_per_node,
            is_crowded=bool(self.held and 0 < self.held.cpus_per_node < group.tasks_per_node),
        )

    @functools.cached_property
    def wishes(self) -> Options:
        """The options of a job that no launch script describes."""
        wishes = dict(self._options)
        tasks = self.tasks_per_node
        header: Options = {"job-name": job_name(self.recipe, self.flags), "nodes": str(self.shape.nodes)}
        header["ntasks-per-node"] = str(tasks)
        if cpus := self._cpus_per_node(wishes):
            header["cpus-per-task"] = str(-(-cpus // tasks))
        header |= self._gpu_request(wishes.pop("gres", None))
        header |= {name: value for name, value in wishes.items() if name not in ("cpus-per-node", "cpus-per-task")}
        if requeue := self.recipe.requeue:
            self._check_warning_time(requeue.before)
            header.pop("no-requeue", None)
            header |= {"requeue": None, "signal": f"B:USR1@{requeue.before}"}
        elif "requeue" not in header:
            header["no-requeue"] = None  # a program that cannot resume must not start over unasked
        return header

    def _wishes_of(self, script: LaunchScript) -> Options:
        """Its header as written, since each option shows in the script's variables. Only what is asked for differs."""
        header = {name: value for name, value in self._options.items() if name not in NOT_FOR_SLURM}
        written, shape = script_shape(script), self.shape
        if shape.nodes != written.nodes:
            header["nodes"] = str(shape.nodes)
        if "ntasks" in header and shape.world_size != written.world_size:
            header["ntasks"] = str(shape.world_size)
        if shape.procs_per_node != written.procs_per_node or ("ntasks" in header and shape.nodes != written.nodes):
            header["ntasks-per-node"] = str(shape.procs_per_node)
        if shape.gpus_per_node != written.gpus_per_node or ("gpus" in header and shape.nodes != written.nodes):
            others = (item for item in (header.get("gres") or "").split(",") if not GPU_GRES.fullmatch(item))
            header = {name: value for name, value in header.items() if not name.startswith(("gpus", "gres"))}
            header |= self._gpu_request(",".join(others))
        if cpus := header.pop("cpus-per-node", None):
            header["cpus-per-task"] = str(-(-int(cpus) // shape.procs_per_node))
        return {"job-name": self.recipe.name} | header

    def _layers(self) -> tuple[Resources, ...]:
        return (self.site.resources, self.recipe.resources, self.flags.resources)

    @functools.cached_property
    def _options(self) -> Options:
        merged = dict(self.defaults)
        for layer in self._layers():
            written = self.recipe.script.options if self.recipe.script and layer is self.recipe.resources else {}
            options = written | layer.wishes()
            merged = sbatch.without_rivals(merged, options) | options
        return merged

    def _cpus_per_node(self, options: Options) -> int | None:
        if per_task := options.get("cpus-per-task"):
            if not per_task.isdecimal():
                raise RunpackError(f"--cpus-per-task={per_task} is not a number")
            return int(per_task) * self.tasks_per_node
        if per_node := options.get("cpus-per-node"):
            return int(per_node)
        # Slurm would give a launcher one CPU for all of its processes. With GPUs, sites have their own default.
        crowded = self.shape.procs_per_node > 1 and not self.shape.gpus_per_node
        return self.shape.procs_per_node if crowded and "exclusive" not in options else None

    def _gpu_request(self, other_gres: str | None) -> Options:
        """Always by the node: a request by the task hides the node's other GPUs, which breaks NCCL."""
        count = self.shape.gpus_per_node
        kind = None if self.held else merge(*self._layers()).gpu_type  # an allocation's have been chosen
        gpus = ":".join(filter(None, [kind, str(count)]))
        by_gres = count and self.site.gpu_request == "gres"
        gres = ",".join(filter(None, [f"gpu:{gpus}" if by_gres else None, other_gres]))
        request = {"gres": gres, "gpus-per-node": gpus if count and not by_gres else ""}
        return {name: value for name, value in request.items() if value}

    def _check_warning_time(self, before: int) -> None:
        if (limit := self.time_limit_seconds) and before >= limit:
            raise RunpackError(
                f"requeue.before is {before} s, but the time limit is only {limit} s",
                "The program would be told to stop as it starts. Raise --time, or lower requeue.before.",
            )
