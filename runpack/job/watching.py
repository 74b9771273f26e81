"""What the watcher must know of the host and of other runs, gathered at the submission."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace

from runpack.agent.watcher.notes import Use
from runpack.base.errors import RunpackError
from runpack.bundle.bundle import Bundle
from runpack.job.lessons import Lessons
from runpack.job.observe import Observer
from runpack.job.plan.plan import Request
from runpack.job.plan.watch import Surroundings
from runpack.job.used_files import UsedFiles
from runpack.paths import misses, trust
from runpack.runs import catalog, notes
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import LIVE_STATES
from runpack.runs.results.span import Span
from runpack.runs.writers import Register


def surroundings(
    bundle: Bundle, home: Home, waits_for: Sequence[Run], resumed: RunFolder | None, is_repeat: bool
) -> Surroundings:
    """A reproduction must not notice what the host has installed since, so it has no programs to miss."""
    image, is_own = bundle.manifest.image, trust.is_own(bundle)
    has_yardstick = is_own and image.source == "host" and not is_repeat
    before = notes.spec_of(resumed) if resumed else None
    awaited = [*(before.awaited if before else ()), *(run.record.id for run in waits_for)]
    awaited += [other for run in waits_for if (spec := notes.spec_of(run.folder)) for other in spec.awaited]
    return Surroundings(
        register=Register.of(home.writers, None if is_own else bundle.id).path,
        awaited=tuple(dict.fromkeys(awaited)),
        created=before.created if before else None,
        lacking="/".join(misses.lacking_programs(image, os.get_exec_path())) if has_yardstick else None,
    )


def keeping(found: Surroundings, original: Run | None, own: RunFolder) -> Surroundings:
    """With what a command under `exec` must leave as it is. One that is resumed no longer names its original."""
    spec = notes.spec_of(original.folder if original else own)
    folders, results = ([*spec.kept_folders], {**spec.kept_results}) if spec else ([], {})
    if original:
        folders.append(os.path.realpath(original.folder.path))
        if used := UsedFiles.of(original, span := Span.of(original)):
            written = (
                entry for entry in used.files.entries if entry.is_written and (entry.files or not entry.is_folder)
            )
            end = 0 if original.record.state in LIVE_STATES else span.end
            results |= {used.location(entry.path): 0 if entry.has(Use.APPENDED) else end for entry in written}
    return replace(found, kept_folders=tuple(folders), kept_results=results)


def ancestors(parent: Run | None, own: RunFolder) -> tuple[str, ...]:
    """The runs that a run continues by --from. One that is resumed no longer names its parent."""
    spec = notes.spec_of(parent.folder if parent else own)
    return (*([parent.record.id] if parent else []), *(spec.rivals if spec else ()))


def enrol(run: Run, request: Request, home: Home, is_new: bool) -> None:
    """Tell the run's project of it, and bring the register up to date."""
    if request.is_own:
        Lessons.of(request.recipe.workdir).expect(run)
    if request.surroundings.register:
        register = Register(request.surroundings.register)
        if is_new:  # a chosen folder decides the id, which may have been a deleted run's
            register.forget(lambda run_id: run_id.partition(".")[0] == run.record.id)
        _note_kills(register, home, request.submitted)


def _note_kills(register: Register, home: Home, now: float) -> None:
    """Note the end of the runs that hold files and were killed before they could say so."""
    observer = Observer()
    for run_id in register.unended():
        with contextlib.suppress(RunpackError, OSError):
            folder = catalog.by_id(run_id, home.runs)
            if not folder or observer.refresh(catalog.load(folder)).record.state not in LIVE_STATES:
                register.note_end(run_id, now if folder else 0)
