"""What a BUNDLE on the command line names: a bundle, or a run that stands for its bundle."""

from __future__ import annotations

import os
import re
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


class Subject(NamedTuple):
    bundle: Bundle
    run: Run | None = None


def find(reference: Bundle | Run | PathLike, home: Home, guessing: Reporter | None = None) -> Subject:
    """The bundle, ready to be unpacked into the store of `home`, and the run if one was named."""
    if isinstance(reference, Bundle):
        return Subject(open_bundle(reference.file or reference.id, home.store))
    text = os.fspath(reference.folder.path if isinstance(reference, Run) else reference)
    if os.path.isfile(text) or not (run := lookup.search(text, home.runs, guessing)):
        return Subject(open_bundle(Path(text), home.store))
    if re.fullmatch(r"[0-9a-f]{4,64}", text) and any(found.startswith(text) for found in home.store.bundle_ids()):
        raise RunpackError(f"{text} names run {run.record.id}, and begins a bundle's id too", "Give more of the id.")
    return Subject(_bundle_of(run, home.store), run)


def _bundle_of(run: Run, store: Store) -> Bundle:
    record = run.record
    if store.manifest_path(record.bundle).exists():
        return open_bundle(record.bundle, store)
    if (theirs := Store(Path(record.store))).manifest_path(record.bundle).exists():
        bundle = open_bundle(record.bundle, theirs)
        return replace(bundle, store=store, members={name: bundle.locate(name) for name in bundle.manifest.members})
    raise RunpackError(
        f"the bundle of run {record.id}, {record.bundle[:12]}, is not in the store {store.root}",
        "If you have its file, this puts it back: runpack verify FILE --restore",
    )
