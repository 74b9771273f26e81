"""A run's name, tags and note. Changes are appended to a file of their own, so no save of the record loses one."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Sequence

from runpack.base.errors import DamagedError, RunpackError
from runpack.base.model import Model
from runpack.base.regex import Regex
from runpack.bundle.manifest import parse_saved
from runpack.runs.folder import RunFolder
from runpack.runs.record import Record

LAST = "last"
WORD = Regex(r"\w[\w.+=-]{0,99}")  # which needs no quotes in a shell
_RULE = "Use up to 100 letters, digits and _ . + = -, and begin with a letter or a digit."


class Change(Model):
    point: int | None = None  # of a sweep. None is the whole run
    name: str | None = None
    note: str | None = None
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


def check_name(name: str) -> None:
    if not WORD.fullmatch(name):
        raise RunpackError(f"{name!r} cannot be the name of a run", _RULE)
    if name == LAST or re.fullmatch(r"\d+(_\d+)?|[0-9a-f]{8}(\.\d+)?", name):
        meaning = "the last run" if name == LAST else "the id of a job or a run"
        raise RunpackError(f'"{name}" cannot be the name of a run, as it stands for {meaning}', f"Try run-{name}.")


def checked_tags(typed: Iterable[str]) -> tuple[str, ...]:
    """Commas separate tags too."""
    tags = sorted({tag for text in typed for tag in text.split(",")})
    for tag in tags:
        if not WORD.fullmatch(tag):
            raise RunpackError(f"{tag!r} cannot be a tag", _RULE)
    return tuple(tags)


def append(whole: RunFolder, change: Change) -> None:
    """`whole` is the folder of the run, or of the sweep above it."""
    with whole.labels.open("ab") as file:
        file.write(b"\n" + change.to_json(indent=None))  # even after a line that a full disk cut short


def changes(whole: RunFolder) -> Sequence[Change]:
    try:
        return _parsed(whole.labels.read_bytes(), str(whole.labels))
    except FileNotFoundError:
        return ()


@functools.lru_cache(maxsize=1)  # each point of a sweep asks for the same
def _parsed(content: bytes, label: str) -> Sequence[Change]:
    found = []
    for line in filter(None, content.split(b"\n")):
        with contextlib.suppress(DamagedError):  # half written
            found.append(parse_saved(Change, line, label))
    return tuple(found)


def applied(record: Record, whole: RunFolder) -> Record:
    """The record with its present labels. A point has its sweep's, and its own on top of them."""
    own = (change for change in changes(whole) if change.point in (None, record.point_index))
    for change in sorted(own, key=lambda change: change.point is not None):
        tags = tuple(sorted({*record.tags, *change.added} - {*change.removed}))
        note = record.note if change.note is None else change.note
        record = record.model_copy(update={"name": change.name or record.name, "note": note, "tags": tags})
    return record
