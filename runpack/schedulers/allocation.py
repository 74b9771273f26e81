"""Runs a job's steps inside the Slurm allocation that this shell is in."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from runpack.base.shell import library
from runpack.recipe.sbatch import Options
from runpack.schedulers import mpi_types, slurm, variables
from runpack.schedulers.scheduler import Capacity, Scheduler, StepResources
from runpack.schedulers.slurm_queue import QUEUE, USER_SETTINGS, ask, field

_ALLOCATION = re.compile(r"SLURM_(JOB_?ID|JOB_NODELIST|NODELIST|JOB_NUM_NODES|CLUSTER_NAME)")


class Allocation(Scheduler):
    name = "allocation"
    queue = QUEUE

    def step_command(self, resources: StepResources, options: Sequence[str]) -> list[str]:
        gpus = (f"--{name}={value}" for name, value in resources.gpus.items())
        return slurm.srun(resources, ["--overlap", *gpus], options)  # the user's shell may be a step with every CPU

    def shell_functions(self) -> str:
        return "\n".join(library("runpack.schedulers", name) for name in ("slurm.sh", "allocation.sh"))

    def capacity(self) -> Capacity | None:
        """That of the allocation that this shell is in, unless it has ended."""
        job = os.environ.get("SLURM_JOB_ID")
        facts = ask("scontrol", "--oneliner", "show", "job", job) if job and QUEUE.is_installed() else None
        if not facts or " JobState=RUNNING " not in facts:
            return None
        nodes = int(field(r" NumNodes=(\d+)", facts) or 1)
        per_node = field(r" TresPerNode=\S*?gpu(?:[:=][^:=,\s]+)??[:=](\d+)(?=[,\s])", facts)
        total = field(r"gres/gpu=(\d+)", facts)
        here = os.environ.get("SLURM_GPUS_ON_NODE", "0")
        return Capacity(nodes, int(per_node or (total and int(total) // nodes) or here))

    def interactive(self, wishes: Options, has_terminal: bool) -> list[str]:
        gpus = (f"--{name}={wishes[name]}" for name in ("gres", "gpus-per-node") if name in wishes)
        return slurm.one_task(["--overlap", *gpus], has_terminal)

    def beside(self, job_number: str, node: str, has_terminal: bool) -> list[str]:
        return slurm.beside(job_number, node, has_terminal)

    def mpi_interfaces(self) -> tuple[str, ...]:
        return mpi_types.offered()

    def environment(self, header: Options) -> dict[str, str]:
        return variables.inherited(USER_SETTINGS, _ALLOCATION)
