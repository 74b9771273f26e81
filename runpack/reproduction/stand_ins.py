"""Private folders that stand in for shared ones, so that a reproduction changes nobody's files.

A stand-in holds what was there before the original ran, and none of its results. Small files are copies, and large
ones are borrowed: links into a read-only mount, which become copies when the program writes to them.
"""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runpack.agent.layout import BORROWED
from runpack.base.files import is_within
from runpack.base.walk import Found, Tree
from runpack.bundle.archive import Member
from runpack.bundle.blob import Blob
from runpack.bundle.fingerprint import Item, is_complete
from runpack.paths.fingerprint import Effort, digest_of
from runpack.paths.inputs import tree_of
from runpack.paths.links import link_targets
from runpack.paths.resolve import Layout
from runpack.runs.record import Binding, Input
from runpack.runs.results.span import Span

FOLDER_NAME = "stand-ins"
_COPIED_BYTES = 64 << 10
_MOUNTED_ENTRIES = 5_000  # a folder with more, in which the original wrote nothing, is mounted read-only as it is


@dataclass(frozen=True)
class StandIn:
    """A private folder or file that a reproduction sees in place of a shared one."""

    binding: Binding  # its source is the private folder
    origin: Tree  # where what it starts with lies on this host
    content: Sequence[Found] = ()
    copied: Mapping[str, int] = field(default_factory=dict)  # files that the program will write again, and their sizes
    forgotten: Sequence[str] = ()  # files whose earlier content is gone
    hidden: Collection[str] = ()  # what `origin` leaves out only because the original wrote it
    mounted: Sequence[str] = ()  # folders

    @property
    def mounts(self) -> Iterator[Binding]:
        """Read-only bindings for what its links lead to, and for its large folders."""
        top = os.path.realpath(self.origin.top)
        if self.mounted or any(not found.is_folder for found in self.content):
            yield self._read_only("origin", top, BORROWED + top)
            for target in link_targets(top, self.origin.prefix, is_data=False):
                yield self._read_only("link", os.path.realpath(target), target)
        below = tree_of(self.binding).top[len(self.binding.source) :]
        for path in self.mounted:
            points = (f"{point}{below}/{path}" for point in self.binding.mount_points)
            yield self._read_only("origin", os.path.realpath(f"{top}/{path}"), *points)

    def place_of(self, found: Found) -> Path:
        return Path(tree_of(self.binding).top, found.path)

    def link_for(self, found: Found) -> str | None:
        """Where the link that stands for a large file leads. None for a file that is copied."""
        if not found.path or found.path in self.copied or found.status.st_size <= _COPIED_BYTES:
            return None
        real, top = os.path.realpath(found.location), os.path.realpath(self.origin.top)
        return BORROWED + real if is_within(real, top) else real

    def _read_only(self, kind: str, source: str, *points: str) -> Binding:
        return Binding(name=self.binding.name, kind=kind, source=source, mount_points=points, read_only=True)


def by_listing(
    binding: Binding, origin: Tree, before: Mapping[str, Item], replaced: Collection[str], is_overwritten: bool
) -> StandIn:
    """A stand-in with the files of the listing `before`. If `is_overwritten`, the original replaced some in place."""
    present = {found.path: found for found in replace(origin, only=before).walk(follow_links=True)}
    # A link such as `latest` now leads to the original's own results.
    repointed = {path for path in replaced if is_overwritten and path in present and present[path].is_folder}
    present = {path: found for path, found in present.items() if not any(is_within(path, top) for top in repointed)}
    copied = {path: present[path].status.st_size for path in replaced if path in present}
    forgotten, altered = [], set()
    for path in (path for path in replaced if path in before and is_overwritten):
        item, found = before[path], present.get(path)
        if found and _starts_with(found, item):  # rewritten alike, or appended to
            copied[path] = item.size
        else:
            forgotten.append(path)
            present.pop(path, None)
        if path not in present or present[path].status.st_size != item.size:
            altered.add(path)
    left_out = {*origin.left_out, *altered}
    return StandIn(
        binding, replace(origin, only=before, left_out=left_out), [*present.values()], copied, forgotten, altered
    )


def by_times(binding: Binding, origin: Tree, span: Span, hides_results: bool) -> StandIn:
    """A stand-in with all that `origin` holds now. If it `hides_results`, less the files written during `span`."""
    sizes, touched = Counter[str](), set[str]()
    for found in origin.walk(follow_links=True):
        is_touched, folder = found.status.st_mtime > span.start, found.path
        while folder:
            sizes[folder] += folder != found.path
            touched.update([folder] * is_touched)
            folder = posixpath.dirname(folder)
        del sizes[found.path if not found.is_folder else ""]
    large = [folder for folder, size in sizes.items() if size > _MOUNTED_ENTRIES and folder not in touched]
    mounted = [folder for folder in large if posixpath.dirname(folder) not in large]
    rest = replace(origin, left_out={*origin.left_out, *mounted}).walk(follow_links=True)
    content = [found for found in rest if found.is_folder or not (hides_results and span.holds(found.status))]
    return StandIn(binding, origin, _without_emptied(content, span) if hides_results else content, mounted=mounted)


@dataclass(frozen=True)
class PrivateLayout(Layout):
    """A reproduction's paths, with its stand-ins."""

    stand_ins: Sequence[StandIn]
    inputs: Mapping[str, Input]  # what the stand-ins start with

    def make_folders(self) -> None:
        """Fill the stand-ins: folders, then files, then links, so that nothing is ever written through a link."""
        for stand_in in self.stand_ins:
            top = Path(tree_of(stand_in.binding).top)
            is_file = os.path.isfile(stand_in.origin.top)
            (top.parent if is_file else top).mkdir(parents=True, exist_ok=True)
            if is_file and not stand_in.content:  # a mount needs something to show
                top.touch()
                os.utime(top, (0, 0))
        super().make_folders()
        content = [(stand_in, found) for stand_in in self.stand_ins for found in stand_in.content]
        for stand_in, found in content:
            place = stand_in.place_of(found)
            (place if found.is_folder else place.parent).mkdir(parents=True, exist_ok=True)
        for stand_in, found in sorted(content, key=lambda pair: bool(pair[0].link_for(pair[1]))):
            place = stand_in.place_of(found)
            if os.path.lexists(place) or not os.path.isfile(found.location) or not os.access(found.location, os.R_OK):
                continue
            if link := stand_in.link_for(found):
                place.symlink_to(link)
            else:
                _copy(found, place, stand_in.copied.get(found.path, found.status.st_size))
            os.utime(place, ns=(place.lstat().st_atime_ns, found.status.st_mtime_ns), follow_symlinks=False)


def _starts_with(found: Found, item: Item) -> bool:
    if not is_complete(item.digest):
        return digest_of(found, Effort(full_bytes=0)) == item.digest
    earlier = Blob.model_construct(sha256=item.digest, size=item.size)
    return found.status.st_size >= item.size and Member(Path(found.location), 0, item.size).matches(earlier)


def _without_emptied(content: Sequence[Found], span: Span) -> list[Found]:
    """`content` less the emptied folders that the original made, which a program might take for checkpoints."""
    holders = {str(folder) for found in content if not found.is_folder for folder in Path(found.path).parents}
    return [found for found in content if not found.is_folder or found.path in holders or not span.holds(found.status)]


def _copy(found: Found, place: Path, size: int) -> None:
    with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, found.status.st_mode & 0o755 | 0o600), "wb") as copy:
        copy.writelines(Member(Path(found.location), 0, size).chunks())
