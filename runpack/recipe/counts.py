"""How many nodes, tasks, GPUs and CPUs a set of Slurm options asks for."""

from __future__ import annotations

import re
from dataclasses import dataclass

from runpack.base.regex import Regex
from runpack.recipe.sbatch import Options

OPTIONS = frozenset(
    "nodes ntasks ntasks-per-node ntasks-per-gpu gpus gpus-per-node gpus-per-task cpus-per-task".split()
)
GPU_GRES = Regex(r"(?:gres[:/])?gpu(?::(.*))?")


@dataclass(frozen=True)
class Counts:
    nodes: int
    tasks: int
    gpus_per_node: int | None
    gpu_type: str | None
    cpus_per_task: int | None

    @property
    def tasks_per_node(self) -> int:
        return -(-self.tasks // self.nodes)


def of_job(options: Options) -> Counts:
    tasks, per_node = number(options.get("ntasks")), number(options.get("ntasks-per-node"))
    nodes = (
        number((options.get("nodes") or "").partition("-")[0]) or (tasks and per_node and -(-tasks // per_node)) or 1
    )
    gres = [found[1] or "1" for item in (options.get("gres") or "").split(",") if (found := GPU_GRES.fullmatch(item))]
    requests = {name: options.get(name) for name in ("gpus-per-task", "gpus", "gpus-per-node")}
    requests["gres"] = gres[0] if gres else None
    gpus = gpu_type = None
    for name, request in requests.items():
        if not request:
            continue
        kind, _, amount = request.rpartition(":") if request.rpartition(":")[2].isdecimal() else (request, "", "1")
        gpus, gpu_type = number(amount) or 0, kind or gpu_type
        if name == "gpus-per-task":
            tasks = tasks or (None if per_node else (number(options.get("gpus")) or 0) // (gpus or 1))
            gpus *= per_node or -(-(tasks or nodes) // nodes)
        elif name == "gpus":
            gpus = -(-gpus // nodes)
    per_node = per_node or (number(options.get("ntasks-per-gpu")) or 0) * (gpus or 0) or 1
    return Counts(nodes, tasks or nodes * per_node, gpus, gpu_type, number(options.get("cpus-per-task")))


def of_step(job: Options, srun: Options) -> Counts:
    """srun takes from the job whatever it is not told."""
    whole = of_job(job)
    tasks, per_node = number(srun.get("ntasks")), number(srun.get("ntasks-per-node"))
    nodes = number(srun.get("nodes")) or whole.nodes
    if not tasks:
        tasks = nodes * per_node if per_node else whole.tasks if "ntasks" in job else nodes * whole.tasks_per_node
    nodes = min(nodes, -(-tasks // (per_node or 1)))
    own = of_job(srun | {"nodes": str(nodes), "ntasks": str(tasks)})
    gpus = own.gpus_per_node if whole.gpus_per_node is None else whole.gpus_per_node
    return Counts(nodes, tasks, gpus, whole.gpu_type or own.gpu_type, own.cpus_per_task or whole.cpus_per_task)


def number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,6}", text) else None
