"""Turns the table's entries into notes: follows their links, and keeps what says something about the host."""

from __future__ import annotations

import os
import re
import time
from typing import Iterable, Iterator, Mapping, Sequence

from .. import layout
from .notes import WRITES, Note, Stamp, Use
from .spec import Holder, WatchSpec
from .table import Entry, Flag

# Plain numbers, since arithmetic on an IntFlag is slow.
_WRITES, _MISSED, _CREATED = int(WRITES), int(Use.MISSED), int(Use.CREATED)
_READS = int(Use.SEEN | Use.READ | Use.LISTED | Use.STARTED)
_REPLACED, _REMOVED = int(Use.REPLACED), int(Use.REMOVED)
_MAX_DROPPED_LINKS = 50_000
_IMPORT_NOISE = re.compile(r"/(site-packages|dist-packages|lib(64)?/python[\d.]+t?)/")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_SYSTEM_LIBRARIES = ("/usr/local/lib", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib")


class Reader:
    """Remembers where each path led when it was first read, since a program may change its links later."""

    def __init__(self, spec: WatchSpec, library_path: str) -> None:
        self._spec, self._began = spec, time.time()
        self._library_folders = [*filter(os.path.isabs, library_path.split(":")), *_SYSTEM_LIBRARIES]
        self._first_reals: dict[str, str] = {}
        self._dropped_links: dict[str, str] = {}
        self._folders: dict[str, str] = {}
        self._holders: dict[str, Holder] = {area.point: area.holder for area in spec.areas}

    def remember_link(self, link: str) -> None:
        """Keep where a link leads, before the program removes or replaces it."""
        self._folders.clear()
        if len(self._dropped_links) < _MAX_DROPPED_LINKS:
            self._dropped_links.setdefault(self._real_name(link), os.path.realpath(link))

    def notes(self, entries: Sequence[Entry], stamps: Mapping[str, Stamp]) -> list[Note]:
        """`stamps` has those of the files that were replaced before the library could look at them."""
        self._follow_links(entries)
        writes, reads = [*self._writes(entries, stamps)], [*self._reads(entries)]
        crowds = [*self._crowds(entries)]
        found = [*writes, *_moved(entries, writes, self._began), *reads, *crowds, *self._behind_links(crowds, reads)]
        made = {note.real for note in found if int(note.uses) & _CREATED and not note.files}
        notes: dict[tuple[str, str], Note] = {}
        for note in filter(None, (_settled(note, note.real in made) for note in found if not note.files)):
            note = self._tidied(note)
            other = notes.get((note.path, note.real))
            notes[note.path, note.real] = other._replace(uses=other.uses | note.uses) if other else note
        others = map(self._tidied, [*(note for note in found if note.files), *self._misses(entries)])
        return list(filter(self._matters, [*notes.values(), *others]))

    def _follow_links(self, entries: Iterable[Entry]) -> None:
        """Find where the new entries led: through the links that are gone by now, too."""
        self._folders.clear()
        for entry in entries:
            path = _named(entry)
            if (
                (entry.flags | entry.crowd_uses) & _READS or path != entry.path
            ) and entry.path not in self._first_reals:
                self._first_reals[entry.path] = self._real(path)
        self._dropped_links.clear()
        self._folders.clear()

    def _reads(self, entries: Iterable[Entry]) -> Iterator[Note]:
        for entry in entries:
            real = self._first_reals.get(entry.path)
            if real and entry.flags & _READS and self.is_hosts(real):
                yield Note(entry.path, real, Use(entry.flags & _READS), entry.stamp, bool(entry.flags & Flag.FOLDER))

    def _writes(self, entries: Iterable[Entry], stamps: Mapping[str, Stamp]) -> Iterator[Note]:
        for entry in entries:
            if entry.flags & _WRITES:
                path = _named(entry)
                real = self._real_name(path) if path == entry.path else self._first_reals[entry.path]
                stamp = entry.stamp if self._first_reals.get(entry.path, real) == real else None
                if real in stamps and (not stamp or stamp.changed > stamps[real].changed):
                    stamp = stamps[real]
                if self.is_hosts(real):
                    yield Note(path, real, Use(entry.flags & _WRITES), stamp, bool(entry.flags & Flag.FOLDER))

    def _crowds(self, entries: Iterable[Entry]) -> Iterator[Note]:
        for entry in entries:
            for kind, calls in zip((_READS, _WRITES, _MISSED), entry.crowd_calls) if entry.crowd_uses else ():
                if entry.crowd_uses & kind:
                    real = self._first_reals[entry.path] if kind == _READS else self._real(entry.path)
                    yield Note(entry.path, real, Use(entry.crowd_uses & kind), None, True, max(calls, 1))

    def _behind_links(self, crowds: Iterable[Note], reads: Iterable[Note]) -> Iterator[Note]:
        """A crowd in a folder of the run's own may be of links. Those that were noted singly show where they lead."""
        own = [crowd for crowd in crowds if int(crowd.uses) & _READS and not self.is_hosts(crowd.real)]
        for crowd in own:
            below = (note for note in reads if note.path.startswith(crowd.path + "/"))
            folders = {os.path.dirname(note.real) for note in below}
            for folder in folders:
                yield Note(folder, folder, crowd.uses, None, True, max(crowd.files // len(folders), 1))

    def _misses(self, entries: Sequence[Entry]) -> Iterator[Note]:
        """What is still not there, less the steps of a search for a program or library that ended well."""
        searched = {_name(entry.path) for entry in entries if entry.flags & (Flag.IN_SEARCH | Flag.LIBRARY)}
        hits = (entry.path for entry in entries if entry.flags & _READS and _name(entry.path) in searched)
        found = {_name(path) for path in hits if _LIBRARY.search(path) or _is_program(path)}
        not_started = {_name(entry.path) for entry in entries if entry.flags & Flag.NOT_STARTED}
        for entry in entries:
            name, is_search = _name(entry.path), entry.flags & Flag.IN_SEARCH
            if entry.flags & Flag.LIBRARY and name not in found:
                paths = (f"{folder.rstrip('/')}/{name}" for folder in self._library_folders)
                yield from (Note(path, self._real(path), Use.MISSED) for path in paths)
            if entry.flags & (_READS | _WRITES | _MISSED) != _MISSED or (is_search and name in found):
                continue
            if "/__pycache__" not in entry.path and not os.path.exists(entry.path):
                is_start = entry.flags & Flag.NOT_STARTED or (is_search and name in not_started)
                yield Note(entry.path, self._real(entry.path), Use.MISSED | Use.STARTED if is_start else Use.MISSED)

    def _tidied(self, note: Note) -> Note:
        """Without `..` in its path, unless that passes through a link."""
        if "/.." in note.path and self._real(os.path.normpath(note.path)) == note.real:
            return note._replace(path=os.path.normpath(note.path))
        return note

    def _matters(self, note: Note) -> bool:
        if note.path.endswith("/.nccl.conf"):  # it describes a machine, so a reproduction must not be given this one
            return False
        if self.is_hosts(note.real):
            return True
        if not int(note.uses) & _MISSED or note.real.startswith((layout.AGENT + "/", "/proc/", "/sys/", "/dev/")):
            return False
        holder = self._holder(note.real)
        if holder is Holder.OWN:
            return note.real.startswith(layout.HOME + "/")  # the user's may have it
        return holder is not Holder.IMAGE or not _IMPORT_NOISE.search(note.real)

    def is_hosts(self, real: str) -> bool:
        return self._holder(real).is_hosts or real.startswith(layout.BORROWED + "/")

    def _holder(self, path: str) -> Holder:
        """As `WatchSpec.area_of` finds it, but once for each folder."""
        folder = path.rpartition("/")[0]
        if path not in self._holders and folder not in self._holders:
            self._holders[folder] = self._spec.area_of(folder).holder
        return self._holders.get(path) or self._holders[folder]

    def _real_name(self, path: str) -> str:
        """With the links followed in all but its last part."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self._real(folder).rstrip("/") if folder else ""
        return (os.path.dirname(self._folders[folder]) or "/") if name == ".." else f"{self._folders[folder]}/{name}"

    def _real(self, path: str) -> str:
        named = self._real_name(path)
        return self._dropped_links.get(named) or (os.path.realpath(named) if os.path.islink(named) else named)


def _moved(entries: Sequence[Entry], writes: Sequence[Note], began: float) -> Iterator[Note]:
    """What was written in a folder that has been renamed since, under its new name."""
    by_number = {entry.number: entry for entry in entries if entry.number}
    reals = {note.path: note.real for note in writes}
    homes: dict[str, list[str]] = {}
    for entry in entries:
        former, seen = entry, set()
        while entry.path in reals and former.origin in by_number and former.origin not in seen:
            seen.add(former.origin)
            former = by_number[former.origin]
            homes.setdefault(reals.get(former.path, former.path), []).append(entry.path)
    if not homes:
        return
    # These were there before the run, whatever has been moved into their place.
    old = {note.real for note in writes if note.uses & Use.REMOVED and not note.uses & Use.CREATED}
    new = {note.path for note in writes if note.uses & Use.CREATED}
    for note in writes:
        folder = note.real
        while folder:
            folder = folder.rpartition("/")[0]
            for home in homes.get(folder, ()):
                path, real = home + note.real[len(folder) :], reals[home] + note.real[len(folder) :]
                if note.uses != Use.REMOVED and (home in new or real not in old) and not _is_backup(real, note, began):
                    yield Note(path, real, Use.CREATED, None, note.is_folder)


def _is_backup(moved: str, note: Note, began: float) -> bool:
    """Whether an old folder was set aside first, and the file written in a new one of the same name."""
    try:
        return os.path.lexists(note.real) and os.lstat(moved).st_ctime < began
    except OSError:
        return False


def _settled(note: Note, is_made: bool) -> Note | None:
    """A note with what its path has come to. Of what the run both made and removed, only its folder tells."""
    uses = int(note.uses)
    if is_made:
        uses = uses & ~(_REPLACED | _REMOVED) | _CREATED
        if os.path.lexists(note.real):
            return note._replace(uses=Use(uses), before=None)
        folder = os.path.dirname(note.real)
        named = os.path.dirname(note.path) if _name(note.path) == _name(note.real) else folder
        return Note(named, folder, Use.UPDATED, None, True) if os.path.isdir(folder) else None
    if uses & _REMOVED and os.path.lexists(note.real):
        return note._replace(uses=Use(uses & ~_REMOVED | _REPLACED))
    return note


def _named(entry: Entry) -> str:
    return entry.path[:-2] if entry.path.endswith("/.") else entry.path


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)
