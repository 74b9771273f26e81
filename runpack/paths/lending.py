"""What a live checkout holds beside its frozen files, such as checkpoints and new data, and how a run gets it.

An output folder is lent: the run's copy of the code gets a link to each of its files, through a read-only mount, and
the agent turns a link into a file when the program writes to it. So a run reads earlier results and never changes them.
"""

from __future__ import annotations

import os
import tarfile
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runpack.agent.layout import BORROWED
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.git import IgnoreRules, enclosing_repository, git_at, git_is_installed
from runpack.bundle.code import CodeRoot
from runpack.bundle.path_kinds import kind_of
from runpack.paths import filetypes
from runpack.runs.folder import RunFolder
from runpack.runs.record import Binding

_LINKS_FOR_A_FOLDER = 500  # beyond these, its subfolders are lent whole
_MOST_MOUNTS = 100


class Lent(NamedTuple):
    """An entry of work/ that stands for one of the live checkout."""

    path: str  # below work/
    link: str | None  # None for a folder
    modified: float


class Extras(NamedTuple):
    """What the bundle lacks of one checkout."""

    in_place: Sequence[Path]  # data and private files, which a new build would mount
    lent: Sequence[Lent]


def extras(root: CodeRoot, frozen: Collection[str], folders: Collection[str], mounted: Collection[str]) -> Extras:
    """`frozen` are the root's members, `folders` those of them that are folders, and `mounted` all mount points."""
    top = root.mount_points[0]
    found = [
        entry
        for folder in ("", *folders)
        if os.path.realpath(place := f"{top}/{folder}".rstrip("/")) == place and place not in set(mounted) - {top}
        for entry in _entries(place)
        if entry.path[len(top) + 1 :] not in frozen and entry.path not in mounted and _may_be_data(entry)
    ]
    outputs = [entry for entry in found if any(map(filetypes.is_output_folder, entry.path[len(top) :].split("/")))]
    others = [entry for entry in found if entry not in outputs]
    ignored = _ignored(top, others)
    data = [entry for entry in others if entry.path in ignored or _is_large(entry)]
    in_place = [entry for entry in data if not entry.is_symlink()][:_MOST_MOUNTS]
    borrowed = [*outputs, *(entry for entry in data if entry not in in_place)]
    lent = [item for entry in borrowed for item in _lend(entry, mounted)]
    return Extras(list(map(Path, in_place)), [item._replace(path=root.name + item.path[len(top) :]) for item in lent])


def is_lent(binding: Binding, root: CodeRoot) -> bool:
    """Whether it is a file in one of the root's output folders, such as a checkpoint that the command names."""
    top = root.mount_points[0]
    is_in_place = kind_of(binding).is_discovered and binding.source == binding.mount_points[0]
    if not (is_in_place and is_within(binding.source, top) and os.path.isfile(binding.source)) or binding.private:
        return False
    return any(map(filetypes.is_output_folder, binding.source[len(top) :].split("/")[:-1]))


def write(lent: Sequence[Lent], file: Path) -> None:
    """Save them as the tar from which a job unpacks them."""
    with tarfile.open(file, "w", format=tarfile.GNU_FORMAT) as tar:
        for item in lent:
            header = tarfile.TarInfo(item.path)
            header.type, header.linkname = (tarfile.SYMTYPE, item.link) if item.link else (tarfile.DIRTYPE, "")
            header.mode, header.mtime = 0o755, int(item.modified)
            tar.addfile(header)


def saved(folder: RunFolder) -> list[Lent]:
    """What that run was lent."""
    if not folder.lent.is_file():
        return []
    with tarfile.open(folder.lent) as tar:
        return [Lent(header.name, header.linkname or None, header.mtime) for header in tar]


def _lend(start: os.DirEntry[str], mounted: Collection[str]) -> Iterator[Lent]:
    """Each with its path on the host. A tool's hidden folder is one link, as it is large and seldom read."""
    waiting, left = deque([start]), 0 if start.name.startswith(".") else _LINKS_FOR_A_FOLDER
    while waiting:
        entry = waiting.popleft()
        try:
            modified = entry.stat(follow_symlinks=False).st_mtime
            link: str | None = os.readlink(entry) if entry.is_symlink() else BORROWED + entry.path
        except FileNotFoundError:
            continue
        if entry.is_dir(follow_symlinks=False):
            inner = [found for found in _entries(entry.path) if found.path not in mounted]
            if len(inner) <= left or any(point.startswith(f"{entry.path}/") for point in mounted):
                link, left = None, max(left - len(inner), 0)
                waiting += inner
        yield Lent(entry.path, link, modified)


def _may_be_data(entry: os.DirEntry[str]) -> bool:
    """Code never is, nor a log, nor what runpack itself has left there."""
    name, path = entry.name, entry.path
    if filetypes.is_never_code(name) or filetypes.is_source(name) or filetypes.is_output_file(name, ignored=True):
        return False
    if entry.is_dir():
        return not any(test(path) for test in (filetypes.is_environment, filetypes.is_run_folder, _is_own_or_code))
    return entry.is_file() and not filetypes.is_bundle(path, entry.stat().st_size)


def _is_own_or_code(folder: str) -> bool:
    return filetypes.is_python_project(folder) or any(os.path.isdir(f"{folder}/{own}") for own in ("store", "blobs"))


def _is_large(entry: os.DirEntry[str]) -> bool:
    return entry.is_file() and entry.stat().st_size > filetypes.LARGE_FILE_BYTES


def _ignored(top: str, entries: Sequence[os.DirEntry[str]]) -> set[str]:
    """A file that git does not ignore is an edit since the build, which must not reach the run."""
    if not (entries and git_is_installed() and enclosing_repository(Path(top))):
        return set()
    try:
        with IgnoreRules.of(git_at(Path(top))) as rules:
            return {f"{top}/{path}" for path in rules.ignored_among([entry.path[len(top) + 1 :] for entry in entries])}
    except RunpackError:  # what has become of the checkout must not stop its bundle
        return set()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return sorted(listing, key=lambda entry: entry.name)
    except OSError:
        return []
