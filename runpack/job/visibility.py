"""Whether compute nodes see the store and a run's folder: as `doctor --job` found it, or else by a guess."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.paths.aliases import file_system_of, mount_points_below
from runpack.recipe.site import Site
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home

if TYPE_CHECKING:
    from runpack.job.placement import Placement

HOW_TO_KNOW = "`runpack doctor --job` looks from the nodes."
_NODE_LOCAL_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/run", "/local", "/lscratch", "/localscratch")
_NODE_LOCAL_TYPES = ("tmpfs", "ramfs")


def check_places(folder: RunFolder, home: Home, placement: Placement, reporter: Reporter) -> None:
    for what, path in (("run folder", folder.path), ("store", home.store.root)):
        if re.search(r'[,"\\]', str(path)) or not str(path).isprintable():
            raise RunpackError(
                f"the {what} {str(path)!r} has a comma, a quote, a backslash or a control character in its path",
                "Slurm or the container runtime would misread it. Choose another with --run-dir or RUNPACK_HOME.",
            )
        if not placement.scheduler.is_one_machine and (words := doubt(path, home.site, placement.cluster_name)):
            reporter.warn(
                f"{words} the {what} {path}. "
                f"Set RUNPACK_HOME, or `store` and `runs` in a site file, to a shared file system. {HOW_TO_KNOW}"
            )


def doubt(path: Path, site: Site, cluster_name: Callable[[], str | None]) -> str | None:
    """The start of a sentence, if the nodes may not see `path`."""
    found = site.nodes_see.get(cluster_name() or "", {}) if site.nodes_see else {}
    answers = {_answer(name, found) for name in names_to_see(path)}
    if False in answers:
        return "when last checked, compute nodes could not see"
    return "compute nodes probably cannot see" if None in answers and _looks_node_local(path) else None


def names_to_see(path: Path) -> list[str]:
    """A link may lie on another file system than its target, and may be pointed elsewhere later."""
    return list(dict.fromkeys([str(path), os.path.realpath(path)]))


def _answer(name: str, found: Mapping[str, bool]) -> bool | None:
    """That of the nearest folder above it, which says nothing of another file system that is mounted inside."""
    nearest = max((folder for folder in found if folder and is_within(name, folder)), key=len, default=None)
    if nearest is None or any(is_within(name, point) for point in mount_points_below(nearest)):
        return None
    return found[nearest]


def _looks_node_local(path: Path) -> bool:
    real = os.path.realpath(path)
    return any(is_within(real, folder) for folder in _NODE_LOCAL_FOLDERS) or file_system_of(real) in _NODE_LOCAL_TYPES
