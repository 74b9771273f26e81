"""Turns the earlier state of the host's files into read-only mounts, and folders of the reproduction's own.

A folder that is as the original found it is mounted. Any other is rebuilt in the run folder, entry by entry.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from runpack.agent.layout import BORROWED
from runpack.base.errors import RunpackError
from runpack.bundle.archive import Member
from runpack.paths import aliases
from runpack.paths.classify import is_mountable
from runpack.paths.filetypes import is_named_like_credentials
from runpack.reproduction.earlier_state import UNREADABLE, Content, EarlierState, Folder, HostFile, Link
from runpack.reproduction.relocation import Relocation
from runpack.runs.files import Files, holder_of, upwards
from runpack.runs.record import Binding

FOLDER_NAME = "host"
_COPIED_BYTES = 64 << 10  # a larger file is mounted or borrowed
_MOST_COPIED_BYTES = 200_000_000
_FEW = 20
_MANY_MOUNTS = 100
_MOST_MOUNTS = 500
_NAME = "host"  # of its bindings
_LENT = f"{BORROWED}/runpack"


class Replica:
    """`roots` are the points at which the original's host folders were mounted, and `taken` those of other mounts."""

    def __init__(
        self, state: EarlierState, files: Files, relocation: Relocation, taken: Collection[str], run: Path
    ) -> None:
        self.mounted: set[str] = set()  # paths at which the host's own file or folder is seen
        self._state, self._files, self._relocation, self._taken, self._run = state, files, relocation, taken, run
        self._where, self._lent = relocation.where, run / f"{FOLDER_NAME}-lent"
        self._bindings: list[Binding] = []
        self._made: dict[Path, Content | Link | Folder] = {}
        self._folder_times: dict[Path, int] = {}
        self._borrowed: set[str] = set()
        self._copied_bytes = 0
        self._open: Collection[str] = ()
        self._children: dict[str, set[str]] = {}
        for path in (path for known in state.nodes for path in upwards(known)):
            self._children.setdefault(posixpath.dirname(path), set()).add(path)
        points = [*taken, *(p for p, place in relocation.places.items() if place != self._as_around(p))]
        unlike = [*state.unlike_host, *map(posixpath.dirname, points), *filter(None, [files.home])]
        self._rebuilt = {folder for path in unlike for folder in upwards(path)}

    @property
    def copied(self) -> list[str]:
        """The host's files of which the run gets a copy."""
        sources = (node.source for node in self._made.values() if isinstance(node, Content))
        return [str(source.file) for source in sources if source and not source.offset]

    def lay_out(self, roots: Iterable[str], open_folders: Collection[str]) -> None:
        """Of `open_folders` the run sees all, since programs that were not watched may need it."""
        self._open, tops = open_folders, set(roots)
        for path in (path for folder in open_folders for path in upwards(folder)):
            self._children.setdefault(posixpath.dirname(path), set()).add(path)
        # Of the mounts for two names of one folder in the code, the first wins.
        for root in sorted(tops, key=lambda top: (top not in self._children and top not in self._state.nodes, top)):
            # A program could put a link in the place of a stand-in that lay inside another.
            depth = sum(folder in tops for folder in upwards(root))
            place = Path(f"{self._run}/{FOLDER_NAME}{f'-{depth}' * (depth > 1)}{root}")
            if root not in self._state.hidden:
                self._visit(root, place, is_whole=False, is_open=False, is_root=True)
            if place in self._made:
                self._bindings.append(Binding(name=_NAME, kind="stand_in", source=str(place), mount_points=(root,)))

    def borrow(self, place: str) -> str:
        """The text of a link through which the run reads a path of the host's."""
        self._borrowed.add(real := os.path.realpath(place))
        return BORROWED + real

    def lend(self, path: str, content: Content) -> str:
        """The text of a link through which the run reads a file that the host does not have."""
        self._made[Path(f"{self._lent}{path}")] = content
        return _LENT + path

    def bindings(self) -> list[Binding]:
        lent = [_read_only(str(self._lent), _LENT)] * any(place.is_relative_to(self._lent) for place in self._made)
        return [*self._bindings, *lent, *(_read_only(place, BORROWED + place) for place in self._folded())]

    def fill(self) -> None:
        """Folders, then files, then links, so that nothing is ever written through a link."""
        for top in {place.relative_to(self._run).parts[0] for place in self._made}:
            (self._run / top).mkdir(0o700, exist_ok=True)  # the folders that it copies from may be closed
        for place, node in self._made.items():
            (place if isinstance(node, Folder) else place.parent).mkdir(parents=True, exist_ok=True)
        for place, node in self._made.items():
            if isinstance(node, Content) and not place.is_dir():
                write(node, place)
        for place, node in self._made.items():
            if isinstance(node, Link) and not os.path.lexists(place):
                place.symlink_to(node.text)
        for place, modified in self._folder_times.items():  # a program may pick the newest
            os.utime(place, ns=(modified, modified))

    def _as_around(self, point: str) -> str:
        return posixpath.join(self._where(posixpath.dirname(point)), posixpath.basename(point))

    def _visit(self, path: str, place: Path, is_whole: bool, is_open: bool, is_root: bool = False) -> None:
        is_unnoted_file = (is_root or path in self._open) and os.path.isfile(self._where(path))
        node = self._state.nodes.get(path) or (
            HostFile(is_read=False, is_named=path in self._open) if is_unnoted_file else Folder()
        )
        if isinstance(node, HostFile):
            self._file(path, place, node, is_root)
        elif isinstance(node, Folder):
            is_open = path in self._open or (is_open and not self._files.dot_file(path))
            self._folder(path, place, node, is_whole or node.is_whole, is_open)
        elif not (is_root and isinstance(node, Link)):  # a mount would follow it on the host
            self._made[place] = node

    def _folder(self, path: str, place: Path, node: Folder, is_whole: bool, is_open: bool) -> None:
        source, children = self._where(path), self._children.get(path, set())
        is_wanted = is_whole or is_open or self._is_worth_a_mount(path, node)
        may_be_mounted = path not in self._rebuilt and len(self.mounted) < _MANY_MOUNTS
        if is_wanted and may_be_mounted and os.path.isdir(source) and not self._relocation.danger(source):
            self._mount(source, path)
            return
        self._made[place] = node
        if os.path.isdir(source):
            self._folder_times[place] = os.stat(source).st_mtime_ns
        for child in sorted(children.difference(self._taken)):
            if child not in self._state.hidden or child in self._children:
                self._visit(child, place / posixpath.basename(child), is_whole, is_open)
        if (is_whole or is_open) and os.access(source, os.R_OK) and not self._relocation.danger(source):
            with os.scandir(source) as listing:
                others = [(f"{path}/{entry.name}", entry) for entry in listing]
            for child, entry in others:
                if not any(
                    child in paths for paths in (children, self._state.hidden, self._state.additions, self._taken)
                ):
                    self._unnoted(child, entry, place / entry.name, is_whole)

    def _unnoted(self, path: str, entry: os.DirEntry[str], place: Path, is_whole: bool) -> None:
        if entry.is_symlink():
            self._made[place] = Link(os.readlink(entry))
        elif entry.is_dir() and (is_whole or path in self._rebuilt):
            self._folder(path, place, Folder(), is_whole, is_open=True)
        elif entry.is_file() and is_whole:
            self._file(path, place, HostFile(), is_root=False)
        elif not self._files.dot_file(path):  # a library may want to make its own
            self._made[place] = Link(self.borrow(entry.path))
            if self._relocation.is_trusted:
                self._borrowed.add(os.path.realpath(os.path.dirname(entry.path)))

    def _is_worth_a_mount(self, path: str, node: Folder) -> bool:
        """A stranger's run gets little more than it named. So does a library, which may write where it once read."""
        nodes = [self._state.nodes.get(child) for child in self._children.get(path, ())]
        read = sum(isinstance(child, HostFile) and child.is_read for child in nodes)
        if self._files.is_cache(path) or not self._relocation.is_trusted:
            return read > _FEW or (node.is_listed and read > 0 and not self._files.is_cache(path))
        return bool(read or node.is_listed or len(nodes) > _FEW)

    def _file(self, path: str, place: Path, node: HostFile, is_root: bool) -> None:
        source = self._where(path)
        is_allowed = self._relocation.is_trusted or (node.is_named and not self._relocation.danger(source))
        if not (is_allowed and os.path.isfile(source) and os.access(source, os.R_OK)):
            self._made[place] = Content(mode=UNREADABLE)
            return
        status = os.stat(source)
        # A key is never copied. Only what was read has been searched for one.
        may_be_key = node.is_private or (
            not node.is_read and (self._files.is_setting(path) or is_named_like_credentials(path))
        )
        is_copied = not may_be_key and status.st_size <= _COPIED_BYTES
        if is_copied and self._copied_bytes < _MOST_COPIED_BYTES:
            self._copied_bytes += max(status.st_size, 4096)
            whole = Member(Path(source), 0, status.st_size)
            self._made[place] = Content(status.st_size, status.st_mtime_ns, whole, mode=status.st_mode | 0o600)
        elif is_root or (len(self.mounted) < _FEW and not self._files.is_cache(path)):
            self._mount(source, path)
        else:
            self._made[place] = Link(self.borrow(source))

    def _mount(self, source: str, path: str) -> None:
        self.mounted.add(path)
        self._bindings.append(_read_only(os.path.realpath(source), path))

    def _folded(self) -> list[str]:
        """What to mount for the borrowed paths: they themselves, or if they are many, their folders."""
        places = self._borrowed
        while len(places := {p for p in places if not holder_of(posixpath.dirname(p), places)}) > _FEW:
            counts = Counter(map(posixpath.dirname, places))
            wider = [folder for folder, count in counts.items() if self._may_borrow(folder, count)]
            if not wider:
                break
            places |= set(wider)
        if len(places) > _MOST_MOUNTS:
            raise RunpackError(
                f"what the original read lies in {len(places):,} places, too many to mount",
                "Gather the files in one folder, and name that with --path.",
            )
        return sorted(places)

    def _may_borrow(self, folder: str, count: int) -> bool:
        if not (self._relocation.is_trusted or count > 2) or not is_mountable(Path(folder)):
            return False
        return not (aliases.mount_points_below(folder) or self._relocation.danger(folder))


def write(content: Content, place: Path) -> None:
    mode = stat.S_IMODE(content.mode) & 0o755
    with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.writelines(content.source.chunks() if content.source else [content.text])
        with contextlib.suppress(OSError, OverflowError):  # the size and the time may be a stranger's
            file.truncate(content.size)
    if content.modified is not None:
        with contextlib.suppress(OSError, OverflowError):
            os.utime(place, ns=(content.modified, content.modified))


def with_submounts(bindings: Iterable[Binding], others: Collection[str]) -> list[Binding]:
    """Add the file systems that are mounted inside a read-only folder, since that mount leaves them writable."""
    found = list(bindings)
    points: Mapping[str, Binding | None] = dict.fromkeys(others) | {p: b for b in found for p in b.mount_points}
    for point, binding in points.items():
        for inner in aliases.mount_points_below(binding.source) if binding and binding.read_only else ():
            assert binding
            target = point + inner[len(binding.source.rstrip("/")) :]
            if holder_of(target, points) == point and os.access(inner, os.R_OK):
                found.append(_read_only(inner, target))
    return found


def _read_only(source: str, point: str) -> Binding:
    return Binding(name=_NAME, kind="origin", source=source, mount_points=(point,), read_only=True)
