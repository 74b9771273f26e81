"""Tells what a run missed, and which unfrozen code it loaded."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from runpack.runs import unfrozen
from runpack.runs.catalog import Run
from runpack.runs.record import LIVE_STATES

_LISTED = 10
_MISSES = {
    "program": (
        "these programs, which the host has and the bundle lacks",
        "Build again: this project's next build takes them. To say so in the recipe, list them under `image.with`.",
    ),
    "software": (
        "these files of the host's software, which the bundle lacks",
        "Build again: this project's next build takes them, apart from the site's settings and what is private. "
        "To freeze one of those, list it under `image.with`.",
    ),
    "code": (
        "these files, which the checkout has and the bundle lacks",
        "Build again. If the build leaves one out, list it under `code.include`, or declare it with --input.",
    ),
    "temporary": (
        "these paths, which the job's private /tmp hides",
        "Declare each under `inputs`, or build with --input NAME=PATH.",
    ),
    "data": (
        "these paths, which the host has and the run did not see",
        "Declare each under `inputs`, or build with --input NAME=PATH. An isolated run has a home of its own.",
    ),
}


def warnings(run: Run, points: Sequence[Run] = ()) -> Iterator[str]:
    """One text of several lines for each kind. Those of a sweep are for all of its `points`."""
    records = [part.record for part in points or [run]]
    for kind, (what, fix) in _MISSES.items():
        if paths := list(dict.fromkeys(m.path for record in records for m in record.missed if m.kind == kind)):
            yield _listing(f"the run missed {what}:", paths, len(paths), fix)
    loaded = {path for part in points or [run] for path in _unfrozen(part)}
    if loaded:
        count = max(len(loaded), *(record.unfrozen_count for record in records))
        place = os.path.join(
            run.folder.path, "points/N" if points else "", run.folder.unfrozen.relative_to(run.folder.path)
        )
        fix = f"Copies are in {place}. If you built this bundle, the project's next build freezes them; "
        fix += "to say so in the recipe, list their folders under `code`."
        yield _listing("the run loaded code that is not frozen:", sorted(loaded), count, fix)


def _unfrozen(run: Run) -> Sequence[str]:
    record = run.record
    return unfrozen.names(run.folder) if record.state in LIVE_STATES else record.unfrozen


def _listing(heading: str, paths: Sequence[str], count: int, fix: str) -> str:
    shown = [path if path.isprintable() else ascii(path) for path in paths[:_LISTED]]
    more = [f"and {count - len(shown):,} more"] if count > len(shown) else []
    return "\n".join([heading, *(f"    {line}" for line in (*shown, *more)), f"  {fix}"])
