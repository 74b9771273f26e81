"""Opens whatever a reference names: a run, an exported archive or a bundle."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from runpack.base.errors import DamagedError, RunpackError
from runpack.base.report import Reporter
from runpack.bundle import attachments, pins
from runpack.bundle.archive import Member
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.fingerprint import Fingerprint, Item, read_listing
from runpack.bundle.manifest import parse_saved
from runpack.bundle.store import Store
from runpack.job import results
from runpack.job.observe import Observer, retake_results
from runpack.job.used_files import UsedFiles
from runpack.reproduction.file_results import Outcome
from runpack.runs import lookup, unfrozen
from runpack.runs.catalog import Run
from runpack.runs.files import Files
from runpack.runs.home import Home
from runpack.runs.logs import place_among
from runpack.runs.record import LIVE_STATES, Record
from runpack.runs.results import metrics
from runpack.runs.results.clocks import Occasion
from runpack.runs.results.curves import Curves, read_saved
from runpack.runs.results.metrics import Log
from runpack.runs.results.outputs import OUTPUTS_FILE, Outputs
from runpack.runs.results.span import Span

RECORD = "run/run.json"
CURVES = "run/curves.json"
OUTPUTS = f"run/{OUTPUTS_FILE}"
FILES = "run/files.json"
_RANK_LOG = re.compile(r"run/logs/ranks/(.+)\.(\d{1,9})\.log")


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

    def unfrozen_code(self) -> dict[str, Member]:
        """The copies of the code that it loaded from outside its bundle, by their paths."""
        if self.run:
            return {path: Member(copy, 0, copy.stat().st_size) for path, copy in unfrozen.kept(self.run.folder).items()}
        used = self.ended().used
        return {path: _attachment(self.bundle, name) for path, name in used.code.items()} if used else {}

    def bundle_for(self, store: Store) -> Bundle:
        """The bundle, ready to be unpacked into `store`, which need not be the one that holds it."""
        bundle = self.bundle
        if bundle.store == store:
            return bundle
        members = {name: bundle.locate(name) for name in bundle.manifest.members}
        return replace(bundle, store=store, members=members)


def find(
    reference: str | os.PathLike[str], home: Home, reporter: Reporter | None = None, *, guessing: bool = False
) -> Experiment:
    """`guessing` is for commands that only look: see runpack.runs.lookup."""
    text = os.fspath(reference)
    if run := named_run(text, home, reporter if guessing else None):
        return of_run(run, home, reporter)
    return of_bundle(open_bundle(text, home.store))


def named_run(text: str, home: Home, guessing: Reporter | None = None) -> Run | None:
    """None if it names a bundle or an archive."""
    if os.path.isfile(text):
        return None
    run = lookup.search(text, home.runs, guessing)
    is_bundle = len(text) >= 4 and any(found.startswith(text) for found in home.store.bundle_ids())
    if run and is_bundle:
        raise RunpackError(f"{text} could be run {run.record.id}, or the start of a bundle's id", "Give a whole id.")
    if not (run or is_bundle):
        raise lookup.not_found(text, home.runs, "run or bundle")
    return run


def of_run(run: Run, home: Home, reporter: Reporter | None = None) -> Experiment:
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
    run = results.complete(run, bundle.store, reporter or Reporter())
    record = run.record
    curves = None if record.state in LIVE_STATES else metrics.saved_curves(run.folder)
    if curves is None:
        curves = Curves() if record.results_error else metrics.read_curves(run, bundle.recipe)
    curves = _with_printed(curves, metrics.logs_of(run.folder, bundle.recipe), bundle, record)
    listing = run.folder.path / OUTPUTS_FILE
    is_listed_apart = record.has_more_outputs and listing.is_file()
    listed = parse_saved(Outputs, listing.read_bytes(), str(listing)) if is_listed_apart else None
    whole = run.whole_folder.path
    is_listed = (home.runs / record.whole_id).resolve() == whole.resolve() or pins.has(home.store, whole)
    is_own = is_listed and run.folder.record.stat().st_uid == os.getuid()
    return Experiment(record.id, bundle, Outcome(record, curves, listed, run.output, _used(run)), run, is_own)


def _used(run: Run) -> Files | None:
    """For a run that has not ended, the notes so far."""
    saved = None if run.record.state in LIVE_STATES else Files.saved(run.folder.files)
    return saved or (found.files if (found := UsedFiles.of(run, Span.of(run))) else None)


def of_bundle(bundle: Bundle) -> Experiment:
    if not (attached := attachments.listed(bundle)):
        return Experiment(bundle.label, bundle)
    record = parse_saved(Record, attachments.read(bundle, RECORD), f"the record in {bundle.label}")
    if record.bundle != bundle.id:
        raise DamagedError(f"{bundle.label} is damaged: its record is that of another bundle's run")
    curves = read_saved(_attachment(bundle, CURVES), f"{CURVES} in {bundle.label}")
    ranks = {(log[1], int(log[2])): log[0] for log in map(_RANK_LOG.fullmatch, attached) if log}
    steps = [step.name for step in bundle.recipe.steps if not step.background]
    places = {key: (place, key[1]) for key in ranks if (place := place_among(steps, key[0]))}
    in_order = sorted(places, key=places.__getitem__)
    logs = (Log(step, _attachment(bundle, ranks[step, rank])) for step, rank in in_order)
    listed = parse_saved(Outputs, attachments.read(bundle, OUTPUTS), OUTPUTS) if OUTPUTS in attached else None
    used = parse_saved(Files, attachments.read(bundle, FILES), FILES) if FILES in attached else None
    outcome = Outcome(record, _with_printed(curves, logs, bundle, record), listed, used=used)
    return Experiment(bundle.label, bundle, outcome)


def _attachment(bundle: Bundle, name: str) -> Member:
    """Checked as a stream, since it may be large."""
    blob, member = attachments.listed(bundle).get(name), bundle.members.get(name)
    if not (blob and member and member.matches(blob)):
        raise bundle.damaged(name)
    return member


def _with_printed(curves: Curves, logs: Iterable[Log], bundle: Bundle, record: Record) -> Curves:
    """Saved curves that lack the printed numbers get them from the logs."""
    if curves.printed is not None or not (present := list(logs)):
        return curves
    found = metrics.from_logs(present, bundle.recipe, Occasion.of(record))
    return replace(found, declared={**curves.declared, **found.declared})
