"""Opens whatever a reference names: a run, an exported archive or a bundle."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from runpack.bundle import attachments, pins
from runpack.bundle.archive import Member
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.fingerprint import Fingerprint, Item, read_listing
from runpack.bundle.manifest import parse_saved
from runpack.bundle.store import Store
from runpack.errors import DamagedError, RunpackError
from runpack.home import Home
from runpack.runs import catalog, metrics
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.metrics import SavedCurves
from runpack.runs.record import LIVE_STATES, Record
from runpack.runs.verdict import Outcome
from runpack.workflows.observe import Observer, retake_results

RECORD = "run/run.json"
CURVES = "run/curves.json"


@dataclass(frozen=True)
class Experiment:
    label: str
    bundle: Bundle
    outcome: Outcome | None = None  # None for a bare bundle
    run: Run | None = None  # None for an archive too
    is_own: bool = False  # the user started this run here, so its flags are the user's own

    def ended(self) -> Outcome:
        if not self.outcome:
            raise RunpackError(
                f"{self.label} is a bundle, so it has no results",
                f"Name a run or an exported archive. To make a run: runpack run {self.label}",
            )
        self.refuse_sweep()
        record = self.outcome.record
        if record.state in LIVE_STATES:
            raise RunpackError(f"run {record.id} is still {record.state}", f"Follow it: runpack logs -f {record.id}")
        return self.outcome

    def refuse_sweep(self) -> None:
        """Only its points have results."""
        if self.outcome and (record := self.outcome.record).points:
            raise RunpackError(f"{record.id} is a sweep", f"Name one of its points, such as {record.id}.0")

    def listing(self, found: Fingerprint) -> Member:
        blob, store = found.listing, self.bundle.store
        member = self.bundle.members.get(blob.member) or (store.has(blob) and Member(store.path(blob), 0, blob.size))
        if not member or not member.matches(blob):
            raise DamagedError(f"{self.label} is damaged: the listing {blob.member} is missing or has changed")
        return member

    def listed(self, found: Fingerprint) -> Iterator[Item]:
        return read_listing(self.listing(found).chunks())

    def bundle_for(self, store: Store) -> Bundle:
        """The bundle, ready to be unpacked into `store`, which need not be the one that holds it."""
        bundle = self.bundle
        if bundle.store == store:
            return bundle
        members = {name: bundle.locate(name) for name in bundle.manifest.members}
        return replace(bundle, store=store, members=members)


def find(reference: str | os.PathLike[str], home: Home) -> Experiment:
    text = os.fspath(reference)
    if names_run(text, home):
        return of_run(catalog.find(text, home.runs), home)
    return _of_bundle(open_bundle(text, home.store))


def names_run(text: str, home: Home) -> bool:
    """False if it names a bundle or an archive."""
    if os.path.isfile(text):
        return False
    is_run = RunFolder(Path(text)).record.is_file() or catalog.search(text, home.runs)
    is_bundle = len(text) >= 4 and any(found.startswith(text) for found in home.store.bundle_ids())
    if is_run and is_bundle:
        raise RunpackError(f"{text} is the start of both a run's id and a bundle's", "Give more of the id.")
    if not (is_run or is_bundle):
        raise RunpackError(
            f"no such run or bundle: {text} is not a file, a run folder, or an id in {home.runs} or {home.store.root}",
            "`runpack ls` lists the runs.",
        )
    return bool(is_run)


def of_run(run: Run, home: Home) -> Experiment:
    run = Observer().refresh(run)
    record = run.record
    holders = [store for store in (home.store, Store(Path(record.store))) if record.bundle in store.bundle_ids()]
    if not holders:
        raise RunpackError(
            f"the bundle of run {record.id}, {record.bundle[:12]}, is not in the store {home.store.root}",
            "If you have its file, this puts it back: runpack verify FILE --restore",
        )
    bundle = open_bundle(record.bundle, holders[0])
    if record.results_error:
        run = retake_results(run, bundle.store)
        record = run.record
    curves = None if record.state in LIVE_STATES else metrics.read_saved(run.folder)
    if curves is None:
        curves = {} if record.results_error else metrics.read_curves(run, bundle.recipe)
    whole = run.whole_folder.path
    is_listed = (home.runs / record.whole_id).resolve() == whole.resolve() or pins.has(home.store, whole)
    is_own = is_listed and run.folder.record.stat().st_uid == os.getuid()
    return Experiment(record.id, bundle, Outcome(record, curves), run, is_own)


def _of_bundle(bundle: Bundle) -> Experiment:
    if not attachments.listed(bundle):
        return Experiment(bundle.label, bundle)
    record = parse_saved(Record, attachments.read(bundle, RECORD), f"the record in {bundle.label}")
    if record.bundle != bundle.id:
        raise DamagedError(f"{bundle.label} is damaged: its record is that of another bundle's run")
    curves = parse_saved(SavedCurves, attachments.read(bundle, CURVES), f"{CURVES} in {bundle.label}").curves
    return Experiment(bundle.label, bundle, Outcome(record, curves))
