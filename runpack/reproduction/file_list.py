"""`runpack files`: what a run read and wrote, by the host's paths."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from runpack.agent.watcher.notes import Use
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.bundle.path_kinds import kind_of
from runpack.job.products import Products
from runpack.reproduction import experiment
from runpack.reproduction.experiment import Experiment
from runpack.runs import hub
from runpack.runs.files import READS, Files, FileUse, holder_of, is_bytecode
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES, Record
from runpack.runs.results.outputs import REMOVED
from runpack.runs.results.span import Span

_OWN_PLACES = ("output", "work", "home")


@dataclass(frozen=True, slots=True)  # a run may have written very many
class ListedPath:
    path: str
    how: str  # read, listed, found, wrote, appended or removed
    is_folder: bool = False
    files: int = 1
    is_estimate: bool = False  # the number of files
    size: int | None = None
    digest: str = ""  # of an input, as the run found it
    is_cache: bool = False  # or a setting


@dataclass(frozen=True)
class FileList:
    id: str
    state: str
    is_watched: bool
    read: tuple[ListedPath, ...]
    wrote: tuple[ListedPath, ...]
    hub_revisions: dict[str, tuple[str, ...]]
    unwatched: tuple[str, ...]


def find(reference: str, home: Home, reporter: Reporter) -> FileList:
    subject = experiment.find(reference, home, reporter, guessing=True)
    if not subject.outcome:
        raise RunpackError(f"{subject.label} is a bundle, which has not read or written anything", "Name a run.")
    subject.refuse_sweep()
    return of(subject)


def of(subject: Experiment) -> FileList:
    assert subject.outcome
    record, used = subject.outcome.record, subject.outcome.used
    files = used or Files()
    return FileList(
        id=record.id,
        state=record.state,
        is_watched=used is not None,
        read=(*_declared_inputs(record, files, used is not None), *_read(files)),
        wrote=(*_own_results(subject), *_written(files, is_here=subject.run is not None)),
        hub_revisions=hub.revisions(files.entries) or record.hub_revisions,
        unwatched=files.unwatched,
    )


def _declared_inputs(record: Record, files: Files, is_watched: bool) -> Iterator[ListedPath]:
    """Those with a fingerprint, unless the notes say which of their files were read."""
    for binding in record.watched:
        known = record.inputs[binding.name].fingerprint
        is_noted = is_watched and not files.unwatched
        if known and known.files and not (is_noted or kind_of(binding).is_shared):
            path = record.inputs[binding.name].path
            yield ListedPath(path=path, how="read", is_folder=known.files > 1, files=known.files, size=known.size)


def _read(files: Files) -> Iterator[ListedPath]:
    for entry in files.entries:
        if not entry.was_there or hub.parse(entry.path) or is_bytecode(entry.path):
            continue
        if (entry.has(READS) and entry.files) or (entry.is_input and not entry.is_folder):
            how = "read"
        elif entry.has(Use.LISTED):
            how = "listed"
        elif entry.is_written or (entry.is_folder and not entry.files):
            continue
        else:
            how = "found"
        yield _listed(entry, files, files.on_host(entry.path), how, entry.before and entry.before.size)


def _written(files: Files, is_here: bool) -> Iterator[ListedPath]:
    holders = {os.path.dirname(entry.path) for entry in files.entries if entry.is_written}
    removed = {entry.path for entry in files.entries if entry.has(Use.REMOVED)}
    for entry in files.entries:
        if not entry.is_written or is_bytecode(entry.path) or (entry.path in holders and not entry.files):
            continue
        if entry.is_folder and not entry.files and not entry.has(Use.CREATED | Use.REMOVED):  # it had temporary files
            continue
        path = files.written_at(entry.path)
        status = os.lstat(path) if is_here and os.path.lexists(path) else None
        if (
            holder_of(entry.path, removed)
            and not status
            and not entry.files
            and (is_here or not entry.has(Use.REPLACED))
        ):
            if entry.was_there:  # or it was a temporary file
                yield _listed(entry, files, path, "removed", None)
        elif not (status and entry.before and entry.before[:2] == (status.st_size, status.st_mtime_ns)):
            how = "appended" if entry.has(Use.APPENDED) and entry.before else "wrote"
            size = status.st_size if status and not entry.is_folder else None
            yield replace(_listed(entry, files, path, how, size), digest="")


def _listed(entry: FileUse, files: Files, path: str, how: str, size: int | None) -> ListedPath:
    return ListedPath(
        path=path,
        how=how,
        is_folder=entry.is_folder,
        files=entry.files or int(not entry.is_folder),
        is_estimate=bool(entry.files),
        size=size,
        digest=entry.digest,
        is_cache=files.is_cache(entry.path),
    )


def _own_results(subject: Experiment) -> Iterator[ListedPath]:
    """What it left in its own folder. Of an archive, the record names the results."""
    assert subject.outcome
    record, used = subject.outcome.record, subject.outcome.used
    places = _OWN_PLACES[:2] if record.home else _OWN_PLACES
    if not subject.run:
        for name, digest in subject.outcome.files.outputs.items():
            if name.partition("/")[0] in places or not used:
                path = f"{record.folder or record.id}/{name}"  # a record of 0.1.0 does not name its folder
                yield ListedPath(path=path, how="removed" if digest == REMOVED else "wrote")
        return
    span = Span.of(subject.run)
    if not subject.run.folder.work.is_dir():
        return
    stand_ins = set(used.stand_ins.values() if used else ())
    for product in Products(
        subject.run, subject.bundle, span.until_now() if record.state in LIVE_STATES else span, None
    ):
        path = product.found.location if product.found else f"{subject.run.folder.path}/{product.name}"
        is_noted = used and not is_within(path, subject.run.folder.path) and not used.unwatched
        if product.is_own and not product.is_folder and not is_noted and not holder_of(path, stand_ins):
            yield ListedPath(
                path=path, how="wrote" if product.found else "removed", size=product.found and product.size
            )
