"""Tells where a run's main results are, as paths for a shell."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from runpack.base import shell
from runpack.base.errors import RunpackError
from runpack.base.report import counted, human_size
from runpack.runs import catalog
from runpack.runs.catalog import Run

if TYPE_CHECKING:
    from runpack.job.places import Place


def find(run: Run) -> list[Place]:
    """Of a sweep, those of its first point. None if they are out of reach, since the state is worth showing anyway."""
    try:
        run = catalog.load(run.folder.point(0)) if run.record.points else run
        if not run.record.attempts:
            return []
        from runpack.job import places  # slow to load

        return places.of(run)
    except (RunpackError, OSError):
        return []


def rows(run: Run, found: Sequence[Place]) -> Iterator[tuple[str, str]]:
    for place in found:
        path = place.path + "/" * place.is_folder
        facts = [counted(place.files, "file")] if place.is_folder and place.files else []
        facts += [human_size(place.size)] if place.size else []
        facts += ["changed since the run"] * place.is_changed
        word = shlex.quote(path) if path.isprintable() else shell.quote(path)
        yield place.kind, word + (f"  ({', '.join(facts)})" if facts else "")
    if found and run.record.points:
        yield "", f"That is the first point. To rank them all: runpack compare {run.record.id}"
