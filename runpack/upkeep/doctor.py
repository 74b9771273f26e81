"""`runpack doctor`: what this machine can do, and the fix for what it cannot."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from runpack.base.report import human_size
from runpack.job import visibility
from runpack.recipe.site import Site
from runpack.runs.home import Home
from runpack.runtimes import table as runtimes
from runpack.runtimes.checks import Check
from runpack.schedulers import table as schedulers

_ROOM_FOR_AN_IMAGE = 10_000_000_000  # a CUDA environment packs to a few GB


def examine(home: Home, guesses: bool = True) -> list[Check]:
    """`guesses` is whether to say what compute nodes may not see."""
    places = {"store": home.store.root, "runs": home.runs}
    queues = (queue.check() for queue in schedulers.queues())
    return [
        *runtimes.examine(home.site),
        *queues,
        *(_place(name, path, home.site, guesses) for name, path in places.items()),
    ]


def _place(name: str, path: Path, site: Site, guesses: bool) -> Check:
    existing = next(folder for folder in (path, *path.parents) if os.path.isdir(folder))
    free = shutil.disk_usage(existing).free
    detail = f"{path}, {human_size(free)} free (quotas not counted)"
    move = f"Set RUNPACK_HOME, or `{name}` in a site file, to a large shared file system."
    if not os.access(existing, os.W_OK):
        return Check(name, False, f"{path} is not writable", move, required=True)
    for queue in schedulers.queues() if guesses else ():
        name_of_cluster = site.clusters if site.clusters() else queue.cluster_name
        if queue.is_installed() and (doubt := visibility.doubt(path, site, name_of_cluster)):
            return Check(name, False, f"{detail}; {doubt} it", f"{move} {visibility.HOW_TO_KNOW}", required=False)
    return Check(name, free >= _ROOM_FOR_AN_IMAGE, detail, f"Free some space with `runpack gc`. {move}", required=False)
