"""Runs a job's steps inside the Slurm allocation that this shell is in."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from runpack.agent import hostlist
from runpack.base.regex import Regex
from runpack.base.shell import library
from runpack.recipe.sbatch import Options
from runpack.schedulers import mpi_types, slurm, variables
from runpack.schedulers.scheduler import Capacity, Scheduler, StepResources
from runpack.schedulers.slurm_client import USER_SETTINGS, addressed_to, ask, field
from runpack.schedulers.slurm_partitions import gpus_in
from runpack.schedulers.slurm_queue import QUEUE, WORKING_CLUSTER

_ALLOCATION = Regex(r"SLURM_(JOB_?ID|JOB_NODELIST|NODELIST|JOB_NUM_NODES|CLUSTER_NAME)")


class Allocation(Scheduler):
    name = "allocation"
    queue = QUEUE

    def step_command(self, resources: StepResources, options: Sequence[str]) -> list[str]:
        gpus = (f"--{name}={value}" for name, value in resources.gpus.items())
        share = ["--overlap", *gpus]  # the user's shell may be a step with every CPU
        return slurm.srun(resources, [*share, "--overcommit"] if resources.is_crowded else share, options)

    def shell_functions(self) -> str:
        return "\n".join(library("runpack.schedulers", name) for name in ("slurm.sh", "allocation.sh"))

    def capacity(self) -> Capacity | None:
        """That of the allocation that this shell is in, unless it has ended."""
        if not ((job := os.environ.get("SLURM_JOB_ID")) and QUEUE.is_installed()):
            return None
        cluster = _other_cluster()
        listing = ask("scontrol", *addressed_to(cluster), "--oneliner", "--details", "show", "job", job)
        # The id of an array or of a heterogeneous job lists its other parts too.
        facts = next((line for line in (listing or "").splitlines() if line.startswith(f"JobId={job} ")), "")
        return _held(facts)._replace(cluster=cluster) if " JobState=RUNNING " in facts else None

    def interactive(self, wishes: Options, has_terminal: bool) -> list[str]:
        gpus = (f"--{name}={wishes[name]}" for name in ("gres", "gpus-per-node") if name in wishes)
        return slurm.one_task(["--overlap", *gpus], has_terminal)

    def beside(self, job_number: str, node: str, has_terminal: bool) -> list[str]:
        return slurm.beside(job_number, node, has_terminal)

    def mpi_interfaces(self) -> tuple[str, ...]:
        return mpi_types.offered()

    def environment(self, header: Options) -> dict[str, str]:
        elsewhere = {WORKING_CLUSTER: os.environ[WORKING_CLUSTER]} if _other_cluster() else {}
        return variables.inherited(USER_SETTINGS, _ALLOCATION) | elsewhere


def _other_cluster() -> str | None:
    """The allocation's, after `salloc --clusters` or in a federation. Older releases name their own in any job."""
    name = os.environ.get(WORKING_CLUSTER, "").partition(":")[0]
    return name if name and name != QUEUE.cluster_name() else None


def _held(facts: str) -> Capacity:
    """From what each node was given. The request has many forms, and --gpus does not say where they go."""
    nodes, gpus = int(field(r" NumNodes=(\d+)", facts) or 1), []
    for names, gres in re.findall(r" Nodes=(\S+) CPU_IDs=\S* Mem=\d+ GRES=(\S*)", facts):
        gpus += [sum(gpus_in(gres).values())] * len(hostlist.expand(names))
    counted = re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))  # such as 8(x2),4
    cpus = min(map(int, counted), default=int(field(r" NumCPUs=(\d+)", facts) or 0) // nodes)
    fewest = min(gpus, default=0)
    return Capacity(nodes, fewest, cpus, spare_gpus=sum(gpus) - fewest * len(gpus))
