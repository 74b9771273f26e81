"""Fingerprints what a run read, by the watcher's notes. It never looks at a file that the run did not."""

from __future__ import annotations

import functools
import itertools
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from runpack.agent.watcher.notes import WRITES, Stamp, Use
from runpack.base.parallel import in_parallel
from runpack.base.report import Advance, Reporter
from runpack.bundle.bundle import Bundle
from runpack.bundle.fingerprint import Changes
from runpack.job.used_files import UsedFiles
from runpack.paths import filetypes, input_changes
from runpack.paths import fingerprint as efforts
from runpack.paths.fingerprint import Effort, digest_as_of, digest_of_start
from runpack.runs import hub
from runpack.runs.catalog import Run
from runpack.runs.files import UNDECLARED, Files, FileUse, holder_of
from runpack.runs.record import Input, Record
from runpack.runs.results.span import Span

_SEARCHED_BYTES = 64 << 10
_KEY_BYTES = 4096
_FEW = 10
_MOST_NAMES = 1000  # of one folder; a larger one is judged by times


def bytes_to_hash(used: UsedFiles, record: Record, bundle: Bundle) -> int:
    sizes = (entry.before.size for entry in _undeclared(used.files, record) if entry.before and _is_hashed(entry))
    return sum(size for size in sizes if size <= (_effort(bundle).full_bytes or size))


def fingerprinted(
    used: UsedFiles, record: Record, earlier: Files | None, span: Span, bundle: Bundle, reporter: Reporter
) -> Files:
    """The run's files, with digests and listings. `earlier` has those that were taken before it was resumed."""
    files = used.files
    known = {(entry.path, entry.before): entry for entry in (earlier.entries if earlier else ()) if entry.digest}
    by_path = {entry.path: entry for entry in files.entries if not entry.files}
    beside: dict[str, list[FileUse]] = {}
    for entry in by_path.values():
        beside.setdefault(posixpath.dirname(entry.path), []).append(entry)

    def completed(entry: FileUse, advance: Advance) -> FileUse:
        source = used.source(entry.path)
        if entry.is_folder and not entry.files and entry.has(Use.LISTED) and entry.was_there:
            return _with_names(entry, source, beside.get(entry.path, []), span)
        if not (entry.before and _is_hashed(entry)):
            return entry
        if _may_hold_credentials(entry.path, source, entry.before.size):
            return entry.model_copy(update={"is_private": True})
        digest = known[key].digest if (key := (entry.path, entry.before)) in known else ""
        digest = digest or digest_as_of(source, entry.before, _effort(bundle), bundle.store, advance)
        if not digest and entry.uses & WRITES == Use.APPENDED and _is_as_left(used.location(entry.path), span):
            digest = digest_of_start(used.location(entry.path), entry.before.size)
        return entry.model_copy(update={"digest": digest})

    with reporter.task(f"Fingerprinting what run {record.id} read", bytes_to_hash(used, record, bundle)) as advance:
        wanted = _undeclared(files, record)
        found = in_parallel(lambda entry: completed(entry, advance), wanted, lambda e: e.before and e.before.size)
        done = {id(entry): result for entry, result in found}
    return files.model_copy(update={"entries": tuple(done.get(id(entry), entry) for entry in files.entries)})


def rechecked(
    run: Run, bundle: Bundle, span: Span, reporter: Reporter, used: UsedFiles | None = None
) -> dict[str, Input]:
    """The record's inputs, with what someone else has changed between the submission and the end of `span`."""
    record, inputs = run.record, input_changes.rechecked(run.record, bundle, span, reporter)
    if not (used := used or UsedFiles.of(run, span)):
        return inputs
    files = used.files
    listed = {point for binding in record.walked for point in binding.mount_points}
    listed |= {used.follow(binding.path) for binding in record.watched if binding.path}
    # The run that it waited for, or another point of its sweep, may have made them for it.
    since = record.inputs_checked if not (record.flags.after or record.point) else float("inf")

    def changes() -> Iterator[tuple[str, str]]:
        for entry in files.entries:
            if not (entry.before and entry.is_input) or entry.is_written or files.is_cache(entry.path):
                continue
            if holder_of(entry.path, listed) or holder_of(entry.path, files.stand_ins):
                continue
            source = used.source(entry.path)
            status = os.stat(source) if os.path.exists(source) else None
            # A new hard link changes the ctime.
            before = entry.before[:2] if status and status.st_nlink > 1 else entry.before[:]
            has_moved = status and Stamp.of(status)[: len(before)] != before and not span.is_late(status)
            if has_moved or before[-1] > since * 1e9:
                yield source, "changed"

    if not (found := dict(changes())):
        return inputs
    known = inputs.get(UNDECLARED) or Input(path=posixpath.commonpath(list(found)))
    joined = known.since_submission.joined(Changes.of(found.items()))
    return inputs | {UNDECLARED: known.model_copy(update={"since_submission": joined})}


def _effort(bundle: Bundle) -> Effort:
    return efforts.COMPLETE if bundle.manifest.full_fingerprints else efforts.UNDECLARED


def _undeclared(files: Files, record: Record) -> list[FileUse]:
    """The others lie in a path that has a fingerprint of its own."""
    listed = {point for b in record.walked if record.inputs[b.name].fingerprint for point in b.mount_points}
    return [entry for entry in files.entries if not holder_of(entry.path, listed)]


def _is_hashed(entry: FileUse) -> bool:
    """A file of a model is known by its revision."""
    return (entry.is_input or entry.has(Use.APPENDED)) and not hub.parse(entry.path)


def _may_hold_credentials(path: str, location: str, size: int) -> bool:
    """A password can be guessed from the hash of a short file."""
    is_named_so = filetypes.is_credential_file(Path(path)) or filetypes.is_named_like_credentials(path)
    return size <= filetypes.SMALL_CONFIG_BYTES and (
        is_named_so
        or (size <= _KEY_BYTES and _is_kept_closed(location))
        or (size <= _SEARCHED_BYTES and filetypes.holds_credentials(Path(location)))
    )


def _is_kept_closed(location: str) -> bool:
    """Whether only its owner may read it, unlike the files beside it."""
    is_closed = os.path.isfile(location) and filetypes.is_owner_only(os.stat(location).st_mode)
    return is_closed and not _is_closed_throughout(os.path.dirname(location))


@functools.cache
def _is_closed_throughout(folder: str) -> bool:
    """As under umask 077. A few closed files are more likely a folder of keys."""
    files = [file for file in filetypes.files_in(folder) if not os.path.basename(file).startswith(".")]
    return len(files) > _FEW and filetypes.are_mostly_owner_only(files[:_MOST_NAMES])


def _is_as_left(location: str, span: Span) -> bool:
    return os.path.isfile(location) and not span.is_late(os.stat(location))


def _with_names(folder: FileUse, location: str, noted: list[FileUse], span: Span) -> FileUse:
    try:
        has_changed = span.is_late(os.stat(location))
        with os.scandir(location) as listing:
            present = list(itertools.islice(listing, _MOST_NAMES + 1))
        if len(present) > _MOST_NAMES:
            return folder
        kept = (e for e in present if not (has_changed and span.is_late(e.stat(follow_symlinks=False))))
        is_folder = {entry.name: entry.is_dir() for entry in kept}
    except OSError:
        return folder
    for entry in noted:
        is_folder.pop(name := posixpath.basename(entry.path), None)
        is_folder |= {name: entry.is_folder} if entry.was_there else {}
    names = {kind: tuple(sorted(name for name in is_folder if is_folder[name] == kind)) for kind in (True, False)}
    return folder.model_copy(update={"file_names": names[False], "folder_names": names[True]})
