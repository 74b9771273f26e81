"""The folders that a runtime's settings mount into every container, and which of them a run must do without.

A mount point inside one has to exist on the host, and a bundle's paths may be gone or be somebody else's.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.base.shell import ScriptPath, line
from runpack.bundle.image import Image
from runpack.bundle.manifest import Manifest
from runpack.paths.classify import PRIVATE_FOLDERS, is_of_kernel, is_system, outermost
from runpack.paths.mounts import Mount, nested_points
from runpack.runtimes.singularity.settings import Settings

_NOT_IN_LIST = Regex(r'[,"\n]')  # of --no-mount


@dataclass(frozen=True)
class SiteBinds:
    sources: Mapping[str, str] = field(default_factory=dict)  # by target, as the settings spell it
    targets: Sequence[str] = ()  # those, and the ones of software too
    may_be_more: bool = False  # the job may load a runtime with other settings

    @classmethod
    def of(cls, settings: Settings, manifest: Manifest, *, may_be_more: bool) -> SiteBinds:
        """Those of data. One of the site's software, such as /opt, counts only if it lacks a mount point."""
        points = [*manifest.frozen_points, *(point for path in manifest.paths for point in path.mount_points)]

        def counts(target: str, source: str) -> bool:
            if not is_system(target):
                return target not in PRIVATE_FOLDERS
            inside = (point for point in points if is_within(point, target))
            inside = (point for point in inside if not any(is_within(point, top) for top in PRIVATE_FOLDERS))
            return not is_of_kernel(target) and not all(os.path.exists(source + p[len(target) :]) for p in inside)

        folders = ((target, source) for target, source in settings.binds.items() if os.path.isdir(source))
        sources = {target: source for target, source in folders if counts(posixpath.normpath(target), source)}
        return cls(sources, list(settings.binds), may_be_more)

    def over_python(self, image: Image, mounts: Sequence[Mount]) -> list[str]:
        """The targets that would hide the base's interpreter, as /opt does that of PyTorch's images."""
        is_in_base = not any(is_within(image.python, mount.target) for mount in mounts)
        return [target for target in self.targets if is_in_base and is_within(image.python, target)]

    def in_the_way(self, mounts: Sequence[Mount]) -> list[str]:
        """The targets. If there may be more, also every folder of data that could be one."""
        points = list(outermost_points(mounts))
        known = (target for target in self.shown(mounts) if any(is_within(point, target) for point in points))
        above = (str(folder) for point in points if self.may_be_more for folder in PurePosixPath(point).parents)
        possible = [folder for folder in above if not (is_system(folder) or _NOT_IN_LIST.search(folder))]
        return sorted({*known, *possible, *(f"{folder}/" for folder in possible)})  # the runtime compares the text

    def shown(self, mounts: Sequence[Mount]) -> list[str]:
        """The targets that none of `mounts` hides."""
        return [target for target in self.sources if not any(is_within(target, mount.target) for mount in mounts)]


def outermost_points(mounts: Sequence[Mount]) -> Iterator[str]:
    """The mount points that lie in no other mount and that the host need not have."""
    for mount in mounts:
        is_inner = any(is_within(mount.target, other.target) for other in mounts if other.target != mount.target)
        if not (is_inner or mount.host_path == mount.target or mount.target in PRIVATE_FOLDERS):
            yield mount.target


def cover(targets: Sequence[str], mounts: Sequence[Mount]) -> tuple[list[Mount], list[str]]:
    """For a runtime that cannot leave a bind out: empty folders to hide them, and the lines that make those."""
    tops = outermost(map(posixpath.normpath, targets))
    covers = [Mount(ScriptPath("tmp", f"host/cover-{index}"), top) for index, top in enumerate(tops)]
    return covers, [
        line(["mount_point", outer.source.word, below, *([] if mount.is_layer else [mount.source.word])])
        for outer, below, mount in nested_points([*covers, *mounts])
        if outer in covers
    ]
