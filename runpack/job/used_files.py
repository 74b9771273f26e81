"""Merges the watcher's notes from all nodes, steps and attempts into what a run did with the host's files."""

from __future__ import annotations

import contextlib
import functools
import getpass
import json
import math
import os
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path

from runpack.agent.layout import BORROWED
from runpack.agent.watcher.folding import fold
from runpack.agent.watcher.hazards.caches import is_workplace
from runpack.agent.watcher.notes import WRITES, Note, Stamp, Use
from runpack.agent.watcher.spec import Holder, WatchSpec
from runpack.base.files import is_within
from runpack.base.regex import Regex
from runpack.paths import filetypes
from runpack.runs import hub, notes
from runpack.runs.catalog import Run
from runpack.runs.files import READS, Files, FileUse, holder_of
from runpack.runs.results.span import Span

_NOTED = (Holder.HOST, Holder.SHARED)
_CACHE_VARIABLE = Regex(r"\w*CACHE\w*|(TORCH|KERAS|XDG_CONFIG|XDG_STATE)_HOME|MPLCONFIGDIR|\w+_EXTENSIONS_DIR")
_IN_TORCH_HOME = ("hub", "kernels")
_MOST_NOTES = 10_000
_MOST_LINKS = 40  # in one path, as in the kernel
_REVISION = Regex(r"[0-9a-f]{40}")


class UsedFiles:
    """A run's notes so far, by their paths in the container."""

    def __init__(self, run: Run, spec: WatchSpec, variables: Mapping[str, str], span: Span) -> None:
        self._run, self._spec, self._variables, self._span = run, spec, variables, span
        self._links: dict[str, str] = {}
        self._sources: dict[str, str] = {}  # where the run found each file
        self._blobs: dict[str, str] = {}  # where the files of models lead
        self._read: set[str] = set()
        self._link_at = functools.cache(self._read_link)

    @classmethod
    def of(cls, run: Run, span: Span) -> UsedFiles | None:
        """None for a run that an earlier release started."""
        try:
            settings = json.loads(os.fsdecode(run.folder.settings.read_bytes()))
            variables = {name: value for group in settings["groups"] for name, value in group["variables"].items()}
            return cls(run, WatchSpec.from_json(settings["watch"]), variables, span)
        except (FileNotFoundError, KeyError, ValueError):
            return None

    def location(self, path: str) -> str:
        """Where on the host the run's mounts have `path`. Empty if that is the image, or a folder that is gone."""
        area = self._spec.area_of(path)
        return area.source and area.source + path[len(area.point) :]

    def source(self, path: str) -> str:
        """Where on the host the run read `path`, which for a borrowed file is not where it would write it."""
        return self._sources.get(path) or self.location(path)

    @functools.cached_property
    def files(self) -> Files:
        """With no digests and no listings."""
        merged: dict[tuple[str, bool], Note] = {}
        reports, unwatched, found = 0, set[str](), dict[Note, None]()
        for report in notes.read(self._run.folder):
            reports += 1
            unwatched.update(name for name in report.unwatched if not filetypes.leaves_no_results(name))
            found |= dict.fromkeys(note for note in report.notes if _is_sound(note))
            found = _folded(found) if len(found) > 2 * _MOST_NOTES else found
        for note in found:
            if self._spec.area_of(note.real).holder in _NOTED or _is_borrowed(note.real):
                self._add(note, merged)
            elif note.files and note.uses & WRITES:  # so scattered that their folder says nothing
                unwatched.add("the job")
        if self._span.end < math.inf and reports < max(notes.count(self._run.folder), 1):
            unwatched.add("the job")
        written = {path for (path, _), note in merged.items() if note.uses & WRITES & ~Use.UPDATED}
        settled = filter(None, (self._with_kind(note) for _, note in sorted(merged.items())))
        entries = [self._entry(note, written) for note in settled]
        origins = Files.saved(self._run.folder.origins) or Files()
        mounted = {a.point: a.source for a in self._spec.areas if a.holder in _NOTED and not _is_borrowed(a.point)}
        stand_ins = {point: source for point, source in mounted.items() if is_within(source, self._run.folder.path)}
        places = {point: source for point, source in mounted.items() if point not in stand_ins} | origins.places
        caches, home = sorted({*origins.caches, *self._caches(entries)}), self.follow(self._spec.home)
        return Files(
            entries=tuple(filter(None, map(self._as_in_hub, entries))),
            links={link: text for link, text in self._links.items() if link not in written},
            places=places,
            stand_ins=stand_ins,
            hub_refs=dict(self._hub_refs(entries)),
            names=origins.names,
            caches=tuple(caches),
            home=home,
            spans=(*origins.spans, *((start, min(end, 1e18)) for start, end in self._span.attempts)),
            unwatched=tuple(sorted(unwatched)),
        )

    def _add(self, note: Note, merged: dict[tuple[str, bool], Note]) -> None:
        path = self._identify(note)
        if self._spec.area_of(path).holder not in _NOTED and not _is_borrowed(note.real):
            return
        if self._spec.area_of(path).holder is Holder.CODE:  # what it wrote there is its own copy
            note = note._replace(uses=note.uses & ~WRITES)
        self._blobs |= {path: note.real.removeprefix(BORROWED)} if hub.parse(path) else {}
        self._read.update([path] if note.uses & READS else [])
        known = merged.get(key := (path, bool(note.files))) or Note(path, path, Use(0))
        before = min(filter(None, (known.before, note.before)), key=lambda stamp: stamp.changed, default=None)
        if before and before != known.before:
            self._sources[path] = self.location(note.real)
        # Each node may have read all of a crowd, or its share.
        files = max(known.files, note.files)
        merged[key] = Note(path, path, known.uses | note.uses, before, known.is_folder or note.is_folder, files)

    def _identify(self, note: Note) -> str:
        folder, name = posixpath.split(note.path)
        if note.path == note.real or posixpath.join(self.follow(folder), name) == note.real:
            return note.real.removeprefix(BORROWED) or "/"
        path = self.follow(note.path)
        if path == note.real or _is_borrowed(note.real) or ((found := hub.parse(path)) and found.revision):
            return path.removeprefix(BORROWED) or "/"
        link, target = posixpath.normpath(note.path), note.real  # the link has changed since
        while posixpath.basename(link) == posixpath.basename(target) and min(link.count("/"), target.count("/")) > 1:
            link, target = posixpath.dirname(link), posixpath.dirname(target)
        link = posixpath.join(self.follow(posixpath.dirname(link)), posixpath.basename(link))
        if self._spec.area_of(link).holder in _NOTED and not is_within(target, link):
            self._links[link] = target
        return note.real

    def follow(self, path: str) -> str:
        """`path` with its links followed as in the container, up to one that stands for a borrowed file."""
        done, waiting, followed = "", path.split("/")[::-1], 0
        while waiting:
            if (name := waiting.pop()) in ("", ".", ".."):
                done = done.rpartition("/")[0] if name == ".." else done
            elif followed < _MOST_LINKS and (text := self._link_at(f"{done}/{name}")):
                if self._spec.area_of(f"{done}/{name}").holder in _NOTED:
                    self._links.setdefault(f"{done}/{name}", text)
                done, followed = "" if text.startswith("/") else done, followed + 1
                waiting += text.split("/")[::-1]
            else:
                done = f"{done}/{name}"
        return done or "/"

    def _read_link(self, path: str) -> str:
        is_in_snapshot = (found := hub.parse(path)) and found.is_in_snapshot
        with contextlib.suppress(OSError):
            if self._spec.area_of(path).point != path and not is_in_snapshot:
                return "" if _is_borrowed(text := os.readlink(self.location(path))) else text
        return ""

    def _with_kind(self, note: Note) -> Note | None:
        """A look at a link tells nothing of what it leads to. A socket or a device is no file of the run's."""
        if note.before or note.is_folder or note.files or note.uses & (WRITES | Use.MISSED):
            return note
        if os.path.isdir(source := self.source(note.path)):
            return note._replace(is_folder=True)
        stamp = _stamp_at(source)
        return note._replace(before=stamp) if stamp and stamp.changed < self._span.start * 1e9 else None

    def _entry(self, note: Note, written: set[str]) -> FileUse:
        before, start = note.before, self._span.start * 1e9
        # One process found what another had just made.
        if before and before.changed >= start and note.uses & (Use.CREATED | Use.MISSED):
            before = None
        if before and before.modified >= start and holder_of(note.path, written):
            before = None
        is_folder = note.is_folder or bool(note.files)
        return FileUse(path=note.path, uses=int(note.uses), is_folder=is_folder, files=note.files, before=before)

    def _as_in_hub(self, entry: FileUse) -> FileUse | None:
        """A model is an input even if the run downloaded it. How the cache stores it is of no account."""
        if not (found := hub.parse(entry.path)):
            return entry
        if entry.files and entry.was_there:  # blobs are reached through the snapshots beside them
            path = f"{found.cache}/{found.folder}" if found.part == "blobs" else entry.path
            return entry.model_copy(update={"path": path, "uses": entry.uses & ~int(WRITES) | int(Use.READ)})
        if entry.files or found.part not in ("snapshots", ".no_exist"):
            return None
        before, uses = entry.before, entry.uses & ~int(WRITES | Use.MISSED) | int(Use.SEEN)
        if entry.is_folder:
            return entry.model_copy(update={"uses": uses})
        if entry.is_written or self._blobs.get(entry.path) in self._read:  # some libraries follow the link themselves
            uses |= int(Use.READ)
        if entry.is_written:
            before = _stamp_at(self.source(entry.path))
        return entry.model_copy(update={"uses": uses, "before": before}) if before else None

    def _hub_refs(self, entries: list[FileUse]) -> Iterator[tuple[str, str]]:
        """The revision of each branch that the run looked up. The branch may have moved on since."""
        used = hub.revisions(filter(None, map(self._as_in_hub, entries)))
        for entry in entries:
            if (found := hub.parse(entry.path)) and found.part == "refs" and entry.has(READS | WRITES):
                revisions, now = used.get(found.repository, ()), ""
                with contextlib.suppress(OSError):
                    if os.path.isfile(file := self.source(entry.path)) and os.path.getsize(file) < 100:
                        now = Path(file).read_text(errors="replace").strip()
                revision = revisions[0] if len(revisions) == 1 and now not in revisions else now
                if _REVISION.fullmatch(revision) and not entry.is_folder and (now or entry.before):
                    yield entry.path, revision

    def _caches(self, entries: list[FileUse]) -> Iterator[str]:
        for found in filter(None, (hub.parse(entry.path) for entry in entries)):
            yield from hub.folders_around(found)
        for name, value in self._variables.items():
            if value.startswith("/") and "\0" not in value and (name == "HF_HOME" or _CACHE_VARIABLE.fullmatch(name)):
                folder = self.follow(value)
                if name == "HF_HOME":
                    yield from hub.folders_of_home(folder.rstrip("/"))
                elif name == "TORCH_HOME":
                    yield from (posixpath.join(folder, part) for part in _IN_TORCH_HOME)
                elif not is_workplace(folder, self.follow(self._spec.home), getpass.getuser()):
                    yield folder


def _is_sound(note: Note) -> bool:
    """The program can write reports too."""
    is_absolute = all(path.startswith("/") and "\0" not in path for path in (note.path, note.real))
    is_normal = posixpath.normpath(note.real) == note.real and not note.real.startswith("//")
    return is_absolute and is_normal and note.files >= 0 and 0 <= note.uses < 1 << 16


def _folded(notes: dict[Note, None]) -> dict[Note, None]:
    """Each node's report is bounded, but a thousand nodes may each have read other files."""
    of_models = dict.fromkeys(note for note in notes if hub.parse(note.path))
    return of_models | dict.fromkeys(fold([note for note in notes if note not in of_models], _MOST_NOTES))


def _is_borrowed(path: str) -> bool:
    return is_within(path, BORROWED)


def _stamp_at(location: str) -> Stamp | None:
    return Stamp.of(os.stat(location)) if os.path.isfile(location) else None
