"""The times of stored files: when they can show a later write, and when a scratch purge would take them for old."""

from __future__ import annotations

import os
import time

_OLD_AFTER = 86400  # seconds; purges count in days
_CLOCK_SKEW = 5  # seconds between this machine and a file server
_FINE_TICK, _COARSE_TICK = 0.02, 1.02


def settle(status: os.stat_result, patience: float = _COARSE_TICK) -> bool:
    """Wait until any further write would move the file's ctime. False if that takes over `patience` seconds.

    A file system's clock moves in ticks, on some of a whole second, and two writes in one tick get the same time.
    """
    if time.time() - status.st_ctime > _CLOCK_SKEW:
        return True
    tick = _FINE_TICK if status.st_ctime_ns % 10**9 else _COARSE_TICK
    if tick <= patience:
        time.sleep(tick)
    return tick <= patience


def is_old(*moments: float) -> bool:
    return time.time() - min(moments) > _OLD_AFTER


def needs_renewal(status: os.stat_result) -> bool:
    """Whether a file looks old by any of its times, and is the user's: only its owner can set them."""
    return is_old(status.st_atime, status.st_mtime, status.st_ctime) and status.st_uid == os.getuid()


def renew(path: str | os.PathLike[str]) -> None:
    """Date a file to just before this tick, so that even a write within the tick moves its mtime."""
    os.utime(path, (now := time.time(), now - 2 * _COARSE_TICK), follow_symlinks=False)
