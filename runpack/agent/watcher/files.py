"""Looks at files that other machines may be writing."""

from __future__ import annotations

import filecmp
import os
import time
from typing import Iterator

_NODE_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "tmpfs"}


def unfollowed(path: str) -> str:
    """The real path of the entry itself, which may be a link."""
    folder, name = os.path.split(path.rstrip("/") or "/")
    return os.path.join(os.path.realpath(folder), name)


def have_same_bytes(one: str, other: str) -> bool:
    filecmp.clear_cache()  # it goes by sizes and times
    return filecmp.cmp(one, other, shallow=False)


def fresh_status(path: str) -> os.stat_result | None:
    try:
        os.close(os.open(os.path.dirname(path), os.O_RDONLY))  # NFS then checks what it remembers of the folder
        return os.lstat(path)
    except OSError:
        return None


def comes_to_rest(path: str) -> bool:
    """Wait up to three seconds for a file's writer to finish."""
    before = None
    for _ in range(10):
        now = os.stat(path)
        if now.st_size and (now.st_size, now.st_mtime_ns) == before:
            return True
        before = now.st_size, now.st_mtime_ns
        time.sleep(0.3)
    return False


def is_on_node_disk(path: str) -> bool:
    device = os.stat(os.path.dirname(path)).st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        rows = (line.split(" ") for line in mounts)
        return any(row[2] == number and row[row.index("-") + 1] in _NODE_DISKS for row in rows)


def folders_around(path: str) -> Iterator[str]:
    """From the inside out, without the root."""
    while path.count("/") > 1:
        path = os.path.dirname(path)
        yield path
