"""Finds the files that the original read on this host: where they were, or where they have been moved."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from runpack.base import hostpath
from runpack.base.errors import RunpackError
from runpack.base.files import is_within
from runpack.base.report import counted, human_size
from runpack.base.walk import Found
from runpack.bundle.path_kinds import kind_of
from runpack.paths import filetypes, trust
from runpack.paths.fingerprint import digest_of
from runpack.paths.inputs import Mounted
from runpack.runs import hub
from runpack.runs.files import Files, FileUse, holder_of, moved, upwards
from runpack.runs.home import Home

HOME = "home"  # for --path
_NAMED = 10  # of the missing paths


class Relocation:
    """`--path` can name a folder or file of the record's by its path, or by the name that the bundle gave it."""

    def __init__(self, files: Files, named: Sequence[Mounted], home: Home, is_trusted: bool, command: str) -> None:
        self.places = dict(files.places)
        self.moved: set[str] = set()  # by the user or the site
        self.is_trusted = is_trusted
        self._files, self._home, self._command = files, home, command
        self._named = {key: path for path in named if path.path for key in (path.path, path.name)}
        self._known = {folder for entry in files.entries for folder in upwards(entry.path)}
        self._granted: list[str] = []
        self._dangers: dict[str, str | None] = {}

    def where(self, path: str) -> str:
        return moved(path, self.places)

    def knows(self, key: str) -> bool:
        return key in self._named or self._path_of(key) is not None

    def move(self, key: str, target: str) -> None:
        if named := self._named.get(key):
            path = self._followed(named.path or "")
            if kind_of(named).is_prefix:
                is_named_in_full = posixpath.basename(target) == posixpath.basename(path) and not os.path.isdir(target)
                path, target = posixpath.dirname(path), posixpath.dirname(target) if is_named_in_full else target
        else:
            path = self._path_of(key) or ""
        self.places = {point: place for point, place in self.places.items() if not is_within(point, path)} | {
            point: target + point[len(path) :] for point in (path, *self.places) if is_within(point, path)
        }
        self.moved.add(path)
        self.grant(target)

    def grant(self, place: str, even_home: bool = False) -> None:
        """The user has chosen it. Choosing the home folder does not give away the keys in it."""
        if not hostpath.holds_home(Path(real := os.path.realpath(place))) or even_home:
            self._granted.append(real)

    def look_in_own_home(self, entries: Iterable[FileUse]) -> None:
        """Take from the user's own home the models of the same revision, and the files of the same content."""
        own_hub = Path(os.environ.get("HF_HUB_CACHE") or hostpath.hugging_face_home() / "hub").expanduser().absolute()
        home = self._files.home
        for entry in entries:
            if os.access(self.where(entry.path), os.R_OK) or holder_of(entry.path, self.moved):
                continue
            if (found := hub.parse(entry.path)) and found.revision not in ("", ".", ".."):
                snapshot = f"{found.folder}/snapshots/{found.revision}"
                if (own_hub / snapshot).is_dir():
                    self.places[f"{found.cache}/{snapshot}"] = os.path.realpath(own_hub / snapshot)
            elif home and is_within(entry.path, home) and entry.before and entry.digest:
                own = os.path.realpath(f"{Path.home()}{entry.path[len(home) :]}")
                is_alike = os.path.isfile(own) and os.path.getsize(own) == entry.before.size
                if is_alike and digest_of(Found("", own, os.stat(own))) == entry.digest:
                    self.places[entry.path] = own

    def danger(self, place: str) -> str | None:
        """Why a stranger's record may not have this path of the host."""
        if self.is_trusted:
            return None
        real = os.path.realpath(place)
        if real not in self._granted and os.path.isfile(real) and filetypes.has_credential_name(Path(real)):
            return "may hold your keys or settings"
        if real not in self._dangers and not holder_of(real, self._granted):
            self._dangers[real] = trust.danger_of_reading(real, self._home)
        return self._dangers.get(real)

    def refuse(self, path: str, danger: str) -> RunpackError:
        return RunpackError(
            f"this run was not started by you here, and it asks to read {self.where(path)}, which {danger}",
            f"Name what it may have: {self._command} --path {shlex.quote(path)}=NEW_PATH",
        )

    def refuse_missing(self, missing: Sequence[FileUse], needed: Collection[str]) -> None:
        """`needed` are the paths of all that the reproduction must have."""
        groups: dict[str, list[FileUse]] = {}
        for entry in missing:
            found = hub.parse(entry.path)
            gone = [folder for folder in upwards(entry.path) if not os.access(self.where(folder), os.R_OK)]
            top = f"{found.cache}/{found.folder}/snapshots/{found.revision}" if found and found.revision else gone[-1]
            groups.setdefault(top, []).append(entry)
        if not groups:
            return
        lines = [line for entries in list(groups.values())[:_NAMED] for line in self._described(entries)]
        more = [f"and {len(groups) - _NAMED:,} more, which `runpack files` lists"] if len(groups) > _NAMED else []
        home = self._files.home
        if home and sum(is_within(top, home) or is_within(home, top) for top in groups) > 1:
            more.append(f"To move all that was in {home}: {self._command} --path {HOME}=FOLDER")
        raise RunpackError(
            f"what the original read is missing here, or cannot be read ({len(missing):,} of {len(needed):,} paths)",
            "\n".join([*lines, *more]),
        )

    def _described(self, entries: Sequence[FileUse]) -> Iterator[str]:
        if (found := hub.parse(entries[0].path)) and found.revision:
            yield f"{found.repository} at revision {found.revision}, from Hugging Face"
            yield f"  To get it: {found.download_command}"
            return
        path = posixpath.commonpath([entry.path for entry in entries])
        count, size = sum(entry.files or 1 for entry in entries), sum(e.before.size for e in entries if e.before)
        yield f"{self.where(path)} ({counted(count, 'file')}{f', {human_size(size)}' if size else ''})"
        names = {self._followed(m.path or ""): m.name for m in self._named.values() if not kind_of(m).is_prefix}
        yield f"  If it is elsewhere: {self._command} --path {shlex.quote(names.get(path, path))}=NEW_PATH"

    def _path_of(self, key: str) -> str | None:
        if key == HOME:
            return self._files.home
        if not (key := os.path.expanduser(key)).startswith("/"):
            return None
        key = posixpath.normpath(key)
        inside = moved(key, {place: point for point, place in self._files.places.items()})
        return next((path for path in (self._followed(key), inside) if path in self._known), None)

    def _followed(self, path: str) -> str:
        return followed(path, self._files.links)


def followed(path: str, links: Mapping[str, str]) -> str:
    for _ in range(len(links)):
        if not (link := holder_of(path, links)):
            break
        path = posixpath.normpath(posixpath.join(posixpath.dirname(link), links[link]) + path[len(link) :])
    return path
