"""The container's whole file system, put together from host files before it is cut into layers."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.hostpath import holds_home
from runpack.freeze.image.entries import Folder, HostFile, ImageEntries, ImageEntry, Link
from runpack.freeze.image.host.distribution import GPU_DRIVER
from runpack.freeze.image.stat_cache import StatCache


class ImageTree:
    """Entries by absolute path. A file has the path that it has on the host."""

    def __init__(self, stats: StatCache) -> None:
        self.stats = stats
        self.entries: ImageEntries = {"/": Folder()}
        self.mounts: dict[str, tuple[str, ...]] = {}  # the real path of each layer -> all of its names
        self._real_names: dict[str, str] = {}
        self._places = {"/": "/"}  # where each path that was added led

    def put(self, path: str, entry: ImageEntry) -> None:
        if (parent := os.path.dirname(path)) not in self.entries:
            self.put(parent, Folder())
        self.entries[path] = entry

    def mount(self, names: Sequence[str]) -> None:
        """Make a folder into a layer. Its real path comes first."""
        self.mounts[names[0]] = tuple(names)
        for name in names:
            self._real_names[name] = names[0]
            self.put(name, Folder())

    def add(self, path: str) -> str | None:
        """Take one file or empty folder, with every symlink on the way to it. Returns where it is."""
        return self._add(path) if self.stats.resolve(path) else None

    def add_folder(
        self, path: str, leave_out: Callable[[str], bool] = lambda _path: False, frozen: Sequence[str] = ()
    ) -> None:
        """Take a folder with all that it holds, except for bytecode caches.

        A symlink that leads out of it is replaced by its target, unless that lies in one of `frozen`.
        """
        if self.stats.is_folder(path) and (top := self.add(path)):
            _FolderCopy(self, top, leave_out, frozen).copy(os.path.realpath(path), top, ())

    def _add(self, path: str) -> str:
        if path not in self._places:
            self._places[path] = self._add_last_step(*os.path.split("/" + path.lstrip("/")))
        return self._places[path]

    def _add_last_step(self, folder: str, name: str) -> str:
        here = os.path.normpath(os.path.join(self._add(folder), name))
        if isinstance(self.entries.get(here), Folder):  # perhaps a symlink on the host, above a mount point
            return self._real_names.get(here, here)
        real_parent = self.stats.resolve(os.path.dirname(here)) or "/"
        source = os.path.join(real_parent, os.path.basename(here))
        stamp = self.stats.stamp(source)
        if here in self.entries and not isinstance(self.entries[here], Link):
            return here
        if stamp and stat.S_ISLNK(stamp.mode):
            text = os.readlink(source)
            target = os.path.join(real_parent, text)
            self.entries.setdefault(here, Link(text if source == here else target))
            return self._add(target)
        self.put(here, HostFile(source, stamp) if stamp and stat.S_ISREG(stamp.mode) else Folder())
        return here


class _FolderCopy:
    def __init__(self, tree: ImageTree, top: str, leave_out: Callable[[str], bool], frozen: Sequence[str]) -> None:
        self._entries = tree.entries
        self._stats = tree.stats
        self._top = top
        self._leave_out = leave_out
        self._frozen = frozen

    def copy(self, source: str, destination: str, followed: tuple[str, ...]) -> None:
        """`followed` has the folders whose symlinks led here."""
        for name in self._stats.names(source):
            path = f"{destination}/{name}"
            if name != "__pycache__" and not self._leave_out(path):
                self._copy_one(f"{source}/{name}", path, followed)

    def _copy_one(self, source: str, path: str, followed: tuple[str, ...]) -> None:
        stamp = self._stats.stamp(source)
        if not stamp:
            return
        if stat.S_ISREG(stamp.mode):
            self._entries[path] = HostFile(source, stamp)
        elif stat.S_ISDIR(stamp.mode):
            self._entries[path] = Folder()
            self.copy(source, path, followed)
        elif stat.S_ISLNK(stamp.mode):
            self._copy_link(source, path, (*followed, os.path.dirname(source)))

    def _copy_link(self, source: str, path: str, followed: tuple[str, ...]) -> None:
        text = os.readlink(source)
        real = self._stats.resolve(source)
        near = os.path.normpath(os.path.join(os.path.dirname(path), text))
        if not real or (self._is_copied(near) and self._stats.resolve(near) == real):
            self._entries[path] = Link(text)
        elif self._is_copied(real) or any(is_within(real, folder) for folder in self._frozen):
            self._entries[path] = Link(real)
        elif GPU_DRIVER.fullmatch(os.path.basename(real)):
            self._entries[path] = Link(text)
        elif holds_home(Path(real)) or any(is_within(held, real) for held in followed):
            self._entries[path] = Link(real)  # to follow it would never end, or would take the home folder
        else:
            self._copy_one(real, path, followed)

    def _is_copied(self, path: str) -> bool:
        if not is_within(path, self._top):
            return False
        return path == self._top or (not self._leave_out(path) and self._is_copied(os.path.dirname(path)))
