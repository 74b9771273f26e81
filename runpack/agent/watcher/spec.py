"""What the plan tells the agent about the container's files, so that it can judge what the watcher sees."""

from __future__ import annotations

import enum
from typing import Any, Mapping, NamedTuple, Sequence


class Holder(str, enum.Enum):
    """Whose files a mount shows."""

    IMAGE = "image"  # the base, or a layer
    CODE = "code"  # the run's own copy of a code root or a loose file
    OWN = "own"  # another folder of the run's
    TEMPORARY = "temporary"  # the job's, on one node
    HOST = "host"
    SHARED = "shared"  # the host's, and declared as a mount or cache that all runs write to

    @property
    def is_hosts(self) -> bool:
        return self in (Holder.HOST, Holder.SHARED)


class Area(NamedTuple):
    point: str  # in the container
    holder: Holder
    source: str = ""  # on the host; empty for the image and for temporary folders


class WatchSpec(NamedTuple):
    areas: list[Area]  # the outer ones first
    home: str  # $HOME in the container
    sees_host: bool  # false in an isolated run
    is_own: bool  # the user built this bundle
    submitted: float  # when, in seconds since 1970
    run_id: str
    rivals: list[str]  # runs whose files this one must not replace even after their end: its ancestors by --from
    awaited: Sequence[str] = ()  # runs and sweeps that it follows by --after, directly or not
    created: float = 0  # when it was first submitted, which a resume leaves as it is
    own_outputs: Sequence[str] = ()  # on the host; --path may have put one anywhere
    site_points: Sequence[str] = ()  # where the site's own mounts are
    # The host's programs that the image lacks, with slashes between them. None if the host's software is no yardstick.
    lacking: str | None = None
    # Under `exec`, what must stay as it is: the folders of the runs before it, and what those wrote on the host.
    kept_folders: Sequence[str] = ()
    kept_results: Mapping[str, float] = {}  # each with the end of its run; 0 for a log, or while that run goes on

    def area_of(self, path: str) -> Area:
        """The innermost mount that holds `path`."""
        inside = (area for area in reversed(self.areas) if f"{path}/".startswith(f"{area.point}/"))
        return next(inside, Area("/", Holder.IMAGE))

    def is_frozen_alone(self, path: str) -> bool:
        """Whether it is a frozen file outside the code roots, which is mounted over the host's."""
        return self.area_of(path)[:2] == (path, Holder.CODE)

    def on_host(self, path: str) -> str:
        """Where the host has what the container shows at the real path `path`."""
        area = self.area_of(path)
        return area.source.rstrip("/") + path[len(area.point) :] if area.source else path

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> WatchSpec:
        areas = [Area(point, Holder(holder), source) for point, holder, source in data["areas"]]
        return cls(**data)._replace(areas=areas)
