"""Looks after a new run's folder: who may read it, and what the store keeps for it."""

from __future__ import annotations

import os
from pathlib import Path

from runpack.bundle import pins, readers
from runpack.job.prepare import Prepared
from runpack.runs import given_secrets


def take(prepared: Prepared) -> None:
    """For a folder that has just been made, before anything is written into it."""
    record, folder = prepared.run.record, prepared.run.folder.path
    inherited = [plan.point.inheritance for _, plan in prepared.plans]
    copied = {source for each in inherited for source, _ in each.outputs} | {each.work for each in inherited}
    sources = [prepared.bundle.readers, *(_readers_of_nearest(Path(path)) for path in copied if path)]
    if any(secret.is_certain for secret in given_secrets.in_record(record)):  # the record and the script will hold it
        sources.append(readers.NOBODY)
    readers.narrow(folder, readers.common(sources))
    listings = (known.fingerprint.listing.sha256 for known in record.inputs.values() if known.fingerprint)
    pins.add(prepared.home.store, folder, [record.bundle, *listings])


def _readers_of_nearest(path: Path) -> readers.Readers:
    """A run that is still queued has not made its output folder yet."""
    return readers.of(next(folder for folder in (path, *path.parents) if os.path.exists(folder)))
