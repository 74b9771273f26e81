"""`runpack doctor`: what this machine can do, and the fix for what it cannot."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from runpack.base.report import human_size
from runpack.job.preflight import is_node_local
from runpack.runs.home import Home
from runpack.runtimes import checks
from runpack.runtimes.checks import Check
from runpack.schedulers import slurm

_ROOM_FOR_AN_IMAGE = 10_000_000_000  # a CUDA environment packs to a few GB


def examine(home: Home) -> list[Check]:
    places = {"store": home.store.root, "runs": home.runs}
    return [*checks.examine(home.site), _slurm(), *(_place(name, path) for name, path in places.items())]


def _slurm() -> Check:
    if not slurm.is_installed():
        fix = "Load your cluster's Slurm module, or go to a login node. Without Slurm, runs are local."
        return Check("Slurm", False, "sbatch is not on PATH", fix, required=False)
    if description := slurm.describe():
        return Check("Slurm", True, description, "", required=False)
    if not slurm.is_configured():
        return Check("Slurm", False, "its commands have no usable configuration", slurm.HOW_TO_CONFIGURE, required=True)
    fix = "Try again in a while; `scontrol ping` says more. --local needs no controller."
    return Check("Slurm", False, "the controller does not answer", fix, required=True)


def _place(name: str, path: Path) -> Check:
    existing = next(folder for folder in (path, *path.parents) if os.path.isdir(folder))
    free = shutil.disk_usage(existing).free
    detail = f"{path}, {human_size(free)} free (quotas not counted)"
    move = f"Set RUNPACK_HOME, or `{name}` in a site file, to a large shared file system."
    if not os.access(existing, os.W_OK):
        return Check(name, False, f"{path} is not writable", move, required=True)
    if slurm.is_installed() and is_node_local(path):
        return Check(name, False, f"{detail}; compute nodes probably cannot see it", move, required=False)
    return Check(name, free >= _ROOM_FOR_AN_IMAGE, detail, f"Free some space with `runpack gc`. {move}", required=False)
