"""What a task finds on its node: whether the mounts are the frozen ones, and which hardware is there."""

from __future__ import annotations

import glob
import os
import re
from typing import Any

from . import layout
from .job import AgentError
from .task_group import JobSpec

_NVIDIA = "/proc/driver/nvidia"
# The oldest driver for each major version of CUDA. Minor versions within one are compatible.
_OLDEST_DRIVER = {10: 410, 11: 450, 12: 525, 13: 580}


def check_mounts(job: JobSpec) -> None:
    """Refuse to run on live code. Of two mounts on one path a runtime keeps the first, with only a warning."""
    wrong = [point for point, marker in job.layer_markers.items() if _read(point).strip() != marker]
    for point, name in job.code_roots.items():
        if not (os.path.isdir(point) and os.path.samefile(point, f"{layout.WORK}/{name}")):
            wrong.append(point)
    if wrong:
        raise AgentError(
            f"{wrong[0]} is not the frozen one: another mount hides it. "
            "Look for that path among the site's binds, its setup lines and the runtime's configuration."
        )


def mount_points() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        points = [line.split(b" ")[4] for line in table]
    return {os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point)) for point in points}


def describe() -> dict[str, Any]:
    gpus = [_find(r"Model:\s*(.*)", path) for path in sorted(glob.glob(_NVIDIA + "/gpus/*/information"))]
    return {
        "node": os.uname().nodename,
        "cpu": _find(r"model name\s*: (.*)", "/proc/cpuinfo") or os.uname().machine,
        "cpus": len(os.sched_getaffinity(0)),
        "kernel": os.uname().release,
        "gpus": gpus,
        "driver": _find(r"Kernel Module.*?\s(\d+\.[\d.]+)", _NVIDIA + "/version")
        or _read("/sys/module/amdgpu/version").strip(),
    }


def driver_warning(driver: str, cuda: str | None) -> str | None:
    needed = _OLDEST_DRIVER.get(int(cuda.split(".")[0]), 0) if cuda else 0
    if not driver or int(driver.split(".")[0]) >= needed:
        return None
    return (
        f"the image's CUDA {cuda} needs driver {needed} or later, but {os.uname().nodename} has {driver}. "
        "Build with a torch for an older CUDA, or ask for nodes with a newer driver."
    )


def _find(pattern: str, path: str) -> str:
    match = re.search(pattern, _read(path))
    return match.group(1) if match else ""


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(16384)
    except OSError:
        return ""
