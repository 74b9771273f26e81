"""What a BUNDLE on the command line names: a bundle, or a run that stands for its bundle."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from runpack.base.errors import RunpackError
from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.store import Store
from runpack.runs import lookup
from runpack.runs.catalog import Run
from runpack.runs.home import Home
from runpack.runs.record import Record


class Subject(NamedTuple):
    bundle: Bundle
    run: Run | None = None


def find(reference: Bundle | Run | PathLike, home: Home, guessing: Reporter | None = None) -> Subject:
    """The bundle, ready to be unpacked into the store of `home`, and the run if one was named."""
    if isinstance(reference, Bundle):
        return Subject(open_bundle(reference.file or reference.id, home.store))
    text = os.fspath(reference.folder.path if isinstance(reference, Run) else reference)
    return search(text, home, guessing) or Subject(open_bundle(Path(text), home.store))


def search(text: str, home: Home, guessing: Reporter | None = None) -> Subject | None:
    """The same, but None for a file and for what names nothing."""
    if os.path.isfile(text):
        return None
    if run := named_run(text, home, guessing):
        return Subject(in_store(bundle_of(run.record, home), home.store), run)
    return Subject(open_bundle(text, home.store)) if is_bundle_id(text, home) else None


def named_run(text: str, home: Home, guessing: Reporter | None = None) -> Run | None:
    run = lookup.search(text, home.runs, guessing)
    if run and is_bundle_id(text, home):
        raise RunpackError(f"{text} could be run {run.record.id}, or the start of a bundle's id", "Give a whole id.")
    return run


def refuse_sweep(run: Run) -> None:
    """For a command that takes one run or one point."""
    if run.record.points:
        raise RunpackError(f"{run.record.id} is a sweep", f"Name one of its points, such as {run.record.id}.0")


def is_bundle_id(text: str, home: Home) -> bool:
    return bool(home.store.ids_that_start(text))


def bundle_of(record: Record, home: Home) -> Bundle:
    """From the store of `home`, or else from the one that the run used."""
    for store in (home.store, Store(Path(record.store))):
        if os.path.exists(store.manifest_path(record.bundle)):
            return open_bundle(record.bundle, store)
    raise RunpackError(
        f"the bundle of run {record.id}, {record.bundle[:12]}, is not in the store {home.store.root}",
        "If you have its file, this puts it back: runpack verify FILE --restore",
    )


def in_store(bundle: Bundle, store: Store) -> Bundle:
    """The bundle, ready to be unpacked into `store`, which need not be the one that holds it."""
    if bundle.store == store:
        return bundle
    return replace(bundle, store=store, members={name: bundle.locate(name) for name in bundle.manifest.members})
