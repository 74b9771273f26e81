"""The names under which this host shows one folder."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from runpack.base.files import is_within
from runpack.base.regex import Regex

_NETWORK = Regex(r"nfs4?|lustre|gpfs|beegfs|ceph|panfs|wekafs|cifs")


class _MountInfo(NamedTuple):
    device: str
    root: str  # the folder of the file system that is shown
    point: str
    type: str


def names_of(folder: Path, *also: Path) -> tuple[str, ...]:
    """Every name of `folder` that a program might use, the real path first.

    That is the name as given, the names through the shell's own idea of the current and home
    folders (or through `also`), and those that a second mount of the file system adds.
    """
    real = os.path.realpath(folder)
    candidates = {os.path.abspath(folder), *_through_other_mounts(real)}
    for seen in [os.environ.get("PWD", "/"), os.environ.get("HOME", "/"), *map(str, also)]:
        logical = Path(os.path.abspath(seen))
        for ancestor in (logical, *logical.parents):
            target = os.path.realpath(ancestor)
            if is_within(real, target):
                candidates.add(os.path.normpath(ancestor / os.path.relpath(real, target)))
    others = (name for name in candidates - {real} if _same(name, real) and not is_within(name, real))
    return (real, *sorted(others))


def file_system_of(real: str) -> str | None:
    return holder.type if (holder := _holder_of(real)) else None


def mount_points_below(real: str) -> list[str]:
    return sorted({mount.point for mount in _mounts() if mount.point != real and is_within(mount.point, real)})


def network_mounts() -> list[str]:
    return [mount.point for mount in _mounts() if _NETWORK.fullmatch(mount.type)]


def _holder_of(real: str) -> _MountInfo | None:
    holders = [mount for mount in reversed(_mounts()) if is_within(real, mount.point)]
    return max(holders, key=lambda mount: len(mount.point), default=None)


def _through_other_mounts(real: str) -> list[str]:
    if not (holder := _holder_of(real)):
        return []
    inside = os.path.normpath(os.path.join(holder.root, os.path.relpath(real, holder.point)))
    return [
        os.path.normpath(os.path.join(mount.point, os.path.relpath(inside, mount.root)))
        for mount in _mounts()
        if mount.device == holder.device and is_within(inside, mount.root)
    ]


@functools.cache
def _mounts() -> list[_MountInfo]:
    def unescape(field: str) -> str:
        return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)

    lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).strip().split("\n")
    return [
        _MountInfo(device, unescape(root), unescape(point), rest[rest.index("-") + 1])
        for _, _, device, root, point, *rest in (line.split(" ") for line in lines)
    ]


def _same(name: str, real: str) -> bool:
    try:
        return os.path.samefile(name, real)
    except OSError:
        return False
