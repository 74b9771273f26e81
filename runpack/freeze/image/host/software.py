"""Adds what lies outside the environment and the distribution, such as modules and ~/bin. Each prefix is a layer."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from runpack.base.files import is_within
from runpack.base.hostpath import unfollowed
from runpack.freeze.code.privacy import OWNER_ONLY
from runpack.freeze.image.entries import Folder, Generated, HostFile, Link
from runpack.freeze.image.host import distribution, privacy, programs, walk
from runpack.freeze.image.host.facts import WholeSystem
from runpack.freeze.image.host.prefixes import Prefixes
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.stat_cache import Stamp
from runpack.paths import filetypes
from runpack.paths.aliases import names_of


class Software:
    def __init__(self, tree: ImageTree, prefixes: Prefixes, frozen: Sequence[str], system: WholeSystem | None) -> None:
        """`frozen` are the real paths of the environment and the code. `system` is None over a minimal base."""
        self.taken: dict[str, str] = {}  # each layer's real path -> why it was needed, if it is large
        self.left: set[str] = set(system.large_trees if system else ())
        self.loose: set[str] = set()  # files whose folders cannot be layers
        self.private: dict[str, str] = {}  # path -> why it is left out
        self._tree = tree
        self._stats = tree.stats
        self._prefixes = prefixes
        self._frozen = frozen
        self._system = system
        self._hollow = set(self.left)  # empty folders in the base or in a layer
        self._followed: set[tuple[str, str]] = set()

    def holds(self, real: str) -> bool:
        """Whether the bundle has it. The innermost folder decides, as a base Python may lie in the code."""
        tops = [top for top in (*self._frozen, *self._tree.mounts, *self._hollow) if is_within(real, top)]
        if not tops:
            return bool(self._system) and distribution.is_public(real)
        top = max(tops, key=len)
        return top in self._frozen or (top in self.taken and (real == top or real in self._tree.entries))

    def add_local(self, mounted: Iterable[str]) -> None:
        """Add /usr/local, less its large trees, environments and data. `mounted` may need mount points in it."""
        top = distribution.LOCAL
        if self._stats.resolve(top) != top:
            return
        outer = [f"{top}/{name}" for name in ("lib", "lib64", "share")]
        for folder in filter(walk.can_list, (top, *outer)):
            for path in (f"{folder}/{name}" for name in self._stats.names(folder)):
                is_folder = self._stats.resolve(path) == path and path not in distribution.LOCAL_FOLDERS
                if not (is_folder and os.path.isdir(path)):
                    continue
                if not self._prefixes.may_hide(path) or filetypes.is_environment(path) or walk.is_larger(path):
                    self._hollow.add(path)
        self._hollow -= set(self._frozen)
        self.left |= self._hollow
        self._take(top, top, "")
        for path in mounted:
            if path not in self._tree.entries:
                self._tree.put(path, Generated(b"") if os.path.isfile(path) else Folder())

    def add(self, path: str, need: str = "", *, only_prefix: bool = False) -> None:
        """Add the software that a file or folder is part of. A large tree is left, unless `need` says what needs it."""
        real = self._stats.resolve(path)
        if not real or (path, need) in self._followed or not os.access(real, os.R_OK):
            return
        self._followed.add((path, need))
        is_folder = self._stats.is_folder(real)
        if not is_folder and programs.is_for_the_host(real):
            return
        place = real if is_folder else str(unfollowed(Path(path)))
        if not self.holds(place):
            self._add_missing(path, place, need, is_folder, only_prefix)
        if place != real:
            self.add(real, need)

    def add_folder(self, path: str, need: str) -> bool:
        """Add a folder that was asked for, whatever it holds. False if it cannot be a layer."""
        self.add(path, need, only_prefix=True)
        real = os.path.realpath(path)
        if not self.holds(real) and walk.can_list(real) and self._prefixes.may_hide(real):
            self._take(real, path, need)
        return self.holds(real)

    def is_a_tree(self, real: str) -> bool:
        """Whether it is part of a tree of its own, and no plain file of the system."""
        return not distribution.is_system(real) or bool(self._tree_around(real))

    def _add_missing(self, path: str, place: str, need: str, is_folder: bool, only_prefix: bool) -> None:
        folder = place if is_folder else os.path.dirname(place)
        if top := self._tree_around(folder):
            if need or not (top in self.left or filetypes.is_environment(top) or walk.is_larger(top)):
                self._take(top, path, need)
            else:
                self.left.add(top)
        elif only_prefix or (is_folder and (folder in distribution.PATH or distribution.is_library_folder(folder))):
            return
        elif not is_folder and any(is_within(place, top) for top in self._tree.mounts):
            if not filetypes.is_owner_only(self._stats.followed(place).mode):
                self._tree.add(place)  # nothing can be mounted in a layer that lacks the mount point
        elif not is_folder and distribution.is_system(place):
            self._add_system_file(path, place)
        elif parts := self._prefixes.parts_beside(folder):
            for part in parts:
                if not self.holds(part):
                    self._take(part, path, need)
        elif not is_folder:
            self.loose.add(path)
        elif need:
            for name in self._stats.names(folder) if walk.can_list(folder) else ():
                if filetypes.is_module(name) and not name.endswith(".py"):
                    self.add(f"{path}/{name}", need)

    def _tree_around(self, real: str) -> str | None:
        known = (top for top in self.left if is_within(real, top) and os.path.isdir(f"{top}/bin"))
        return max(known, key=len, default=None) or self._prefixes.around(real)

    def _add_system_file(self, path: str, place: str) -> None:
        """Add a file of the distribution that the base lacks."""
        real = os.path.realpath(place)
        file = HostFile(real, self._stats.followed(real))
        if not file.stamp.mode & stat.S_IROTH:
            return
        if self._system or not (real.startswith("/usr/") or distribution.is_public(real)):
            self.loose.update([] if self.holds(real) else [place])
        elif not privacy.may_hold_logins(real, file):
            self._tree.add(path)
        elif cleaned := privacy.without_logins(real, file):
            self._tree.add(path)
            self._tree.put(real, cleaned)

    def _take(self, top: str, named: str, need: str) -> None:
        names = names_of(Path(top), Path(os.path.normpath(named)))
        # In the system's folders and in a layer, the symlink that makes another name is frozen itself.
        with_links = [*self.taken, *(["/usr", "/lib", "/lib64"] if self._system else [])]
        aliases = [name for name in names[1:] if not any(is_within(name, outer) for outer in with_links)]
        self._tree.mount(list(dict.fromkeys([top, *self._tree.mounts.get(top, ()), *aliases])))
        if not self._system and distribution.is_system(named):
            self._tree.add(named)
        self.taken[top] = need if top in self.left or (need and walk.is_larger(top)) else ""
        self.loose = {path for path in self.loose if not is_within(unfollowed(Path(path)), top)}
        self.left.discard(top)
        self._hollow.discard(top)

        is_open = not filetypes.is_closed_folder(self._stats.followed(top).mode)
        inner = {*self._frozen, *self._tree.mounts, *self._hollow} - {top}
        left_out = {f"{top}/{name}" for name in walk.NOT_OF_A_PREFIX}

        def is_wanted(path: str, stamp: Stamp) -> bool:
            if path in inner:
                self._tree.put(path, Folder())
                return False
            if path in left_out or path.endswith("/__pycache__") or distribution.is_left_out(path):
                return False
            if is_open and filetypes.is_owner_only(stamp.mode) and os.access(path, os.R_OK):
                self._tree.put(path, Folder() if stat.S_ISDIR(stamp.mode) else Generated(b""))
                self.private[path] = OWNER_ONLY
                return False
            return True

        entries = dict(walk.entries_at(top, self._stats, self._stats.stamp, is_wanted))
        self._tree.entries.update(entries)
        for path, entry in entries.items():
            if isinstance(entry, Link):
                self._follow(path, entry, top, need)

    def _follow(self, path: str, link: Link, top: str, need: str) -> None:
        """Add the software that a symlink leads to. A link to data stays a link to the host's data."""
        real, name = self._stats.resolve(path), os.path.basename(path)
        if not real or programs.is_for_the_host(path):
            return
        if not is_within(os.path.normpath(os.path.join(os.path.dirname(path), link.target)), top):
            self._tree.entries[path] = Link(real)  # the links on the way are not frozen
        if self._stats.is_folder(real):
            if name in ("bin", "lib", "lib64"):
                self.add(real, need)
        elif filetypes.is_module(name) or (name.startswith("python") and filetypes.is_environment(top)):
            self.add(real, need)
        elif self._stats.followed(real).mode & 0o111 or distribution.is_public(real):
            self.add(real)
