"""What the watcher found wrong with a run: its misses, and the unfrozen code that it loaded."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path
from typing import Any

from runpack.base.errors import RunpackError
from runpack.bundle.bundle import open_bundle
from runpack.bundle.store import Store
from runpack.job.lessons import Lesson, Lessons
from runpack.paths import filetypes
from runpack.paths.misses import Judge
from runpack.runs import catalog, events, notes, reports, unfrozen
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES, Failure
from runpack.runs.results.span import Span

_MOST_NAMED = 200
_MOST_TAUGHT = 200  # more scattered files than these are a data set of source code
_POINTS_ASKED = 10


def collect(run: Run, failure: Failure | None) -> dict[str, Any]:
    """Fields of the record. The run's project learns of them too."""
    if not (spec := notes.spec_of(run.folder)):
        return {}
    bundle = open_bundle(run.record.bundle, Store(Path(run.record.store)))
    judge = Judge(spec, bundle.manifest.image, bundle.recipe.workdir, Span.of(run).end)
    missed = judge.misses(list(notes.read(run.folder, of_guests=False)), failure.output if failure else "")
    # A script's own image lacks the host's software under sbatch too.
    of_guests = judge.misses(list(notes.read(run.folder, of_guests=True)), "")
    missed += tuple(miss for miss in of_guests if miss.kind == "code" and miss not in missed)
    if run.record.reproduces:  # it is kept from the host's other data on purpose
        missed = tuple(miss for miss in missed if miss.kind in ("program", "software"))
    loaded = unfrozen.names(run.folder)

    wholes = dict.fromkeys(map(_whole, loaded))
    lessons = [Lesson(kind="unfrozen", path=path, run=run.record.id) for path in wholes if len(wholes) <= _MOST_TAUGHT]
    lessons += [
        Lesson(kind=m.kind, path=m.path, run=run.record.id) for m in missed if m.kind in ("program", "software")
    ]
    project = Lessons.of(bundle.recipe.workdir)
    project.learn(run, lessons)
    if run.record.point_index is None and events.read(run.folder).outcome not in (None, "requeued"):
        project.dismiss(run)
    return {"missed": missed, "unfrozen": tuple(loaded[:_MOST_NAMED]), "unfrozen_count": len(loaded)}


def catch_up(project: Lessons) -> None:
    """Learn from the runs that nobody has looked at since they ended, and from those that still go on."""
    for folder in project.expected():
        with contextlib.suppress(RunpackError, OSError):
            whole = catalog.load(folder)
            asked = range(min(whole.record.points, _POINTS_ASKED))
            for run in [catalog.load(folder.point(index)) for index in asked] or [whole]:
                if (history := events.read(run.folder)).step:
                    collect(run, reports.failure(run.folder, history.attempts[-1].number, history.step))
            if whole.record.state not in LIVE_STATES:
                project.dismiss(whole)


def _whole(file: str) -> str:
    """The environment or the package that a file of code is a part of, or else the file."""
    folders = [str(folder) for folder in Path(file).parents]
    packages = list(itertools.takewhile(filetypes.is_package, folders))
    return next(filter(filetypes.is_environment, folders), packages[-1] if packages else file)
