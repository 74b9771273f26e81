"""Runs a job's steps inside the Slurm allocation that this shell is in."""

from __future__ import annotations

from collections.abc import Sequence

from runpack.base.shell import library
from runpack.schedulers import slurm
from runpack.schedulers.scheduler import Capacity, Scheduler, StepResources


class Allocation(Scheduler):
    name = "allocation"

    def step_command(self, resources: StepResources, options: Sequence[str]) -> list[str]:
        gpus = (f"--{name}={value}" for name, value in resources.gpus.items())
        return slurm.srun(resources, ["--overlap", *gpus], options)  # the user's shell may be a step with every CPU

    def shell_functions(self) -> str:
        return "\n".join(library("runpack.schedulers", name) for name in ("slurm.sh", "allocation.sh"))

    def capacity(self) -> Capacity | None:
        return slurm.current_allocation() if slurm.is_installed() else None
