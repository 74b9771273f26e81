"""Runs a job on this machine, with containers for its nodes."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence

from runpack.base.shell import library
from runpack.recipe.sbatch import Options
from runpack.schedulers import variables
from runpack.schedulers.scheduler import Capacity, Scheduler, StepResources


class Local(Scheduler):
    name = "local"
    is_one_machine = True

    def step_command(self, resources: StepResources, options: Sequence[str]) -> list[str]:
        return ["spawn"]

    def shell_functions(self) -> str:
        return library("runpack.schedulers", "local.sh")

    def capacity(self) -> Capacity:
        return Capacity(gpus_per_node=_gpu_count())

    def environment(self, header: Options) -> dict[str, str]:
        return variables.inherited(variables.GPU_CHOICE)


def _gpu_count() -> int:
    present = len(glob.glob("/dev/nvidia[0-9]*"))
    if not present and os.path.exists("/dev/kfd"):
        present = len(glob.glob("/dev/dri/renderD*"))
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not present:
        return present
    return len([device for device in chosen.split(",") if device and device != "-1"])
