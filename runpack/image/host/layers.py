"""Cuts the tree into a base and layers, by a rule that depends on the files alone."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from runpack.files import is_within
from runpack.image.entries import Entries, Folder, HostFile, size_of
from runpack.image.host.tree import Tree

# A large package gets its own layer, so that installing a small one repacks little. Each layer
# adds about 20 ms to the start of a container.
_LARGE_PACKAGE = 10_000_000
_MOST_PACKAGE_LAYERS = 12
_FILE_WEIGHT = 10_000  # in bytes: what a file and its .pyc cost to pack, beyond its size


@dataclass(frozen=True)
class Part:
    """What goes into one SquashFS file."""

    name: str
    mount_points: tuple[str, ...]  # the real path first; "/" for the base
    entries: Entries  # by path below the mount point

    @property
    def is_base(self) -> bool:
        return self.mount_points == ("/",)

    def digests(self) -> tuple[str, str]:
        """One of what the packed file will show, and one that also tells when a host file was touched."""
        shown, touched = hashlib.sha256(os.fsencode(self.mount_points[0])), hashlib.sha256()
        for path, entry in self.entries.items():
            if isinstance(entry, HostFile):
                shown.update(b"%s\0%d %d\0" % (os.fsencode(path), entry.stamp.size, entry.stamp.mtime_ns))
                touched.update(b"%d %d\0" % (entry.stamp.mode, entry.stamp.ctime_ns))
            else:
                shown.update(ascii((path, entry)).encode())
        return shown.hexdigest(), shown.hexdigest() + touched.hexdigest()


def split(tree: Tree, prefix: str, site_dirs: Sequence[str]) -> list[Part]:
    """The base comes first, and each layer before those that are mounted inside it."""
    mounts = {"/": ("/",), **tree.mounts}
    names = dict.fromkeys(mounts, "python") | {"/": "base", prefix: "environment"}
    for package in _large_packages(tree.entries, site_dirs):
        outer = max((top for top in mounts if is_within(package, top)), key=len)
        mounts[package] = tuple(os.path.join(name, os.path.relpath(package, outer)) for name in mounts[outer])
        names[package] = os.path.basename(package)

    parts = {top: Part(names[top], mounts[top], {}) for top in sorted(mounts)}
    tops = {"": "/"}  # each folder -> the top of the part that holds what is in it
    for path in sorted(tree.entries)[1:]:
        entry = tree.entries[path]
        top = tops[path.rpartition("/")[0]]
        # A mount point that the base has is not made again inside a bind that covers it, such as the code's.
        if top != "/" or path not in parts:
            parts[top].entries[path[len(top) :].lstrip("/")] = entry
        if isinstance(entry, Folder):
            tops[path] = path if path in parts else top
    return list(parts.values())


def _large_packages(entries: Entries, site_dirs: Sequence[str]) -> list[str]:
    sizes: Counter[str] = Counter()
    for inside in {f"{site}/" for site in site_dirs}:
        for path, entry in entries.items():
            if path.startswith(inside) and (end := path.find("/", len(inside))) > 0:
                sizes[path[:end]] += size_of(entry) + _FILE_WEIGHT
    largest = sorted(sizes, key=lambda package: (-sizes[package], package))[:_MOST_PACKAGE_LAYERS]
    return [package for package in largest if sizes[package] >= _LARGE_PACKAGE]
