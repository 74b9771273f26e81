"""Turns needs into host paths: the one place that decides a path's kind, its name and what is mounted for it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runpack.agent import layout
from runpack.base.files import is_within, numbered
from runpack.base.hostpath import holds_home
from runpack.base.regex import Regex
from runpack.base.walk import continues_prefix
from runpack.bundle.path_kinds import KINDS, ManifestKind, kind_of
from runpack.bundle.paths import HostPath
from runpack.paths import filetypes
from runpack.paths.need import Access, Need

# These belong to the image or to the kernel. Folders of data further down, as in /usr/share/x, do not.
_SYSTEM = Regex(
    rf"/|/(usr(/local)?(/share)?|var|opt|run)|/(proc|sys|dev|etc|{layout.ROOT[1:]}|\.singularity\.d)(/.*)?"
    r"|(/usr(/local)?)?/(s?bin|lib(32|64|x32|exec)?|include)(/.*)?",
    re.S,
)
PRIVATE_FOLDERS = ("/tmp", "/var/tmp")  # each job has its own
_MAX_MOUNTS = 50
_KIND_BY_ACCESS: dict[Access, ManifestKind] = {
    Access.READ: "input",
    Access.WRITE_OWN: "output",
    Access.WRITE_SHARED: "mount",
}


@dataclass(kw_only=True)
class Classifier:
    """Collects the host paths of one build or one run, each under a name of its own."""

    # A bundle's paths must hold on other hosts too, where an absent path may exist and a link may lead elsewhere.
    is_portable: bool
    frozen: Sequence[str] = ()  # where the bundle's own content is mounted
    links: Collection[Path] = ()  # frozen symlinks, which already lead where they should
    taken_names: Collection[str] = ()
    covered: list[str] = field(default_factory=list)  # what mounts show whole; it grows with `paths`
    paths: list[HostPath] = field(default_factory=list)

    def add(self, need: Need, links: Collection[Path] = ()) -> None:
        """Give `need` a mount of its own, unless it has one. `links` are more frozen symlinks on the way to it."""
        if any(known.path == str(need.path) for known in self.paths):
            return
        name = need.name or _free_name(need.path, [*self.taken_names, *(known.name for known in self.paths)])
        found = _describe(need, name, [*self.links, *links])
        if self.is_portable or not kind_of(found).is_optional:
            self.paths.append(found)
        if kind_of(found).is_whole:
            self.covered += [found.path] if self.is_portable else found.mount_points

    def add_uncovered(self, needs: Sequence[Need], keep: Callable[[Path], bool] = lambda _: True) -> None:
        """Add the needs that no mount shows yet, a crowd of files as their folder. `keep` can veto each mount.

        The outermost come first, so that moving a folder moves all that is named in it.
        """
        for path in _outermost_first([need.path for need in needs]):
            # The bundle's content hides a mount around it.
            if keep(path) and (self.is_frozen(path) or not self.covers(path)):
                self.add(_standing_for(path, needs))

    def covers(self, path: Path, inside: Sequence[str] = ("/",)) -> bool:
        """Whether a mount that lies in one of the folders `inside` shows `path` already."""
        around = (point for point in self.covered if is_within(path, point))
        return any(is_within(point, folder) for point in around for folder in inside)

    def is_frozen(self, path: Path) -> bool:
        return any(is_within(path, point) for point in self.frozen)


def is_system(path: str | Path) -> bool:
    """Whether `path` belongs to the image or the kernel, so that nothing can be mounted there."""
    return bool(_SYSTEM.fullmatch(str(path)))


def is_of_kernel(path: str) -> bool:
    return any(is_within(path, folder) for folder in ("/dev", "/proc", "/sys"))


def is_mountable(path: Path) -> bool:
    """Whether a run that mentions `path` can mean the host's."""
    return not is_system(path) and str(path) not in PRIVATE_FOLDERS


def outermost(paths: Iterable[str]) -> list[str]:
    """Those that lie in none of the others, in the order of a listing."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):  # so that a folder's content follows it
        if not (kept and is_within(path, kept[-1])):
            kept.append(path)
    return kept


def files_of_prefix(prefix: Path) -> list[Path]:
    """The files whose names continue `prefix`, as corpus.bin continues `corpus`."""
    try:
        entries = list(os.scandir(prefix.parent))
    except OSError:
        return []
    return sorted(Path(entry.path) for entry in entries if continues_prefix(entry, prefix.name))


def existing_files(path: Path) -> list[Path]:
    """`path` itself, or the files of the data set whose prefix it is. Without an index, they may be old logs."""
    if os.path.exists(path):
        return [path]
    files = files_of_prefix(path)
    return files if any(file.suffix in (".idx", ".index") for file in files) else []


def _describe(need: Need, name: str, links: Collection[Path]) -> HostPath:
    """How a container reaches the path of `need`."""
    path, declared = need.path, _KIND_BY_ACCESS.get(need.access)
    kind, reached = (declared, path) if declared else _undeclared(path)
    real = os.path.realpath(reached)
    names = [real] if any(is_within(reached, link) for link in links) else [real, str(reached)]
    return HostPath(
        name=name,
        kind=kind,
        path=str(path),
        source=real,
        mount_points=tuple(dict.fromkeys(names)),
        required=need.named_by.is_explicit and not KINDS[kind].is_optional,
        private=need.is_private or (not declared and os.path.isfile(path) and filetypes.is_private(path)),
    )


def _standing_for(path: Path, needs: Sequence[Need]) -> Need:
    """The need for `path` that stands for all needs at or below it. It is explicit if one of them is."""
    inner = [need for need in needs if is_within(need.path, path)]
    named_by = max((need.named_by for need in inner), key=lambda requester: requester.is_explicit)
    return next((replace(need, named_by=named_by) for need in inner if need.path == path), Need(path, named_by))


def _outermost_first(named: Collection[Path]) -> list[Path]:
    """Sort paths by depth. A long list of files becomes their folders, as each mount slows a container's start."""
    found = set(named)
    while len(found) > _MAX_MOUNTS:
        siblings = Counter(path.parent for path in found)
        crowded = {up for up, n in siblings.items() if n > 1 and is_mountable(up) and not holds_home(up)}
        if not crowded:
            break
        found = {path.parent if path.parent in crowded else path for path in found}
    order = {path: index for index, path in enumerate(named)}
    return sorted(found, key=lambda path: (len(path.parts), order.get(path, 0), path))


def _free_name(path: Path, taken: Collection[str]) -> str:
    stem = re.sub(r"\W+", "_", path.name.split(".")[0] or path.name, flags=re.ASCII).strip("_") or "path"
    return next(name for name in numbered(stem, "_") if name not in taken and name != "output")


def _undeclared(path: Path) -> tuple[ManifestKind, Path]:
    """The kind of a path whose access is unknown, and what to mount for it."""
    if os.path.exists(path):
        return "existing", path
    parent = next(folder for folder in path.parents if os.path.isdir(folder))
    if not is_system(parent) and files_of_prefix(path):
        return "prefix", parent
    # Where the program could not create it, it is someone else's path, such as a stale default in a config.
    is_usable = not is_system(parent) and str(parent) != "/home" and os.access(parent, os.W_OK)
    return ("missing", parent) if is_usable else ("absent", path)
