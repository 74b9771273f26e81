"""Finds the run that a user means by RUN: a folder, an id, a name, a Slurm job id or `last`.

Where RUN could mean several runs, it is refused. A command that only looks may pass `guessing`: it then gets the
newest of them, and the user is told.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from runpack.base.errors import RunpackError
from runpack.base.report import Reporter
from runpack.runs import catalog, events
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.labels import LAST
from runpack.runs.projects import Project, origin_of

_SHORTEST_START = 4  # of an id. Fewer characters are too likely a name or a job id, and fit some run by chance
_LISTED = 8


def find(reference: str | os.PathLike[str] | None, runs: Path, guessing: Reporter | None = None) -> Run:
    """The run that `reference` names. None is this project's last."""
    if reference is None:
        return _last(runs, guessing)
    if found := search(os.fspath(reference), runs, guessing):
        return found
    raise not_found(os.fspath(reference), runs)


def search(text: str, runs: Path, guessing: Reporter | None = None) -> Run | None:
    """The same, but None if it names no run. `RUN.3` is a point of a sweep."""
    if not text:
        return None
    if os.path.isfile(RunFolder(Path(text)).record):
        return catalog.load(RunFolder(Path(text).resolve()))
    if "/" in text:
        return None
    if text == LAST:
        return _last(runs, guessing)
    if folder := catalog.by_id(text, runs):
        return catalog.load(folder)
    meant = _meanings(text, runs, guessing)
    if not meant and (point := re.fullmatch(r"(.+)\.([0-9]{1,9})", text)):
        sweep = search(point[1], runs, guessing)
        is_point = sweep and int(point[2]) < sweep.record.points
        return catalog.load(sweep.folder.point(int(point[2]))) if sweep and is_point else None
    if len(meant) > 1 and not (guessing and all(run.record.name == text for run in meant)):
        rows = [_described(run) for run in reversed(meant[-_LISTED:])]
        raise RunpackError(f"{text} could be any of {len(meant)} runs", "\n".join(["Give the id of one:", *rows]))
    if len(meant) > 1 and guessing:
        guessing.note(f"{len(meant)} runs are called {text}. This is the newest, {meant[-1].record.id}.")
    return meant[-1] if meant else None


def pinned(reference: str, runs: Path) -> str:
    """A reference to the same run that holds from any folder, and after later runs."""
    run = find(reference, runs)
    is_listed = catalog.by_id(run.record.id, runs) == run.folder and not os.path.isdir(reference)
    return run.record.id if is_listed else str(run.folder.path)


def within_reach(listed: Sequence[Run]) -> list[Run]:
    """This project's runs. In a folder that is no project, all of them."""
    project = Project.here()
    own = [run for run in listed if project.has(run.record)]
    return own if own or project.is_evident else list(listed)


def called(name: str, listed: Sequence[Run]) -> list[Run]:
    """Those within reach that have this name. A sweep stands for its points, unless one has a name of its own."""
    found = []
    for run in within_reach(listed):
        parts = [run] if run.record.name == name else catalog.labelled_points(run)
        found += [part for part in parts if part.record.name == name]
    return found


def not_found(text: str, runs: Path, what: str = "run") -> RunpackError:
    hint = "`runpack ls --all` lists the runs."
    if namesakes := [run for run in catalog.listed(runs) if run.record.name == text][-_LISTED:]:
        hint = "\n".join(["Other projects have that name. Give the id:", *map(_described, reversed(namesakes))])
    elif len(text) < _SHORTEST_START and _starting_with(text, runs):
        hint = f"Give at least {_SHORTEST_START} characters of an id."
    return RunpackError(f"no such {what}: {text or repr(text)} is not a folder, an id, a name or a job in {runs}", hint)


def _last(runs: Path, guessing: Reporter | None) -> Run:
    unreadable: dict[RunFolder, Exception] = {}
    project, listed = Project.here(), catalog.listed(runs, unreadable.__setitem__)
    own = [run for run in listed if project.has(run.record)]
    for folder, error in unreadable.items():
        written = folder.script if os.path.exists(folder.script) else folder.record
        if own and written.stat().st_mtime < own[-1].record.moment:
            continue
        if not guessing:
            raise RunpackError(f"the last run may be one that cannot be read: {error}", "Give the run's id.")
        guessing.warn(f"{folder.path} is left out: {error}")
    if own:
        return own[-1]
    if not listed:
        raise RunpackError(f"there are no runs in {runs}", "Start one with `runpack run`.")
    if project.is_evident or not guessing:
        hint = f"`runpack ls --all` lists those of other projects. The newest is:\n{_described(listed[-1])}"
        raise RunpackError(f"there are no runs of {project.top}", hint)
    guessing.note(f"This folder has no runs. This is the newest of all, {listed[-1].record.id}.")
    return listed[-1]


def _meanings(text: str, runs: Path, guessing: Reporter | None) -> list[Run]:
    """Oldest first."""
    listed = catalog.listed(runs)
    meant = called(text, listed)
    if re.fullmatch(r"[0-9]+(_[0-9]+)?", text):
        meant += [part for run in listed if (part := _of_job(text, run))]
    if len(text) >= _SHORTEST_START or (guessing and not meant):
        meant += map(catalog.load, _starting_with(text, runs))
        if guessing and len(text) < _SHORTEST_START and len(meant) == 1:
            guessing.note(f"{text} is taken for the start of the id {meant[0].record.id}.")
    return sorted({run.folder: run for run in meant}.values(), key=lambda run: run.record.moment)


def _starting_with(text: str, runs: Path) -> list[RunFolder]:
    return catalog.folders(runs, text) if re.fullmatch(r"[0-9a-f]+", text) else []


def _of_job(job: str, run: Run) -> Run | None:
    """By the events, which also know the jobs before a resume. An array is its sweep, unless it has one point."""
    with contextlib.suppress(RunpackError, OSError):
        parts = [run.folder.point(index) for index in range(run.record.points)] or [run.folder]
        holders = [
            part for part in parts if any(job in (own, own.partition("_")[0]) for own in events.read(part).job_ids)
        ]
        if holders:
            is_whole = len(holders) > 1 or (holders == parts and "_" not in job)
            return run if is_whole else catalog.load(holders[0])
    return None


def _described(run: Run) -> str:
    record = run.record
    origin = origin_of(record)
    created = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.created))
    facts = (record.id, record.name, created, origin.project or origin.submitted_from)
    return "  " + "  ".join(filter(None, facts))
