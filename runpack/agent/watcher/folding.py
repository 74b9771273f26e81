"""Keeps a report small, by putting one note in the place of all those below a crowded folder."""

from __future__ import annotations

import collections
import functools
import operator
from typing import Iterator

from .notes import WRITES, Note, Use

_WRITES, _MISSED, _STARTED = int(WRITES), int(Use.MISSED), int(Use.STARTED)
_SUBFOLDER = 8  # the most that a subfolder adds to how crowded its parent is
_MANY_CROWDS = 32


def fold(notes: list[Note], budget: int) -> list[Note]:
    """At most about `budget` notes. Reads, writes, misses and starts are folded apart, the most numerous first."""
    kinds: dict[int, list[Note]] = {}
    for note in notes:
        uses = int(note.uses)
        kind = _WRITES if uses & _WRITES else uses & (_MISSED if note.files else _MISSED | _STARTED)
        kinds.setdefault(kind, []).append(note)
    groups = sorted(map(_join_crowds, kinds.values()), key=len)
    folded: list[Note] = []
    for index, group in enumerate(groups):
        share = max((budget - len(folded)) // (len(groups) - index), 1)
        while len(group) > share:
            group = _merge(group, _most_crowded(group, len(group) - share))
        folded += group
    return sorted((part for note in folded for part in _apart(note)), key=lambda note: (note.path, note.uses))


def _join_crowds(notes: list[Note]) -> list[Note]:
    """A crowd takes in the single files below it, and many crowds in one folder become one."""
    while True:
        crowds = {note.real.rstrip("/") for note in notes if note.files}
        notes = _merge(notes, crowds) if crowds else notes
        parents = collections.Counter(note.real.rpartition("/")[0] for note in notes if note.files)
        full = {parent for parent, count in parents.items() if count >= _MANY_CROWDS}
        if not full:
            return notes
        notes = _merge(notes, full)


def _most_crowded(notes: list[Note], excess: int) -> set[str]:
    """Folders, none inside another, whose folding saves `excess` notes or a part of that."""
    direct = collections.Counter(note.real.rpartition("/")[0] for note in notes)
    counts = collections.Counter(direct)
    scores = {folder: float(count) for folder, count in direct.items()}
    largest_part: dict[str, int] = collections.Counter()
    for folder in sorted({above for each in direct for above in _upward(each) if above}, key=len, reverse=True):
        parent = folder.rpartition("/")[0]
        counts[parent] += counts[folder]
        scores[parent] = scores.get(parent, 0) + min(scores[folder], _SUBFOLDER)
        largest_part[parent] = max(largest_part[parent], counts[folder])
    # Where one subfolder holds most of the notes, it is that one which is crowded.
    candidates = [folder for folder, count in counts.items() if count > 1 and 2 * largest_part[folder] <= count]
    chosen: set[str] = set()
    above_chosen: set[str] = set()
    candidates.sort(key=lambda folder: (-scores[folder], -len(folder)))
    for folder in candidates:
        if excess <= 0 or 2 * scores[folder] < scores[candidates[0]]:
            break
        if folder not in above_chosen and chosen.isdisjoint(_upward(folder)):
            chosen.add(folder)
            above_chosen.update(_upward(folder))
            excess -= counts[folder] - 1
    return chosen or {""}


def _merge(notes: list[Note], folders: set[str]) -> list[Note]:
    @functools.lru_cache(maxsize=None)
    def outermost(folder: str) -> str | None:
        return min(folders.intersection(_upward(folder)), key=len, default=None)

    members: dict[str | None, list[Note]] = {}
    for note in notes:
        inside = note.real.rstrip("/") if note.files else note.real.rpartition("/")[0]
        members.setdefault(outermost(inside), []).append(note)
    crowds = [_crowd(folder, below) for folder, below in members.items() if folder is not None]
    return members.get(None, []) + crowds


def _crowd(folder: str, members: list[Note]) -> Note:
    first = max(members, key=lambda note: note.files)
    rest = first.real[len(folder) :]
    named = first.path[: len(first.path) - len(rest)] if first.path.endswith(rest) else folder
    uses = functools.reduce(operator.or_, {_as_crowd(int(note.uses)) for note in members})
    return Note(named or "/", folder or "/", Use(uses), None, True, sum(note.files or 1 for note in members))


def _as_crowd(uses: int) -> int:
    """To read what the run has made itself does not make the folder an input."""
    return uses & _WRITES if uses & int(Use.CREATED) else uses


def _apart(note: Note) -> list[Note]:
    """Files that were both read and written make two crowds."""
    if not (note.files and note.uses & WRITES and note.uses & Use.READ):
        return [note._replace(uses=note.uses & WRITES) if note.files and note.uses & WRITES else note]
    return [note._replace(uses=note.uses & WRITES), note._replace(uses=note.uses & ~WRITES)]


def _upward(folder: str) -> Iterator[str]:
    """A folder and those above it. The root is the empty text."""
    yield folder
    while folder:
        folder = folder.rpartition("/")[0]
        yield folder
