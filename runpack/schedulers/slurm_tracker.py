"""Finds out whom Slurm signals when it ends a job."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from runpack.schedulers.slurm_client import config_of

_WITHOUT_CONFIG_FILES = "/run/slurm/conf/slurm.conf"  # where slurmd and sackd keep what the controller has sent


def signals_every_process(clusters: str | None) -> bool:
    """Whether its TERM may go to all of a job's processes, and not only to the tasks. `clusters` is as for sbatch."""
    return clusters == "all" or any(map(_signals_every_process, (clusters or "").split(",")))


def _signals_every_process(cluster: str) -> bool:
    config = config_of(cluster)
    if re.search(r"(?m)^ProctrackType\s*= (proctrack/)?(linuxproc|pgid)\b", config):
        return True
    # scontrol does not show this line of cgroup.conf.
    named = re.findall(r"(?m)^SLURM_CONF\s*= (/.*)", config)
    files = named if cluster else [os.environ.get("SLURM_CONF"), *named, _WITHOUT_CONFIG_FILES]
    for file in filter(None, files):
        with contextlib.suppress(OSError):
            text = (Path(file).parent / "cgroup.conf").read_text(errors="replace")
            return bool(re.search(r'(?mi)^[^#\n]*\bSignalChildrenProcesses\s*=\s*"?(yes|up|true|1)\b', text))
    return False
