"""Opens whatever a reference names: a run, an exported archive or a bundle."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from runpack.base.errors import DamagedError, RunpackError
from runpack.base.regex import Regex
from runpack.base.report import Reporter
from runpack.bundle import pins
from runpack.bundle.archive import Member
from runpack.bundle.attachments import Attachments
from runpack.bundle.bundle import Bundle, open_bundle
from runpack.bundle.fingerprint import Fingerprint, Item, read_listing
from runpack.bundle.manifest import parse_saved
from runpack.job import results, subject
from runpack.job.observe import Observer, retake_results
from runpack.job.used_files import UsedFiles
from runpack.reproduction.file_results import Outcome
from runpack.runs import catalog, lookup, unfrozen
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

# An archive has these below run/, and a sweep's has them for each point too.
RECORD = "run.json"
CURVES = "curves.json"
FILES = "files.json"
_RANK_LOG = Regex(r"logs/ranks/(.+)\.(\d{1,9})\.log")
_POINT_OF_FILE = Regex(r"(.+):(\d{1,9})", re.DOTALL | re.ASCII)


@dataclass(frozen=True)
class Experiment:
    label: str
    bundle: Bundle
    outcome: Outcome | None = None  # None for a bare bundle
    run: Run | None = None  # None for an archive too
    is_own: bool = False  # the user started this run here, so its flags are the user's own
    archive: Attachments | None = None
    part: str = "run"  # the folder of the archive that has this run

    @property
    def size(self) -> int:
        """The number of its points, if it is a sweep."""
        return self.outcome.record.points if self.outcome else 0

    def point(self, index: int, home: Home, reporter: Reporter | None = None) -> Experiment:
        if index >= self.size:
            hint = f"Its points are 0 to {self.size - 1}." if self.size else "It is no sweep."
            raise RunpackError(f"{self.label} has no point {index}", hint)
        if self.run:
            return of_run(catalog.load(self.run.folder.point(index)), home, reporter)
        assert self.archive
        return _archived(self.archive, f"{self.label}:{index}", part_of(index))

    def logs(self) -> Iterable[Log]:
        """Those of its ranks, in order."""
        if self.run:
            return metrics.logs_of(self.run.folder, self.bundle.recipe)
        return _archived_logs(self.archive, self.part) if self.archive else ()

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
        if self.size:
            first = f"{self.label}{'.' if self.run else ':'}0"
            raise RunpackError(f"{self.label} is a sweep", f"Name one of its points, such as {first}")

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
        used, archive = self.ended().used, self.archive
        return {path: archive.member(name) for path, name in used.code.items()} if used and archive else {}


def find(
    reference: str | os.PathLike[str], home: Home, reporter: Reporter | None = None, *, guessing: bool = False
) -> Experiment:
    """`guessing` is for commands that only look: see runpack.runs.lookup."""
    text = os.fspath(reference)
    if point := point_of_file(text):
        return of_bundle(open_bundle(point[0], home.store)).point(point[1], home)
    if run := named_run(text, home, reporter if guessing else None):
        return of_run(run, home, reporter)
    return of_bundle(open_bundle(text, home.store))


def point_of_file(text: str) -> tuple[str, int] | None:
    """The file and the number in paper.tar:3, which names one point of a sweep's archive."""
    found = None if os.path.lexists(text) else _POINT_OF_FILE.fullmatch(text)
    return (found[1], int(found[2])) if found and os.path.isfile(found[1]) else None


def part_of(index: int) -> str:
    return f"run/points/{index}"


def named_run(text: str, home: Home, guessing: Reporter | None = None) -> Run | None:
    """None if it names a bundle or an archive."""
    if os.path.isfile(text) or point_of_file(text):
        return None
    run = subject.named_run(text, home, guessing)
    if not (run or subject.is_bundle_id(text, home)):
        raise lookup.not_found(text, home.runs, "run or bundle")
    return run


def of_run(run: Run, home: Home, reporter: Reporter | None = None) -> Experiment:
    run = Observer().refresh(run)
    record = run.record
    bundle = subject.bundle_of(record, home)
    if record.results_error:
        run = retake_results(run, bundle.store)
    run = results.complete(run, bundle.store, reporter or Reporter())
    record = run.record
    curves = curves_of(run, bundle)
    listing = run.folder.path / OUTPUTS_FILE
    is_listed_apart = record.has_more_outputs and listing.is_file()
    listed = parse_saved(Outputs, listing.read_bytes(), str(listing)) if is_listed_apart else None
    whole = run.whole_folder.path
    is_listed = (home.runs / record.whole_id).resolve() == whole.resolve() or pins.has(home.store, whole)
    is_own = is_listed and run.folder.record.stat().st_uid == os.getuid()
    return Experiment(record.id, bundle, Outcome(record, curves, listed, run.output, _used(run)), run, is_own)


def curves_of(run: Run, bundle: Bundle) -> Curves:
    """For a run that has not ended, those so far."""
    record = run.record
    curves = None if record.state in LIVE_STATES else metrics.saved_curves(run.folder)
    if curves is None:
        curves = Curves() if record.results_error else metrics.read_curves(run, bundle.recipe)
    return _with_printed(curves, metrics.logs_of(run.folder, bundle.recipe), bundle, record)


def _used(run: Run) -> Files | None:
    """For a run that has not ended, the notes so far."""
    saved = None if run.record.state in LIVE_STATES else Files.saved(run.folder.files)
    return saved or (found.files if (found := UsedFiles.of(run, Span.of(run))) else None)


def of_bundle(bundle: Bundle) -> Experiment:
    archive = Attachments(bundle)
    return _archived(archive, bundle.label, "run") if archive.listed else Experiment(bundle.label, bundle)


def _archived(archive: Attachments, label: str, part: str) -> Experiment:
    bundle, record = archive.bundle, archive.parse(Record, f"{part}/{RECORD}")
    if record.bundle != bundle.id:
        raise DamagedError(f"{bundle.label} is damaged: its record is that of another bundle's run")
    curves = read_saved(archive.member(f"{part}/{CURVES}"), f"{part}/{CURVES} in {bundle.label}")
    curves = _with_printed(curves, _archived_logs(archive, part), bundle, record)
    outputs, files = f"{part}/{OUTPUTS_FILE}", f"{part}/{FILES}"
    listed = archive.parse(Outputs, outputs) if outputs in archive.listed else None
    used = archive.parse(Files, files) if files in archive.listed else None
    return Experiment(label, bundle, Outcome(record, curves, listed, used=used), archive=archive, part=part)


def _archived_logs(archive: Attachments, part: str) -> Iterator[Log]:
    found = (_RANK_LOG.fullmatch(name, len(part) + 1) for name in archive.listed if name.startswith(f"{part}/"))
    ranks = {(log[1], int(log[2])): log.string for log in found if log}
    steps = [step.name for step in archive.bundle.recipe.steps if not step.background]
    places = {key: (place, key[1]) for key in ranks if (place := place_among(steps, key[0]))}
    for step, rank in sorted(places, key=places.__getitem__):
        yield Log(step, archive.member(ranks[step, rank]))


def _with_printed(curves: Curves, logs: Iterable[Log], bundle: Bundle, record: Record) -> Curves:
    """Saved curves that lack the printed numbers get them from the logs."""
    if curves.printed is not None or not (present := list(logs)):
        return curves
    found = metrics.from_logs(present, bundle.recipe, Occasion.of(record))
    return replace(found, declared={**curves.declared, **found.declared})
