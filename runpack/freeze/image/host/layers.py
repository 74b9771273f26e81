"""Cuts the tree into a base and layers, by a rule that depends on the files alone."""

from __future__ import annotations

import hashlib
import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runpack.base.files import is_within, sha256_of
from runpack.freeze.image.entries import HostFile, ImageEntries, ImageEntry, size_of
from runpack.freeze.image.host import system
from runpack.freeze.image.host.tree import ImageTree
from runpack.freeze.image.stat_cache import unreadable

# A large package gets its own layer, so that installing a small one repacks little. Apptainer
# waits 25 ms for each layer at every start of a container.
_LARGE_PACKAGE = 10_000_000
_MOST_PACKAGE_LAYERS = 4
_FILE_COST = 10_000  # in bytes: what a file costs to pack, beyond its size
_UV_STAMP = "uv_cache.json"  # says when uv last installed a project, which it does whenever pyproject.toml is saved


@dataclass(frozen=True)
class Part:
    """What goes into one SquashFS file."""

    name: str
    mount_points: tuple[str, ...]  # the real path first; "/" for the base
    entries: ImageEntries  # by path below the mount point

    @property
    def is_base(self) -> bool:
        return self.mount_points == ("/",)

    def digests(self) -> tuple[str, str]:
        """Two digests: of what the packed file will show, and one that also tells when a host file was touched."""
        shown, touched = [self.mount_points[0]], []
        for path, entry in self.entries.items():
            if self.is_base and "/__pycache__" in path:  # the distribution's bytecode grows whenever root runs Python
                continue
            if isinstance(entry, HostFile):
                mode, size, mtime_ns, ctime_ns = entry.stamp
                shown.append(f"{path}\0{size} {mtime_ns}")
                touched.append(f"{mode} {ctime_ns}")
            else:
                shown.append(f"{path}\0{entry!a}")
        return (marker := _digest(shown)), marker + _digest(touched)

    def content_digest(self) -> str:
        """A digest of what it holds, whatever the times of its files. It reads them all."""
        held = (f"{path}\0{_content_of(path, entry)}" for path, entry in self.entries.items())
        return _digest([self.mount_points[0], *held])


def split(tree: ImageTree, layer_names: Mapping[str, str], site_dirs: Sequence[str]) -> list[Part]:
    """Split an image into parts: the base first, and each layer before those that are mounted inside it."""
    paths = sorted(tree.entries)[1:]
    mounts = dict(tree.mounts)
    names = dict.fromkeys(mounts, "python") | dict(layer_names)
    for package in _large_packages(tree.entries, paths, site_dirs):
        outer = max((top for top in mounts if is_within(package, top)), key=len, default="/")
        inside = os.path.relpath(package, outer)
        mounts[package] = tuple(os.path.join(name, inside) for name in mounts.get(outer, ("/",)))
        names[package] = os.path.basename(package)

    layers = []
    for top in sorted(mounts, reverse=True):  # each takes its files before the layer around it does
        below, cut = _below(top, paths), len(top) + 1
        layers.append(Part(names[top], mounts[top], {path[cut:]: tree.entries[path] for path in paths[below]}))
        del paths[below]
    # A mount point that the base has is not made again inside a bind that covers it, such as the code's.
    own = (path for path in paths if path not in mounts and system.is_of_the_base(path))
    base = Part("base", ("/",), {path[1:]: tree.entries[path] for path in own})
    return [base, *reversed(layers)]


def _content_of(path: str, entry: ImageEntry) -> str:
    if not isinstance(entry, HostFile):
        return ascii(entry)
    if path.endswith(f".dist-info/{_UV_STAMP}"):
        return ""
    try:
        if path.endswith(".dist-info/RECORD"):
            lines = os.fsdecode(Path(entry.source).read_bytes()).splitlines()
            return _digest([line for line in lines if f".dist-info/{_UV_STAMP}," not in line])
        return f"{entry.stamp.mode & 0o111 > 0} {sha256_of(Path(entry.source))}"
    except OSError as error:
        raise unreadable(entry.source, error) from None


def _large_packages(entries: ImageEntries, paths: list[str], site_dirs: Sequence[str]) -> list[str]:
    costs = {}
    for site in set(site_dirs):
        for package in paths[_below(site, paths)]:
            if package.rfind("/") == len(site):
                costs[package] = sum(_cost(path, entries[path]) for path in paths[_below(package, paths)])
    largest = sorted(costs, key=lambda package: (-costs[package], package))[:_MOST_PACKAGE_LAYERS]
    return [package for package in largest if costs[package] >= _LARGE_PACKAGE]


def _cost(path: str, entry: ImageEntry) -> int:
    """The cost of packing it, in bytes. A Python file brings a .pyc file of about its own size."""
    return (size_of(entry) + _FILE_COST) * (2 if path.endswith(".py") else 1)


def _below(folder: str, sorted_paths: list[str]) -> slice:
    return slice(bisect_left(sorted_paths, f"{folder}/"), bisect_left(sorted_paths, f"{folder}0"))  # 0 follows /


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()
