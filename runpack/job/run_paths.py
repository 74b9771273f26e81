"""Finds on the host what `RUN` and `RUN/sub/folder` mean where a path is expected: that run's results."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import PathLike
from runpack.base.report import Reporter
from runpack.bundle.bundle import Bundle
from runpack.job import predecessors, subject
from runpack.job.observe import Observer
from runpack.runs import lookup
from runpack.runs.catalog import Run
from runpack.runs.folder import RunFolder
from runpack.runs.home import Home
from runpack.runs.record import Flags


def with_pinned_paths(flags: Flags, bundle: Bundle, home: Home, reporter: Reporter) -> Flags:
    """The same flags, with each `--path` as the file or folder that it means, and the runs whose results those are."""
    paths, runs = dict(flags.paths), dict(flags.path_runs)
    for name, text in flags.paths.items():
        if name not in runs:
            wanted = next((path for path in bundle.manifest.paths if name in (path.name, path.path)), None)
            key, place = (wanted.name, wanted.path) if wanted else (name, None)
            path, run = find(text, f"--path {name}", home, reporter, key, place)
            if run and run.record.state == "pending" and not predecessors.is_awaited(run, flags, home):
                raise RunpackError(
                    f"--path {name}: run {run.record.id} has not started, so nothing there is its result",
                    f"Add --after {run.record.id}",
                )
            paths[name] = str(path)
            runs |= {name: run.record.id} if run else {}
    return flags.model_copy(update={"paths": paths, "path_runs": runs})


def with_pinned_runs(flags: Flags, home: Home) -> Flags:
    """The same flags, with `--from` and `--after` in a form that means the same runs later, and from any folder."""
    parent = flags.from_run and lookup.pinned(flags.from_run, home.runs)
    awaited = tuple(lookup.pinned(reference, home.runs) for reference in flags.after)
    return flags.model_copy(update={"from_run": parent, "after": awaited})


def find(
    typed: PathLike, where: str, home: Home, reporter: Reporter, name: str, place: str | None = None
) -> tuple[Path, Run | None]:
    """A path as it was typed, and the run whose result it is. `name` and `place` are those by which it will be used."""
    path = hostpath.typed(typed, where)
    run, below = _split(os.fspath(typed), path, home)
    if not run:
        return path, None
    from runpack.job.run_results import Results  # slow to load, and most paths name no run

    subject.refuse_sweep(run)
    results = Results(run := Observer().refresh(run), home, where)
    found = results.at(below) if below else results.called(name, place)
    results.refuse_replaced(found)
    reporter.note(f"{where}: {found}, of run {run.record.id}")
    if run.record.state != "completed":
        reporter.note(f"That run's state is {run.record.state}, so its results may not be whole.")
    return Path(found), run


def _split(text: str, path: Path, home: Home) -> tuple[Run | None, str]:
    """The run that `text` begins with, and the rest. What exists under that name comes first."""
    if os.path.isfile(RunFolder(path).record):
        return lookup.find(path, home.runs), ""
    if os.path.lexists(path):
        return None, ""
    if folder := next((above for above in path.parents if os.path.isfile(RunFolder(above).record)), None):
        is_new_in_it = path.parent != folder and path.parent.is_dir()
        return (None, "") if is_new_in_it else (lookup.find(folder, home.runs), str(path.relative_to(folder)))
    first, _, rest = text.partition("/")
    below = posixpath.normpath(rest.lstrip("/") or ".")
    is_path = not first or os.path.lexists(first) or below.split("/")[0] == ".."
    return (None, "") if is_path else (lookup.search(first, home.runs), "" if below == "." else below)
