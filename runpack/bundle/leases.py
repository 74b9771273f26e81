"""Keeps `gc` and the store's other users apart, with no file locks, which clusters often lack.

Each side first makes a lease and then looks for the other's, so at least one of them sees the other.
A user waits for `gc`, and `gc` gives way to a user.
"""

from __future__ import annotations

import contextlib
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from runpack.base.report import Reporter
from runpack.bundle import owner
from runpack.bundle.store import Store

LIFETIME = 600  # seconds for which a lease outlasts its last renewal, if its owner is on another host


@contextlib.contextmanager
def using(store: Store, reporter: Reporter) -> Iterator[None]:
    """Within this, no blob vanishes. Those that are needed later must be recorded before it ends."""
    with _lease(store, "use") as own:
        if _is_held("gc", own):
            with reporter.task("Waiting for `runpack gc` to finish"):
                while _is_held("gc", own):
                    time.sleep(0.1)
        for leftover in store.abandoned_scratch():
            shutil.rmtree(leftover, ignore_errors=True)
        yield


@contextlib.contextmanager
def collecting(store: Store) -> Iterator[bool]:
    """Yields whether the store is free of users. If so, it stays free within this."""
    with _lease(store, "gc") as own:
        yield not _is_held("use", own)


@contextlib.contextmanager
def _lease(store: Store, kind: str) -> Iterator[Path]:
    ended = threading.Event()

    def renew(path: Path) -> None:
        while not ended.wait(LIFETIME / 20):
            with contextlib.suppress(OSError):
                path.touch()

    with store.scratch(kind) as folder:
        threading.Thread(target=renew, args=[folder], daemon=True).start()
        try:
            yield folder
        finally:
            ended.set()


def _is_held(kind: str, own: Path) -> bool:
    now = own.stat().st_mtime  # by the file server's clock
    for lease in own.parent.glob(f"{kind}.*"):
        with contextlib.suppress(FileNotFoundError):
            if owner.is_alive(lease.name) is not False and now - lease.stat().st_mtime < LIFETIME:
                return True
    return False
