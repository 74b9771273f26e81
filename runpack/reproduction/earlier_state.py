"""Works out what each path of the original's notes must be in a reproduction: what it was before the original ran."""

from __future__ import annotations

import functools
import os
import posixpath
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runpack.agent.watcher.notes import WRITES, Stamp, Use
from runpack.base.files import is_within
from runpack.base.report import Reporter
from runpack.base.walk import Found, Tree
from runpack.bundle.archive import Member
from runpack.bundle.fingerprint import is_complete
from runpack.bundle.store import Store
from runpack.paths.fingerprint import COMPLETE, UNDECLARED, digest_as_of, digest_of_start
from runpack.reproduction.relocation import Relocation
from runpack.runs import hub
from runpack.runs.files import READS, Files, FileUse, holder_of, is_bytecode, upwards

UNREADABLE = 0o200  # so that a program which does read a file of zeros fails, and does not train on them


@dataclass(frozen=True)
class Content:
    """A file that is made in a stand-in: from a part of another file, from `text`, or else of zeros."""

    size: int = 0
    modified: int | None = None
    source: Member | None = None
    text: bytes = b""
    mode: int = 0o644


@dataclass(frozen=True)
class HostFile:
    """A file that is shown as the host has it now."""

    is_read: bool = True
    is_private: bool = False
    is_named: bool = True  # by a note, and not only by its folder's listing


@dataclass(frozen=True)
class Link:
    text: str


@dataclass(frozen=True)
class Folder:
    is_listed: bool = False
    is_whole: bool = False  # the notes do not tell which of its files matter


Node = Content | HostFile | Link | Folder


@dataclass
class EarlierState:
    nodes: dict[str, Node] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)  # what must not be there
    unlike_host: set[str] = field(default_factory=set)  # folders that are written to, or that the host has otherwise
    changes: dict[str, str] = field(default_factory=dict)  # how each of the host's files has drifted
    additions: set[str] = field(default_factory=set)  # to folders that were listed
    forgotten: list[str] = field(default_factory=list)  # files whose earlier content is gone
    withheld: list[str] = field(default_factory=list)  # settings and caches that a stranger's run goes without


class Rewinder:
    """Fills an EarlierState. It reads only the files that the notes name, and the times of those in their crowds."""

    def __init__(
        self, files: Files, relocation: Relocation, is_noted: Callable[[str], bool], store: Store, reporter: Reporter
    ) -> None:
        self._files, self._relocation, self._is_noted, self._store = files, relocation, is_noted, store
        self._where, self._reporter = relocation.where, reporter
        self._entries = [e for e in files.entries if is_noted(e.path) and not is_bytecode(e.path)]
        self._listed = {entry.path for entry in self._entries if entry.has(Use.LISTED)}
        written = [entry for entry in self._entries if entry.is_written]
        self._written = {path for entry in written for path in (entry.path, posixpath.dirname(entry.path))}
        self._written_whole = {entry.path for entry in written if entry.files or not entry.was_there}
        self._start = min((start for start, _ in files.spans), default=0)
        self._state = EarlierState()

    def rewind(self, code: Mapping[str, Content], left_out: Collection[str]) -> EarlierState:
        """`code` has the copies of unfrozen code, and `left_out` the host's folders that hold nobody's data."""
        state, entries = self._state, [entry for entry in self._entries if entry.path not in code]
        self._relocation.look_in_own_home(entry for entry in entries if entry.is_input or hub.parse(entry.path))
        # Without its cache, a library reads the sources whose times it had only checked.
        cached = (e for e in entries if e.is_input and e.before and e.before.size and not e.is_written)
        lacks_cache = any(self._is_in_cache(e.path) and not os.path.exists(self._where(e.path)) for e in cached)
        self._check_presence([entry for entry in entries if self._is_needed(entry, lacks_cache)])
        for entry in entries:
            if entry.files:
                self._crowd(entry, left_out)
            elif not entry.was_there:
                self._absent(entry)
            elif entry.is_folder:
                self._folder(entry)
            else:
                self._file(entry)
            if entry.is_written or hub.parse(entry.path):  # a library may want a lock or a newer revision
                state.unlike_host.add(
                    entry.path if entry.is_folder and entry.was_there else posixpath.dirname(entry.path)
                )
        for entry in (entry for entry in entries if entry.is_written and not entry.was_there):
            above = [folder for folder in upwards(entry.path) if folder in state.hidden]
            state.nodes.setdefault(posixpath.dirname(above[-1] if above else entry.path), Folder())
        for entry in (entry for entry in entries if entry.file_names is not None):
            self._listing(entry, entry.file_names or ())
        for path, revision in self._files.hub_refs.items():
            self._put(path, Content(len(revision), text=revision.encode()))
        for path, content in code.items():
            self._put(path, content)
        for path, text in self._files.links.items():
            self._link(path, text)
        return state

    def _is_needed(self, entry: FileUse, even_unread: bool) -> bool:
        if (found := hub.parse(entry.path)) and found.revision:
            return entry.was_there and entry.has(READS) and (found.is_in_snapshot or bool(entry.files))
        has_content = entry.files or (entry.before.size if entry.before else entry.file_names is None)
        is_optional = entry.is_written or entry.is_private or self._files.is_cache(entry.path)
        return bool((entry.is_input or (even_unread and entry.before)) and has_content) and not is_optional

    def _is_in_cache(self, path: str) -> bool:
        return self._files.is_cache(path) and not (self._files.is_setting(path) or hub.parse(path))

    def _check_presence(self, needed: list[FileUse]) -> None:
        """A program that lists a folder can do without one of its files, so that is only drift."""
        gone = [entry for entry in needed if not os.access(self._where(entry.path), os.R_OK)]
        alive = {posixpath.dirname(entry.path) for entry in needed if os.access(self._where(entry.path), os.R_OK)}
        missing = [e for e in gone if posixpath.dirname(e.path) not in alive & self._listed or hub.parse(e.path)]
        self._relocation.refuse_missing(missing, [entry.path for entry in needed])

    def _put(self, path: str, node: Node) -> None:
        """Something that the host does not have like this."""
        if self._is_noted(path):
            self._state.nodes[path] = node
            self._state.unlike_host.add(posixpath.dirname(path))

    def _absent(self, entry: FileUse) -> None:
        self._state.hidden.add(entry.path)
        if os.path.lexists(self._where(entry.path)):
            self._state.unlike_host.add(posixpath.dirname(entry.path))

    def _link(self, path: str, text: str) -> None:
        place = self._where(path)
        if os.path.islink(place) and os.readlink(place) == text and self._is_noted(path):
            self._state.nodes[path] = Link(text)
        elif holder_of(path, self._relocation.moved) and os.path.exists(place) and not os.path.islink(place):
            self._state.nodes[path] = Folder(is_whole=True) if os.path.isdir(place) else HostFile()  # a plain copy
        else:
            self._put(path, Link(text))

    def _folder(self, entry: FileUse) -> None:
        is_listed, place = entry.has(Use.LISTED), self._where(entry.path)
        is_whole = (is_listed and entry.file_names is None and self._may_have(entry)) or self._is_whole(entry.path)
        if os.path.isdir(place):
            self._state.nodes[entry.path] = Folder(is_listed, is_whole)
        else:
            self._put(entry.path, Folder())
        if is_whole and os.path.isdir(place) and self._is_later(entry.path, os.stat(place).st_mtime):
            self._state.changes[f"{entry.path}/"] = "unverified"

    def _listing(self, entry: FileUse, file_names: tuple[str, ...]) -> None:
        """Give each name that the program saw something to stand for it."""
        state, place = self._state, self._where(entry.path)
        present = set(os.listdir(place)) if os.path.isdir(place) and os.access(place, os.R_OK) else set()
        for name in (*file_names, *entry.folder_names):
            if (path := f"{entry.path}/{name}") in state.nodes or path in state.hidden or not self._is_noted(path):
                continue
            if name not in present:
                self._put(path, Content(mode=UNREADABLE) if name in file_names else Folder())
            else:
                state.nodes[path] = HostFile(is_read=False, is_named=False) if name in file_names else Folder()
        added = (f"{entry.path}/{name}" for name in present - {*file_names, *entry.folder_names, "__pycache__"})
        state.additions.update(path for path in added if path not in state.hidden and self._is_noted(path))

    def _file(self, entry: FileUse) -> None:
        assert entry.before
        state, place, (size, modified, _) = self._state, self._where(entry.path), entry.before
        status = os.stat(place) if os.path.isfile(place) and os.access(place, os.R_OK) else None
        is_read = entry.is_input or entry.has(Use.APPENDED)
        if (
            entry.has(Use.SEEN)
            and not is_read
            and not entry.is_written
            and os.path.islink(place)
            and not hub.parse(entry.path)
        ):
            self._link(entry.path, "." if self._relocation.danger(place) else os.readlink(place))
        elif entry.is_written and (renamed := self._renamed(entry)):
            whole = Member(Path(renamed), 0, size)
            self._put(entry.path, Content(size, modified, whole, mode=os.stat(renamed).st_mode | 0o600))
        elif not is_read and entry.is_written:
            self._put(entry.path, Content(size, modified))  # only its name, its size and its time have mattered
        elif not is_read and (not status or self._relocation.danger(place)):
            self._put(entry.path, Content(size, modified, mode=UNREADABLE))
        elif not size and not (status and status.st_size and not entry.is_written):
            self._put(entry.path, Content(0, modified))
        elif entry.is_written:
            self._rewritten(entry, status if self._may_have(entry) else None)
        elif not (status and self._may_have(entry)):
            self._absent(entry)
            # Everyone's caches differ, and a library fills its own.
            if self._relocation.is_trusted or not self._is_in_cache(entry.path):
                state.changes[entry.path] = "removed"
        else:
            state.nodes[entry.path] = HostFile(is_read, entry.is_private)
            state.changes |= {entry.path: how} if (how := self._change(entry, status)) else {}

    def _renamed(self, entry: FileUse) -> str | None:
        """Where the host has the file that the original set aside, as in `mv last.pt previous.pt`."""
        assert entry.before
        found = self._left_by_original.get(entry.before[:2], [])
        is_plain = len(found) == 1 and found[0] != self._where(entry.path) and not entry.is_private
        return found[0] if is_plain and not self._relocation.danger(found[0]) else None

    @functools.cached_property
    def _left_by_original(self) -> dict[tuple[int, int], list[str]]:
        """The files that it wrote or renamed into place, by their size and time now."""
        found: dict[tuple[int, int], list[str]] = {}
        for place in (self._where(entry.path) for entry in self._entries if entry.is_written):
            if os.path.isfile(place) and os.access(place, os.R_OK):
                found.setdefault(Stamp.of(os.stat(place))[:2], []).append(place)
        return found

    def _rewritten(self, entry: FileUse, status: os.stat_result | None) -> None:
        assert entry.before
        place, (size, modified, _) = self._where(entry.path), entry.before
        if not status:
            is_there = False
        elif entry.digest and digest_of_start(place, size) == entry.digest:  # appended to, or only opened
            is_there = True
        elif Stamp.of(status)[:2] == (size, modified) or holder_of(entry.path, self._relocation.moved):
            is_there, size = True, status.st_size
        else:
            is_there = entry.uses & WRITES == Use.APPENDED and not entry.digest and status.st_size >= size
        if is_there and status:
            self._put(entry.path, Content(size, modified, Member(Path(place), 0, size), mode=status.st_mode | 0o600))
        else:
            self._absent(entry)
            self._state.forgotten += [entry.path] * (entry.is_input or not self._files.is_cache(entry.path))

    def _change(self, entry: FileUse, status: os.stat_result) -> str | None:
        assert entry.before
        if (now := Stamp.of(status)) == entry.before or not any(
            entry.before[1:]
        ):  # an archive has no times of settings
            return None
        if now.size != entry.before.size:
            return "changed"
        if hub.parse(entry.path) or (not entry.is_input and now.modified == entry.before.modified):
            return None
        effort = COMPLETE if is_complete(entry.digest) else UNDECLARED
        digest = digest_as_of(self._where(entry.path), now, effort, self._store) if entry.digest else ""
        return entry.change_to(entry.model_copy(update={"before": now, "digest": digest}))

    def _is_personal(self, entry: FileUse) -> bool:
        """Whether it is of the kind that each user has for themselves."""
        return entry.is_private or (self._files.is_cache(entry.path) and not hub.parse(entry.path))

    def _may_have(self, entry: FileUse) -> bool:
        place = self._where(entry.path)
        if not (os.path.exists(place) and (danger := self._relocation.danger(place))):
            return True
        if not self._is_personal(entry) and entry.is_input:
            raise self._relocation.refuse(entry.path, danger)
        self._state.withheld.append(entry.path)
        return False

    def _is_whole(self, path: str) -> bool:
        return isinstance(known := self._state.nodes.get(path), Folder) and known.is_whole

    def _is_later(self, path: str, moment: float) -> bool:
        """Whether it is not the original that changed `path` at that time, and not before the original's start."""
        if moment <= self._start:
            return False
        return not (self._is_during(moment) and (path in self._written or holder_of(path, self._written_whole)))

    def _is_during(self, moment: float) -> bool:
        return any(start < moment <= end + 1 for start, end in self._files.spans)

    def _crowd(self, entry: FileUse, left_out: Collection[str]) -> None:
        """The notes do not name its files, so their times tell the original's results and the later changes."""
        state, top = self._state, self._where(entry.path)
        is_looked_at = entry.uses & ~(WRITES | Use.MISSED)
        if not entry.was_there or holder_of(entry.path, state.hidden):
            return
        if not (os.path.isdir(top) and (is_looked_at or self._relocation.is_trusted) and self._may_have(entry)):
            self._put(entry.path, Folder())
            return
        state.nodes[entry.path] = Folder(is_whole=True)
        folders, kept = [], set[str]()
        inputs = [other for other in self._entries if other.is_input]
        is_read = any(is_within(e.path, entry.path) or (e.files and is_within(entry.path, e.path)) for e in inputs)
        with self._reporter.task(f"Looking for changes in {top}"):
            for path, found in self._below(entry.path, left_out):
                modified = found.status.st_mtime
                if entry.is_written and modified > self._start and found.is_folder:
                    folders.append(path)
                elif entry.is_written and modified > self._start and (self._is_during(modified) or not is_read):
                    state.hidden.add(path)
                    state.unlike_host.add(posixpath.dirname(path))
                else:
                    kept.update(upwards(path) if entry.is_written else ())
                    self._judge_by_times(path, found, bool(is_looked_at))
        state.unlike_host.update(folders)
        state.hidden.update(folder for folder in folders if folder not in kept)

    def _judge_by_times(self, path: str, found: Found, is_looked_at: bool) -> None:
        status = found.status
        if stat.S_ISLNK(status.st_mode) and os.path.exists(found.location):
            status = os.stat(found.location)
            self._follow(path)
        if is_looked_at and self._is_later(path, status.st_ctime) and not hub.parse(path):
            self._state.changes.setdefault(path + "/" * found.is_folder, "unverified")

    def _follow(self, link: str) -> None:
        """Show what a link in a crowd leads to."""
        path, place = link, self._where(link)
        while os.path.islink(place):
            text = os.readlink(place)
            self._state.nodes.setdefault(path, Link(text))
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), text))
            place = os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(place)), text))
            if not self._is_noted(path) or not os.path.exists(place):
                return
        if danger := self._relocation.danger(place):
            raise self._relocation.refuse(link, f"leads to {place}, and that {danger}")
        if os.path.realpath(self._where(path)) != os.path.realpath(place):
            self._relocation.places[path] = place
        self._state.nodes.setdefault(path, Folder(is_whole=True) if os.path.isdir(place) else HostFile())

    def _below(self, folder: str, left_out: Collection[str]) -> Iterator[tuple[str, Found]]:
        top = os.path.realpath(self._where(folder))
        skipped = {path[len(top) + 1 :] for path in left_out if path.startswith(f"{top}/")}
        for found in Tree(top, left_out=skipped).walk(follow_links=False):
            yield f"{folder}/{found.path}", found
