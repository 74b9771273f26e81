"""Describes a run's mounts for the watcher."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from pathlib import Path

from runpack.agent.watcher.spec import Area, Holder
from runpack.base.files import is_within
from runpack.bundle.path_kinds import kind_of
from runpack.paths.mounts import Mount
from runpack.runs.record import Binding


def areas_of(mounts: Sequence[Mount], bindings: Sequence[Binding], run: Path) -> list[Area]:
    shared = {b.source for b in bindings if kind_of(b).is_shared or kind_of(b).is_cache}

    def area(mount: Mount) -> Area:
        variable, rest = mount.source.variable, mount.source.rest
        if variable == "run":
            holder = Holder.CODE if is_within(rest, "work") else Holder.OWN
            return Area(mount.target, holder, posixpath.join(run, rest).rstrip("/"))
        if variable:
            return Area(mount.target, Holder.IMAGE if variable == "store" else Holder.TEMPORARY)
        return Area(mount.target, Holder.SHARED if rest in shared else Holder.HOST, rest)

    return list(map(area, mounts))
