"""The files by which a few tasks of a job array share out the points of a sweep. job/plan/turns.sh is the other side.

Each such submission has a folder below `.runpack/turns`, with:

    points        the number of each point, in order. Task J of the array begins with the one in place J
    task-J        the place that task J has reached since
    N.claimed/    made by the task that takes point N
    N.begun/      made by that task as it starts the point, or by a cancel that comes first
    N.cancelled   the point is not to start, or to start again
    N.passed      the task has done with it
    failed        some point will not complete
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from pathlib import Path

from runpack.runs import events
from runpack.runs.folder import RunFolder


def arrange(sweep: RunFolder, indexes: Sequence[int]) -> str:
    """Put these points in line, and return the submission's name."""
    name = secrets.token_hex(4)
    _folder(sweep, name).mkdir(parents=True)
    (_folder(sweep, name) / "points").write_text("".join(f"{index}\n" for index in indexes))
    for index in indexes:
        events.append(sweep.point(index), "waiting", name)
    return name


def exclude(sweep: RunFolder, name: str, indexes: Sequence[int]) -> None:
    """Keep this submission's tasks from points that others are to run."""
    for index in indexes:
        (_folder(sweep, name) / f"{index}.cancelled").touch()


def withdraw(sweep: RunFolder, name: str, index: int) -> bool:
    """Take a point out of the line. False if a task has begun it."""
    folder = _folder(sweep, name)
    (folder / "failed").touch()
    (folder / f"{index}.cancelled").touch()
    try:
        (folder / f"{index}.begun").mkdir()
    except FileExistsError:
        return False
    events.append(sweep.point(index), "passed", name)
    return True


def _folder(sweep: RunFolder, name: str) -> Path:
    return sweep.private / "turns" / name
