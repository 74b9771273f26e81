"""Everything that is mounted in the container, in an order that hides nothing."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runpack.agent import layout
from runpack.base.files import is_within
from runpack.base.shell import ScriptPath
from runpack.bundle.manifest import Manifest
from runpack.paths.classify import PRIVATE_FOLDERS
from runpack.paths.host_data import HostData
from runpack.recipe.site import Bind
from runpack.runs.record import Binding

FILES_FOLDER = ".files"  # below work/, for frozen files that lie outside every code root


@dataclass(frozen=True)
class Mount:
    source: ScriptPath
    target: str
    read_only: bool = False
    is_layer: bool = False
    # A folder of the host that a node may lack. Each node makes `source` a link to it, or else an empty folder.
    host_folder: str | None = None

    @property
    def host_path(self) -> str | None:
        """Its source, unless that is one of runpack's own folders."""
        return self.host_folder or (None if self.source.variable else self.source.rest)


def plan_mounts(
    manifest: Manifest,
    bound: Sequence[Mount],
    site_binds: Sequence[Bind],
    agent: ScriptPath,
    host: HostData | None = None,
) -> list[Mount]:
    """All of a container's mounts, the outer ones first. Of two for one target, the one listed first here wins."""
    wanted = [
        *_own(agent),
        *frozen_mounts(manifest),
        *bound,
        *(Mount(ScriptPath.of(bind.source), posixpath.normpath(bind.target), bind.read_only) for bind in site_binds),
        # The host's own would show live files wherever a checkout or a venv lies below them.
        Mount(ScriptPath("tmp", "tmp"), "/tmp"),
        Mount(ScriptPath("tmp", "var-tmp"), "/var/tmp"),
    ]
    mounts = arrange(manifest, wanted)
    return _over_host(mounts, host, manifest) if host else mounts


def _over_host(mounts: Sequence[Mount], host: HostData, manifest: Manifest) -> list[Mount]:
    """The host's folders, with those of `mounts` on top that show something else than the host does."""
    by_place: dict[str, Mount] = {}
    for mount in mounts:
        places = host.places_of(mount.target)
        hides = (other for other in by_place if other not in PRIVATE_FOLDERS and is_within(places[0], other))
        is_as_on_host = not mount.read_only and mount.host_path == places[0] and host.shows(places[0])
        for place in places if any(hides) or not is_as_on_host else ():
            by_place.setdefault(place, replace(mount, target=place))
    moved = [mount.target for mount in by_place.values() if mount.target not in PRIVATE_FOLDERS]
    folders = [(folder, folder) for folder in host.folders if not any(is_within(folder, place) for place in moved)]
    folders += [(folder, "") for folder in host.rebuilt]
    folders += [(layout.BORROWED + root.mount_points[0], root.mount_points[0]) for root in manifest.code]
    for index, (target, folder) in enumerate(folders):
        is_borrowed = is_within(target, layout.BORROWED)
        by_place.setdefault(target, Mount(ScriptPath("tmp", f"host/{index}"), target, is_borrowed, host_folder=folder))
    return sorted(by_place.values(), key=lambda mount: mount.target.count("/"))


def bound_mounts(bindings: Sequence[Binding], run: Path) -> Iterator[Mount]:
    """The mounts for the host paths of the run whose folder is `run`."""
    for binding in bindings:
        for target in binding.mount_points:
            yield Mount(ScriptPath.of(binding.source, run=run), target, binding.read_only)


def frozen_mounts(manifest: Manifest) -> Iterator[Mount]:
    """The mounts for a bundle's own layers, code and files."""
    for layer in manifest.image.layers:
        for target in layer.mount_points:
            yield Mount(ScriptPath("store", layer.blob.member), target, read_only=True, is_layer=True)
    for root in manifest.code:
        for target in root.mount_points:
            yield Mount(ScriptPath("run", f"work/{root.name}"), target)
    for index, file in enumerate(manifest.files):
        for target in file.mount_points:
            yield Mount(ScriptPath("run", f"work/{FILES_FOLDER}/{index}"), target)


def arrange(manifest: Manifest, wanted: Sequence[Mount]) -> list[Mount]:
    """Sort mounts from the outside in, and repeat one inside a frozen folder under each of that folder's names."""
    name_groups = [root.mount_points for root in manifest.code] + [
        layer.mount_points for layer in manifest.image.layers
    ]
    by_target: dict[str, Mount] = {}
    for mount in wanted:
        for target in _all_names(mount.target, name_groups):
            by_target.setdefault(target, replace(mount, target=target))
    return sorted(by_target.values(), key=lambda mount: mount.target.count("/"))


def nested_points(mounts: Sequence[Mount]) -> Iterator[tuple[Mount, str, Mount]]:
    """Each mount point that lies inside a bind: that bind, the path below it, and the mount.

    A runtime makes only some of these, and tasks that start together race to make them. Apptainer looks through a
    layer, and makes the point of a mount inside it in the bind below.
    """
    for index, mount in enumerate(mounts):
        around = [outer for outer in mounts[:index] if not outer.is_layer and is_within(mount.target, outer.target)]
        for outer in around:
            below = posixpath.relpath(mount.target, outer.target)
            is_itself = mount.source == replace(outer.source, rest=posixpath.join(outer.source.rest, below))
            is_private = outer.source.variable == "tmp" and not outer.host_folder
            if not is_itself and (outer is around[-1] or is_private):
                yield outer, below, mount


def points_below(names: Iterable[str], manifest: Manifest, bindings: Iterable[Binding]) -> set[str]:
    """A run's mount points below `names`, relative to them. The runtime makes an empty file or folder for each."""
    points = [*manifest.frozen_points, *(point for binding in bindings for point in binding.mount_points)]
    return {point[len(name) + 1 :] for name in names for point in points if point != name and is_within(point, name)}


def _own(agent: ScriptPath) -> Iterator[Mount]:
    # Never the run folder itself: the host runs job.sh and trusts run.json.
    yield Mount(agent, layout.AGENT, read_only=True)
    yield Mount(ScriptPath("attempt"), layout.ATTEMPT, read_only=True)
    yield Mount(ScriptPath("attempt", "reports"), layout.REPORTS)
    yield Mount(ScriptPath("run", "config"), layout.CONFIG, read_only=True)
    yield Mount(ScriptPath("run", "work"), layout.WORK, read_only=True)
    yield Mount(ScriptPath("run", "logs/ranks"), layout.LOGS)
    yield Mount(ScriptPath("run", "home"), layout.HOME)
    yield Mount(ScriptPath("run", ".runpack/unfrozen"), layout.UNFROZEN)
    yield Mount(ScriptPath("register", "open"), layout.CLAIMS)
    yield Mount(ScriptPath("register", "ended"), layout.ENDED, read_only=True)
    yield Mount(ScriptPath("tmp", "nodes"), layout.TMP)
    yield Mount(ScriptPath("tmp", "network"), layout.NETWORK, read_only=True)


def _all_names(target: str, name_groups: Sequence[Sequence[str]]) -> Iterator[str]:
    yield target
    for names in name_groups:
        if holder := next((name for name in names if is_within(target, name) and target != name), None):
            yield from (posixpath.join(name, posixpath.relpath(target, holder)) for name in names)
