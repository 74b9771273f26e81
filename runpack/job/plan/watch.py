"""Describes a run's mounts for the watcher."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runpack.agent.watcher.spec import Area, Holder
from runpack.base.files import is_within
from runpack.bundle.path_kinds import kind_of
from runpack.paths.host_data import HostData
from runpack.paths.mounts import Mount
from runpack.runs.record import Binding


@dataclass(frozen=True)
class Surroundings:
    """What the watcher must know of the host and of other runs."""

    register: Path | None = None  # of which run wrote which file. None for one of the run's own
    awaited: tuple[str, ...] = ()
    created: float | None = None  # when a run that is being resumed was first submitted
    lacking: str | None = None  # these are as in WatchSpec
    kept_folders: tuple[str, ...] = ()
    kept_results: Mapping[str, float] = field(default_factory=dict)


def areas_of(mounts: Sequence[Mount], bindings: Sequence[Binding], run: Path, host: HostData | None) -> list[Area]:
    shared = {b.source for b in bindings if kind_of(b).is_shared or kind_of(b).is_cache}
    stand_ins = {b.source for b in bindings if is_within(b.source, run) and not is_within(b.source, run / "output")}

    def area(mount: Mount) -> Area:
        variable, rest = mount.source.variable, mount.source.rest
        if variable == "run":
            holder = Holder.CODE if is_within(rest, "work") else Holder.OWN
            source = posixpath.join(run, rest).rstrip("/")
            return Area(mount.target, Holder.SHARED if source in stand_ins else holder, source)
        if mount.host_folder:
            return Area(mount.target, Holder.HOST, mount.host_folder)
        if variable:
            return Area(mount.target, Holder.IMAGE if variable == "store" else Holder.TEMPORARY)
        return Area(mount.target, Holder.SHARED if rest in shared else Holder.HOST, rest)

    areas = {mount.target: area(mount) for mount in mounts}
    # A shared folder that the host's own folders show has no mount of its own.
    unmounted = {source: Area(source, Holder.SHARED, source) for source in shared if source not in areas}
    in_view = {point: found for point, found in unmounted.items() if host and host.shows(point)}
    return sorted((areas | in_view).values(), key=lambda found: found.point.count("/"))
