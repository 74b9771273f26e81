"""Finds the results that a run left on the host, by the watcher's notes."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from runpack.agent.watcher.notes import Stamp, Use
from runpack.base.files import is_within
from runpack.base.walk import Found, Tree
from runpack.bundle.bundle import Bundle
from runpack.bundle.path_kinds import kind_of
from runpack.job.products import Product
from runpack.job.used_files import UsedFiles
from runpack.paths import filetypes
from runpack.paths.inputs import Mounted
from runpack.runs.catalog import Run
from runpack.runs.files import FileUse, holder_of
from runpack.runs.results.span import Span


class NotedProducts:
    """Iterates over those outside the run's declared paths. It raises TooLargeError for a tree beyond `limit`."""

    def __init__(self, run: Run, bundle: Bundle, used: UsedFiles, span: Span, limit: int | None) -> None:
        self._used, self._files, self._span, self._limit = used, used.files, span, limit
        record, manifest = run.record, bundle.manifest
        declared = [b for b in record.bindings if kind_of(b).is_declared or kind_of(b).is_cache]
        self._declared = {point for binding in (*record.walked, *declared) for point in binding.mount_points}
        self._not_the_hosts = {*self._declared, *manifest.frozen_points}
        self._runpacks = {record.store, str(run.whole_folder.path.parent if _is_listed(run) else run.whole_folder.path)}
        self._written = [entry for entry in self._files.entries if entry.is_written and self._counts(entry.path)]
        self._removed = {entry.path for entry in self._written if entry.has(Use.REMOVED)}
        self.names = self._files.names or dict(self._named_paths([*manifest.paths, *record.bindings]))

    def _named_paths(self, paths: Sequence[Mounted]) -> Iterator[tuple[str, str]]:
        """As an isolated run calls them, so that the patterns of `compare` fit both."""
        for path in paths:
            if path.path and kind_of(path).is_discovered:
                real = self._used.follow(path.path)
                is_part = kind_of(path).is_part_of_folder or os.path.isfile(self._used.location(real))
                yield real, f"paths/{path.name}" + f"/{posixpath.basename(real)}" * is_part

    @property
    def crowded(self) -> tuple[str, ...]:
        return tuple(self._name(entry.path) for entry in self._written if entry.files)

    def __iter__(self) -> Iterator[Product]:
        seen: set[str] = set()
        for entry in (entry for entry in self._written if not entry.is_folder):
            seen.add(entry.path)
            yield from self._of_file(entry)
        # No note names the files of a crowd that was renamed with its folder, or those of an unwatched program.
        is_incomplete = self._files.unwatched or any(entry.files for entry in self._written)
        walked: set[str] = set()
        for entry in (entry for entry in self._written if entry.is_folder):
            is_new = entry.has(Use.CREATED | Use.REPLACED)
            if not (entry.files or (is_new and is_incomplete)) or holder_of(entry.path, walked):
                continue
            walked.add(entry.path)
            for path, found in self._below(entry.path):
                is_own = self._span.holds(found.status) or self._span.covers(found.status.st_ctime, found.status)
                is_late = self._span.is_late(found.status)
                if (is_own or is_late) and path not in seen and self._counts(path):
                    seen.add(path)
                    yield Product(self._name(path), found, is_own, is_late)

    def _counts(self, path: str) -> bool:
        is_private = filetypes.is_credential_file(Path(path))
        return not (self._files.is_cache(path) or is_private or holder_of(path, self._declared))

    def _name(self, path: str) -> str:
        if named := holder_of(path, self.names):
            return self.names[named] + path[len(named) :]
        home = self._files.home
        return f"home{path[len(home) :]}" if home and is_within(path, home) else f"files{path}"

    def _of_file(self, entry: FileUse) -> Iterator[Product]:
        name, location = self._name(entry.path), self._used.location(entry.path)
        try:
            status = os.lstat(location)
        except OSError:
            if not holder_of(entry.path, self._removed):
                yield Product(name, None, is_own=False, is_late=True)
            elif entry.before:
                yield Product(name, None, is_own=True, is_late=False)
            return
        is_kept = entry.before and entry.before[:2] == Stamp.of(status)[:2]  # it was only opened for writing
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and not is_kept:
            yield Product(name, Found("", location, status), True, self._span.is_late(status))

    def _below(self, folder: str) -> Iterator[tuple[str, Found]]:
        top = self._used.location(folder)
        left_out = {path[len(folder) + 1 :] for path in self._not_the_hosts if is_within(path, folder)}
        left_out |= {path[len(top) + 1 :] for path in self._runpacks if is_within(path, top)}
        for found in Tree(top, left_out=left_out - {""}).walk(follow_links=False, limit=self._limit):
            if found.path and not found.is_folder:
                yield f"{folder}/{found.path}", found


def _is_listed(run: Run) -> bool:
    """Whether it lies among the other runs, and not in a folder of the user's choice."""
    return run.whole_folder.path.name == run.record.whole_id
