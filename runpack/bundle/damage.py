"""Reads every byte of the store's copy of a bundle."""

from __future__ import annotations

import contextlib
import os

from runpack.base.report import Reporter
from runpack.bundle.archive import Member
from runpack.bundle.bundle import Bundle


def damaged_in_store(bundle: Bundle, reporter: Reporter) -> list[str]:
    """The members that are missing or damaged. No later command takes a damaged one for sound."""
    store, listed, bad = bundle.store, bundle.manifest.members, []
    with reporter.task(f"Checking the store's copy of {bundle.id[:12]}", bundle.manifest.size) as advance:
        for name, blob in listed.items():
            path = store.path(blob)
            if not (os.access(path, os.R_OK) and Member(path, 0, path.stat().st_size).matches(blob, advance)):
                bad.append(name)
                with contextlib.suppress(OSError):
                    store.distrust(blob)
    return bad
